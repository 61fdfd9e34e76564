//! The program that runs in the sandbox: sources come in on stdin, and a line of JSON goes out for each.

use std::io::{self, BufWriter, Read, Write};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tree_sitter::{ParseOptions, ParseState, Parser};

use super::languages::{Grammar, Language};
use super::{Symbol, SymbolKind};
use crate::wildcard::matches_name;

/// The hidden command of the calling program that must lead to [`run_parser`].
pub const PARSER_COMMAND: &str = "symbol-parser";
/// How long one file may take. Recovery from syntax errors can take minutes.
const PATIENCE: Duration = Duration::from_secs(5);

/// What a parser is to look for. It gets this as its argument.
#[derive(Serialize, Deserialize)]
pub(super) struct Query {
    pub kind: Option<SymbolKind>,
    pub name: Option<String>,
    /// It stops at the first symbol past this many bytes.
    pub room: usize,
}

/// A parser's answer for one file.
#[derive(Serialize, Deserialize)]
pub(super) enum Parsed {
    Symbols(Vec<Symbol>),
    TooSlow,
}

impl Query {
    /// Bounds a parser's output: the room, one symbol more, and the lines of files that have none.
    pub fn most_output(&self) -> usize {
        self.room + (64 << 10)
    }
}

/// Adds a source to a parser's input: its language in one byte, its length in four, and its text.
pub(super) fn write_frame(frames: &mut Vec<u8>, language: Language, source: &str) {
    frames.push(language as u8);
    frames.extend((source.len() as u32).to_le_bytes());
    frames.extend(source.as_bytes());
}

fn read_frame<'a>(frames: &mut &'a [u8]) -> Option<(usize, &'a str)> {
    let ([language, length @ ..], rest) = frames.split_first_chunk::<5>()?;
    let (source, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    *frames = rest;
    Some(((*language).into(), str::from_utf8(source).ok()?))
}

/// Parses the sources on stdin, and prints a line for each. `query` is JSON.
pub fn run_parser(query: &str) -> io::Result<()> {
    let query: Query = serde_json::from_str(query)?;
    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input)?;
    let mut frames = &input[..];
    let mut out = BufWriter::new(io::stdout().lock());
    let mut used = 0;
    let mut parser = Parser::new();
    let mut grammars = Language::ALL.map(|_| None);
    while used <= query.room
        && let Some((index, source)) = read_frame(&mut frames)
    {
        let language = *Language::ALL.get(index).ok_or(io::ErrorKind::InvalidData)?;
        let grammar = grammars[index].get_or_insert_with(|| Grammar::of(language));
        parser.set_language(&grammar.language).map_err(io::Error::other)?;

        let began = Instant::now();
        let mut goes_on = |_: &ParseState| {
            if began.elapsed() < PATIENCE { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let options = ParseOptions::new().progress_callback(&mut goes_on);
        let mut read = |offset, _| source.as_bytes().get(offset..).unwrap_or_default();
        let parsed = parser.parse_with_options(&mut read, None, Some(options)).map_or(Parsed::TooSlow, |tree| {
            let mut symbols = Vec::new();
            let is_wanted = |kind, name: &str| {
                query.kind.is_none_or(|wanted| wanted == kind)
                    && query.name.as_ref().is_none_or(|it| matches_name(it, name))
            };
            grammar.find(&tree, source, &is_wanted, &mut |symbol| {
                used += symbol.size();
                symbols.push(symbol);
                used <= query.room
            });
            Parsed::Symbols(symbols)
        });
        serde_json::to_writer(&mut out, &parsed)?;
        out.write_all(b"\n")?;
    }
    out.flush()
}
