//! Writes the SDKs' options from the table in `touba_policies::options`.

use std::fmt::Write;

use touba_policies::options::{OPTIONS, OptionKind, PolicyOption, Unit};

const NOTICE: &str = "Written by `make contracts` from policies/src/options/table.rs. Do not edit.";
const LISTS: &str =
    "Each option that takes a list: the keys of `sandbox` that it adds to, and the grants that it implies.";
const SWITCHES: &str = "Each option that is true or false: the dotted keys that it sets, and the grants that it gives.";
const VALUES: &str = "Each option that takes one value: its dotted key, the kind of that value, and its grants.";
const BY_FLAG: &str = "The option for each flag.";

/// One option, as each SDK declares it.
struct Declaration {
    option: &'static PolicyOption,
    python_name: &'static str,
    python_type: &'static str,
    js_name: String,
    js_type: &'static str,
}

fn declarations() -> Vec<Declaration> {
    let mut declarations = Vec::new();
    for option in OPTIONS {
        let Some(python_name) = option.sdk_name else { continue };
        let mut js_name = camel_case(python_name);
        let (python_type, js_type) = match option.kind {
            OptionKind::Paths(_) | OptionKind::Programs(_) | OptionKind::Shorthand(_) => ("Paths", "string[]"),
            OptionKind::Names(_) | OptionKind::Hosts(_) => ("Sequence[str]", "string[]"),
            OptionKind::Secrets(_) => ("Sequence[str] | Mapping[str, Secret]", "string[] | Record<string, Secret>"),
            OptionKind::Ports(_) => ("Sequence[int | str]", "(number | string)[]"),
            OptionKind::Variables(_) => ("Mapping[str, str]", "Record<string, string>"),
            OptionKind::Switch | OptionKind::Boolean(_) => ("bool", "boolean"),
            // Python counts seconds, and JavaScript milliseconds.
            OptionKind::Number { unit: Unit::Milliseconds, .. } => {
                js_name += "Ms";
                ("float", "number")
            }
            OptionKind::Number { unit: Unit::Bytes, .. } => ("int | str", "number | string"),
            OptionKind::Number { unit: Unit::Count, .. } => ("int", "number"),
            OptionKind::OnePath(_) | OptionKind::Program(_) => ("str | os.PathLike[str]", "string"),
            OptionKind::Detail(_) => {
                (r#"Literal["none", "message", "traceback"]"#, r#""none" | "message" | "traceback""#)
            }
            OptionKind::SecretHosts(_) => panic!("`{python_name}` is of a kind that no SDK can apply"),
        };
        declarations.push(Declaration { option, python_name, python_type, js_name, js_type });
    }
    declarations
}

fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let mut camel = words.next().unwrap().to_owned();
    for word in words {
        camel += &word[..1].to_uppercase();
        camel += &word[1..];
    }
    camel
}

impl Declaration {
    fn comment(&self) -> String {
        match self.option.kind {
            OptionKind::Secrets(_) => {
                "Each is NAME, or NAME@HOST for one that the function never holds. Or each name with its `Secret`."
                    .into()
            }
            OptionKind::Number { unit: Unit::Bytes, .. } => {
                format!("Like `--{}`. In bytes, or with a unit, as in \"256M\".", self.flag())
            }
            _ => format!("Like `--{}`.", self.flag()),
        }
    }

    fn is_switch(&self) -> bool {
        matches!(self.option.kind, OptionKind::Switch | OptionKind::Boolean(_))
    }

    /// Its dotted key, if it has one, as a list in both languages.
    fn keys(&self) -> String {
        format!("{:?}", Vec::from_iter(self.option.key()))
    }

    /// The grants, as a list in both languages.
    fn grants(&self) -> String {
        let grants = self.option.expanded().into_iter().flat_map(|part| part.grants);
        format!("{:?}", grants.map(ToString::to_string).collect::<Vec<_>>())
    }

    /// If it takes a list: the keys of `sandbox` that it adds to, as a list in both languages.
    fn list_keys(&self) -> Option<String> {
        let keys: Vec<_> = match self.option.kind {
            // The SDKs take each secret apart themselves.
            OptionKind::Secrets(_) => Vec::new(),
            _ if self.js_type.ends_with("[]") => {
                self.option.expanded().into_iter().filter_map(PolicyOption::key).collect()
            }
            _ => return None,
        };
        let in_sandbox = |key: &'static str| key.strip_prefix("sandbox.").expect("the SDKs' lists lie in `sandbox`");
        Some(format!("{:?}", keys.into_iter().map(in_sandbox).collect::<Vec<_>>()))
    }

    /// If it takes one value: its dotted key, the kind of that value and its grants, as items in both languages.
    fn value(&self) -> Option<String> {
        let kind = match self.option.kind {
            OptionKind::Number { unit: Unit::Milliseconds, .. } => "time",
            OptionKind::Number { unit: Unit::Bytes, .. } => "size",
            OptionKind::Number { unit: Unit::Count, .. } => "count",
            OptionKind::OnePath(_) | OptionKind::Program(_) | OptionKind::Detail(_) => "text",
            _ => return None,
        };
        Some(format!("{:?}, {kind:?}, {}", self.option.key()?, self.grants()))
    }

    fn flag(&self) -> &'static str {
        self.option.flag.expect("an SDK's option is named for a flag").name
    }
}

/// The text of `_options.py`.
pub fn python() -> String {
    let mut fields = String::new();
    let mut lists = String::new();
    let mut switches = String::new();
    let mut values = String::new();
    let mut by_flag = String::new();
    for declaration in declarations() {
        let name = declaration.python_name;
        writeln!(by_flag, "    {:?}: {name:?},", declaration.flag()).unwrap();
        let unit = if declaration.python_type == "float" { " In seconds." } else { "" };
        writeln!(fields, "    #: {}{unit}\n    {name}: {}", declaration.comment(), declaration.python_type).unwrap();
        if let Some(keys) = declaration.list_keys() {
            writeln!(lists, "    {name:?}: ({keys}, {}),", declaration.grants()).unwrap();
        } else if let Some(items) = declaration.value() {
            writeln!(values, "    {name:?}: ({items}),").unwrap();
        } else if declaration.is_switch() {
            writeln!(switches, "    {name:?}: ({}, {}),", declaration.keys(), declaration.grants()).unwrap();
        }
    }
    format!(
        r#""""{NOTICE}"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from ._secrets import Secret

Paths = Sequence[str | os.PathLike[str]]


class PolicyOptions(TypedDict, total=False):
{fields}

#: {LISTS}
LISTS: dict[str, tuple[list[str], list[str]]] = {{
{lists}}}

#: {SWITCHES}
SWITCHES: dict[str, tuple[list[str], list[str]]] = {{
{switches}}}

#: {VALUES}
VALUES: dict[str, tuple[str, str, list[str]]] = {{
{values}}}

#: {BY_FLAG}
BY_FLAG = {{
{by_flag}}}
"#
    )
}

/// The text of `options.js`.
pub fn javascript() -> String {
    let mut names = String::new();
    let mut lists = String::new();
    let mut switches = String::new();
    let mut values = String::new();
    let mut by_flag = String::new();
    for declaration in declarations() {
        let name = &declaration.js_name;
        writeln!(names, "  {name:?},").unwrap();
        writeln!(by_flag, "  {:?}: {name:?},", declaration.flag()).unwrap();
        if let Some(keys) = declaration.list_keys() {
            writeln!(lists, "  {name}: [{keys}, {}],", declaration.grants()).unwrap();
        } else if let Some(items) = declaration.value() {
            writeln!(values, "  {name}: [{items}],").unwrap();
        } else if declaration.is_switch() {
            writeln!(switches, "  {name}: [{}, {}],", declaration.keys(), declaration.grants()).unwrap();
        }
    }
    format!(
        "// {NOTICE}

/** The options that make up a policy. */
export const POLICY_OPTIONS = [
{names}];

/** {LISTS} */
export const LISTS = {{
{lists}}};

/** {SWITCHES} */
export const SWITCHES = {{
{switches}}};

/** {VALUES} @type {{Record<string, [string, string, string[]]>}} */
export const VALUES = {{
{values}}};

/** {BY_FLAG} @type {{Record<string, string>}} */
export const BY_FLAG = {{
{by_flag}}};
"
    )
}

/// The text of `options.d.ts`.
pub fn typescript() -> String {
    let mut fields = String::new();
    for declaration in declarations() {
        writeln!(fields, "  /** {} */\n  {}?: {};", declaration.comment(), declaration.js_name, declaration.js_type)
            .unwrap();
    }
    format!(
        "// {NOTICE}
import type {{ Secret }} from \"./index.js\";

/** Like the flags that they are named for, these imply their grants. */
export interface PolicyOptions {{
{fields}}}
"
    )
}
