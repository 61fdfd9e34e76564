//! Reads the head of a `.tb` source, and the names of its tools. Touba does not run that language.

use std::collections::BTreeMap;

use touba_base::spelling::hint_for_unknown;
use touba_base::{Problem, Result, RunCode};

use crate::budget::{Budget, Budgets, MAX_BUDGET};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Source {
    pub module: String,
    pub limits: Budgets,
    /// Each with its line.
    pub tools: BTreeMap<String, usize>,
}

/// The top-level line that was read last.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Start,
    Imports,
    Limits,
    Declarations,
}

const ORDER: &str = "The order is `module`, the imports, one `limits run` block, and then the declarations.";

/// A flaw comes with its line.
pub(crate) fn parse(text: &str) -> Result<Source, (usize, Problem)> {
    let (mut source, mut place, mut has_block) = (Source::default(), Place::Start, false);
    let mut is_in_string = false;
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let flaw = |message: String, hint: &str| Err((number, RunCode::ProjectInvalid.because(message, hint)));
        let code = without_comment(line);
        let began_in_string = is_in_string;
        is_in_string ^= if is_in_string { line } else { code }.matches(r#"""""#).count() % 2 == 1;
        let words: Vec<_> = code.split_whitespace().filter(|_| !began_in_string).collect();
        match (&words[..], line.starts_with(char::is_whitespace), place) {
            ([], ..) => {}
            (["module", name], _, Place::Start) if name.split('.').all(is_name) => {
                (source.module, place) = (name.to_string(), Place::Imports)
            }
            (_, _, Place::Start) => {
                return flaw("the source must begin with `module` and a name".into(), "Write `module orders.review`.");
            }
            (["module", ..], false, _) => return flaw("`module` is repeated".into(), ORDER),
            (["limits", "run"], true, _) => {
                return flaw("`limits run` is indented".into(), "Begin it in the first column.");
            }
            (["limits", "run"], false, _) if has_block => {
                return flaw("the `limits run` block is repeated".into(), "Merge the two.");
            }
            (["limits", "run"], false, Place::Imports) => (place, has_block) = (Place::Limits, true),
            (["limits", "run"], false, _) => {
                return flaw("`limits run` is misplaced: it stands after a declaration".into(), ORDER);
            }
            (["limits" | "limit", ..], false, _) => {
                return flaw("this is no `limits run` line".into(), "Write `limits run` on a line of its own.");
            }
            (_, true, Place::Limits) => add_limit(&mut source.limits, &words).map_err(|problem| (number, problem))?,
            ([name, ..], is_indented, _)
                if is_limit(name) || name.starts_with("max_") && (!is_indented || place == Place::Imports) =>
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
                place = Place::Declarations;
            }
            _ => place = Place::Declarations,
        }
    }
    match place {
        Place::Start => {
            Err((1, RunCode::ProjectInvalid.because("the source is empty", "Begin it with `module` and a name.")))
        }
        _ => Ok(source),
    }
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
    let comment = line.char_indices().find(|(index, c)| {
        is_quoted ^= *c == '"';
        !is_quoted && (*c == '#' || line[*index..].starts_with("//"))
    });
    comment.map_or(line, |(index, _)| &line[..index])
}

fn is_letter(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '-'
}

pub(crate) fn is_name(word: &str) -> bool {
    (1..=128).contains(&word.len()) && word.chars().all(is_letter)
}
