//! Reads the head of a `.tb` source, the names of its tools and the lines that look like rules.
//!
//! Touba does not run that language.

use std::collections::BTreeMap;

use touba_base::spelling::hint_for_unknown;
use touba_base::{Problem, Result, RunCode};

use crate::budget::{Budget, Budgets, MAX_BUDGET};
use crate::source_rules::{SourceRule, rules_in};

/// What Touba takes from a source.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct SourceHead {
    pub module: String,
    pub limits: Budgets,
    /// The name of each declared tool, with its line.
    pub tools: BTreeMap<String, usize>,
    pub rules: Vec<SourceRule>,
}

/// The part of a source to which the last top-level line belongs.
#[derive(Clone, Copy, PartialEq)]
enum Section {
    Start,
    Imports,
    Limits,
    Declarations,
}

const ORDER: &str = "The order is `module`, the imports, one `limits run` block, and then the declarations.";

/// Reads a source. A problem comes with the number of its line.
pub(crate) fn parse(text: &str) -> Result<SourceHead, (usize, Problem)> {
    let mut source = SourceHead::default();
    let mut place = Section::Start;
    let mut has_block = false;
    let mut is_in_string = false;
    let mut declared_binding = None;
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let flaw = |message: String, hint: &str| Err((number, RunCode::ProjectInvalid.because(message, hint)));
        let code = without_comment(line);
        let began_in_string = is_in_string;
        // Inside a string of several lines, a `#` begins no comment.
        let searched = if began_in_string { line } else { code };
        if searched.matches(r#"""""#).count() % 2 == 1 {
            is_in_string = !is_in_string;
        }
        if began_in_string {
            continue;
        }
        let words: Vec<_> = code.split_whitespace().collect();
        match (&words[..], line.starts_with(char::is_whitespace), place) {
            ([], ..) => {}
            (["module", name], _, Section::Start) if name.split('.').all(is_name) => {
                source.module = name.to_string();
                place = Section::Imports;
            }
            (_, _, Section::Start) => {
                return flaw("the source must begin with `module` and a name".into(), "Write `module orders.review`.");
            }
            (["module", ..], false, _) => return flaw("`module` is repeated".into(), ORDER),
            (["limits", "run"], true, _) => {
                return flaw("`limits run` is indented".into(), "Begin it in the first column.");
            }
            (["limits", "run"], false, _) if has_block => {
                return flaw("the `limits run` block is repeated".into(), "Merge the two.");
            }
            (["limits", "run"], false, Section::Imports) => {
                place = Section::Limits;
                has_block = true;
            }
            (["limits", "run"], false, _) => {
                return flaw("`limits run` is misplaced: it stands after a declaration".into(), ORDER);
            }
            (["limits" | "limit", ..], false, _) => {
                return flaw("this is no `limits run` line".into(), "Write `limits run` on a line of its own.");
            }
            (_, true, Section::Limits) => add_limit(&mut source.limits, &words).map_err(|problem| (number, problem))?,
            ([name, ..], is_indented, _)
                if is_limit(name) || name.starts_with("max_") && (!is_indented || place == Section::Imports) =>
            {
                return flaw(format!("the limit `{name:.40}` is misplaced"), "Indent it beneath `limits run`.");
            }
            (["import" | "use" | "from", ..], false, _) if has_block => {
                return flaw("`limits run` is misplaced: this import stands after it".into(), ORDER);
            }
            (["import" | "use" | "from", ..], false, _) | (_, true, _) => {}
            (["tool", rest @ ..] | ["public" | "pub" | "export" | "private", "tool", rest @ ..], false, _) => {
                let name =
                    rest.first().and_then(|word| word.split(|c| !is_letter(c)).next()).filter(|name| is_name(name));
                let Some(name) = name else { return flaw("this tool has no name".into(), "Write `tool ReadOrder`.") };
                if source.tools.insert(name.into(), number).is_some() {
                    return flaw(format!("the tool `{name:.40}` is declared twice"), "Keep one.");
                }
                place = Section::Declarations;
            }
            _ => place = Section::Declarations,
        }
        if place == Section::Declarations && !words.is_empty() {
            if !line.starts_with(char::is_whitespace) {
                declared_binding = binding_declared_by(&words, &source.module);
            }
            let rule = |text| SourceRule { line: number, binding: declared_binding.clone(), text };
            source.rules.extend(rules_in(code).into_iter().map(rule));
        }
    }
    match place {
        Section::Start => {
            Err((1, RunCode::ProjectInvalid.because("the source is empty", "Begin it with `module` and a name.")))
        }
        _ => Ok(source),
    }
}

/// Gives the name that the binding of a tool's or an agent's declaration would have.
fn binding_declared_by(words: &[&str], module: &str) -> Option<String> {
    let kind = words.iter().take(2).position(|word| ["tool", "agent"].contains(word))?;
    let name = words.get(kind + 1)?.split(|c| !is_letter(c)).next()?;
    Some(format!("{}:{module}/{name}", words[kind]))
}

fn add_limit(limits: &mut Budgets, words: &[&str]) -> Result<(), Problem> {
    let invalid = |message: String, hint: String| RunCode::ProjectInvalid.because(message, hint);
    let name = words[0].trim_end_matches([':', '=']);
    let budget = Budget::ALL.into_iter().find(|budget| budget.name() == name).ok_or_else(|| {
        let hint = hint_for_unknown(name, "limits", Budget::ALL.map(Budget::name));
        invalid(format!("the limit `{name:.40}` is unknown"), hint)
    })?;
    let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
    let value = match words {
        [_, "as", word] if is_number(word) => word.replace('_', "").parse().ok().filter(|value| *value <= MAX_BUDGET),
        _ => None,
    };
    let value = value.ok_or_else(|| {
        invalid(
            format!("the limit `{name}` is not given a whole number"),
            format!("Write `{name} as 100`, with no unit or comma."),
        )
    })?;
    match limits.insert(budget, value) {
        Some(_) => Err(invalid(format!("the limit `{name}` is repeated"), "Keep one.".into())),
        None => Ok(()),
    }
}

fn is_limit(word: &str) -> bool {
    Budget::ALL.iter().any(|budget| budget.name() == word)
}

fn without_comment(line: &str) -> &str {
    let mut is_quoted = false;
    for (index, character) in line.char_indices() {
        if character == '"' {
            is_quoted = !is_quoted;
        } else if !is_quoted && (character == '#' || line[index..].starts_with("//")) {
            return &line[..index];
        }
    }
    line
}

fn is_letter(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '-'
}

/// Says whether a word can name a tool, a run profile or a part of a module.
pub(crate) fn is_name(word: &str) -> bool {
    (1..=128).contains(&word.len()) && word.chars().all(is_letter)
}
