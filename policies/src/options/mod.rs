//! The one table of a policy's keys, flags and SDK options.
//!
//! Each row of [`OPTIONS`] is a [`PolicyOption`]. From the rows come the command line's flags and their help, the grant
//! that each key needs and each flag implies, the checks of paths and numbers, what a workspace's own settings may set,
//! what `touba learn` writes, and the SDKs' options.
//!
//! To add a key:
//!
//! 1. Add its field to [`Policy`], [`Sandbox`](crate::Sandbox) or [`Limits`](crate::Limits). A unit test fails until
//!    the field has a row.
//! 2. Add its row to `table.rs`.
//! 3. Give it its effect, where a policy is resolved.
//! 4. Run `make contracts`, which writes the schemas and the SDKs' tables.

mod row;
mod table;

pub use self::row::{Field, Flag, InWorkspace, OptionKind, PolicyOption, Unit};
pub use self::table::OPTIONS;
#[cfg(doc)]
use crate::Policy;

/// The row of a flag, which is named without its dashes.
pub fn by_flag(name: &str) -> Option<&'static PolicyOption> {
    OPTIONS.iter().find(|option| option.flag.is_some_and(|flag| flag.name == name))
}

impl PolicyOption {
    /// The rows that this row's flag sets: those that a shorthand stands for, or else this one.
    pub fn expanded(&'static self) -> Vec<&'static Self> {
        match self.kind {
            OptionKind::Shorthand(flags) => {
                flags.iter().map(|name| by_flag(name).expect("a shorthand names flags of the table")).collect()
            }
            _ => vec![self],
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use super::*;
    use crate::Policy;

    /// The keys that hold other keys, `grants` itself, and those that ask for nothing.
    const WITHOUT_A_ROW: [&str; 8] = [
        "sandbox",
        "sandbox.limits",
        "grants",
        "$schema",
        "configuration",
        "effect_contract",
        "sandbox.profile",
        "sandbox.required",
    ];

    /// Each dotted key of the format, with its schema.
    fn format_keys() -> Vec<(String, Value)> {
        let root = schemars::schema_for!(Policy).to_value();
        let mut keys = Vec::new();
        for (prefix, object) in
            [("", &root), ("sandbox.", &root["$defs"]["Sandbox"]), ("sandbox.limits.", &root["$defs"]["Limits"])]
        {
            for (name, schema) in object["properties"].as_object().unwrap() {
                keys.push((format!("{prefix}{name}"), schema.clone()));
            }
        }
        keys
    }

    #[test]
    fn every_key_of_the_format_has_one_row() {
        let mut of_table: Vec<_> = OPTIONS.iter().filter_map(PolicyOption::key).chain(WITHOUT_A_ROW).collect();
        let mut of_format: Vec<_> = format_keys().into_iter().map(|(key, _)| key).collect();
        of_table.sort();
        of_format.sort();
        assert_eq!(of_table, of_format);
    }

    #[test]
    fn the_schema_and_the_table_agree_on_each_maximum() {
        for (key, schema) in format_keys() {
            let of_table = OPTIONS.iter().find_map(|option| match &option.kind {
                OptionKind::Number { field, max, .. } if field.key == key => Some(*max),
                _ => None,
            });
            assert_eq!(of_table, schema["maximum"].as_u64(), "{key}");
        }
    }

    #[test]
    fn no_flag_or_sdk_option_is_named_twice() {
        let mut flags = BTreeSet::new();
        let mut sdk_options = BTreeSet::new();
        for option in OPTIONS {
            assert!(option.flag.is_none_or(|flag| flags.insert(flag.name)));
            assert!(option.sdk_name.is_none_or(|name| sdk_options.insert(name)));
            assert!(option.expanded().iter().all(|part| !matches!(part.kind, OptionKind::Shorthand(_))));
        }
    }
}
