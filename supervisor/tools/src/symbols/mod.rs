//! Finds the symbols that source files declare. The comments on fields are what a model reads.
//!
//! The parsers are C code that runs on untrusted text, so they run in sandboxes that see no part of the workspace. The
//! supervisor reads the files, under the same rules as the other tools, and sends them in batches.

pub(crate) mod languages;
mod parser;
mod search;
mod sources;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::parser::{PARSER_COMMAND, run_parser};
pub(crate) use self::search::search;

/// The longest name that can be searched for. A longer one is cut in a result.
pub(crate) const MAX_NAME_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SymbolKind {
    Function,
    Method,
    Class,
    Struct,
    Enum,
    Interface,
    Trait,
    Type,
}

#[derive(Default, Serialize, JsonSchema)]
pub(crate) struct Symbols {
    /// The symbols, in the order of their paths and then their lines.
    symbols: Vec<Symbol>,
    /// There are more. Narrow `path`, `kind` or `name`.
    truncated: bool,
    /// The first source files that could not be searched.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    skipped: Vec<Skipped>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Symbol {
    kind: SymbolKind,
    name: String,
    path: String,
    /// The line on which it starts, counted from 1.
    start_line: usize,
    /// Inclusive.
    end_line: usize,
    /// The declaration without its body, on one line.
    signature: String,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Skipped {
    path: String,
    reason: String,
}

impl Symbol {
    /// Gives the bytes that the symbol takes as an item of a JSON list.
    fn size(&self) -> usize {
        serde_json::to_string(self).map_or(usize::MAX, |json| json.len() + 1)
    }
}
