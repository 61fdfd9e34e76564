//! `ast_inspect`. The comments on fields are what a model reads.
//!
//! The parsers are C code that runs on untrusted text, so they run in sandboxes that see no part of the workspace. The
//! supervisor reads the files, under the same rules as the other tools, and sends them in batches.

pub(crate) mod languages;
mod parser;
mod sources;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use touba_base::{Result, ToolCode};
use touba_engine::{ExecOutcome, Input, exhausted};
use touba_policies::{Policy, Request, Resolved, Target};

use self::parser::{Parsed, Query};
use self::sources::{Batch, Sources};
use crate::blocking;
use crate::toolbox::{Patience, Toolbox, interrupts_of};

pub use self::parser::{PARSER_COMMAND, run_parser};

const MAX_SKIPPED: usize = 20;
const MAX_NAME_BYTES: usize = 256;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AstInspect {
    /// A file or a directory, from the workspace. "." is all of it.
    path: String,
    /// Only symbols of this kind.
    kind: Option<Kind>,
    /// Only symbols of exactly this name, without its type or module. A * stands for any characters.
    name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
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
    /// By path, and then by line.
    symbols: Vec<Symbol>,
    /// There are more. Narrow `path`, `kind` or `name`.
    truncated: bool,
    /// The first source files that could not be searched.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    skipped: Vec<Skipped>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Symbol {
    kind: Kind,
    name: String,
    path: String,
    /// From 1.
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

pub(crate) fn parsers_at_once() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(8)
}

/// A `*` in the pattern stands for any characters.
pub(crate) fn matches_name(pattern: &str, name: &str) -> bool {
    let Some((head, more)) = pattern.split_once('*') else { return pattern == name };
    let (middle, tail) = more.rsplit_once('*').unwrap_or(("", more));
    let rest = name.strip_prefix(head).and_then(|rest| rest.strip_suffix(tail));
    rest.and_then(|rest| middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

impl Toolbox {
    pub(crate) async fn ast_inspect(self: &Arc<Self>, input: AstInspect, patience: &Patience) -> Result<Symbols> {
        if input.name.as_ref().is_some_and(|name| name.is_empty() || name.len() > MAX_NAME_BYTES) {
            let message = format!("`name` is empty, or longer than {MAX_NAME_BYTES} bytes");
            return Err(ToolCode::InputInvalid.because(message, "Leave it out to list every symbol."));
        }
        let query = Query { kind: input.kind, name: input.name.clone(), room: self.settings.output_bytes as usize };
        let (mut room, parser) = (query.room, self.parser(&query)?);

        let ((sender, mut batches), cancel) = (mpsc::channel(1), patience.cancel.child_token());
        let (this, readers) = (self.clone(), Patience { cancel: cancel.clone(), ..*patience });
        let read = move || Sources::new(&this.desk, input.name.as_deref(), &readers, sender).read(&input.path);
        let reader = tokio::spawn(blocking(read));
        let width = parsers_at_once();
        let (mut found, mut running) = (Symbols::default(), VecDeque::new());
        let gather = async {
            while !found.truncated {
                // Twice as many as run, so that a slow batch at the front does not leave the others idle.
                while running.len() < 2 * width
                    && let Some(batch) = batches.recv().await
                {
                    running.push_back(tokio::spawn(self.clone().parse(parser.clone(), batch, cancel.clone())));
                }
                let Some(next) = running.pop_front() else { break };
                let (batch, outcome) = next.await.map_err(exhausted)??;
                patience.check()?;
                found.add(batch, &outcome, &mut room);
            }
            Result::Ok(())
        };
        let gathered = gather.await;
        cancel.cancel();
        drop(batches);
        for unneeded in running {
            let _ = unneeded.await;
        }
        let read = reader.await.map_err(exhausted)?;
        gathered.and(if found.truncated { Ok(()) } else { read }).map(|()| found)
    }

    fn parser(&self, query: &Query) -> Result<Arc<Resolved>> {
        let mut policy = Policy::default();
        policy.timeout_ms = Some(self.settings.max_timeout.as_millis() as u64);
        policy.sandbox.limits.max_output_bytes = Some(query.most_output() as u64);
        let touba = touba_engine::own_program()?;
        let query = serde_json::to_string(query).expect("a query has string keys");
        let words = [touba.into(), PARSER_COMMAND.into(), OsString::from(query)];
        self.engine.resolve(&Request::new(policy, Target::Program(words.into()), "/".into()))
    }

    async fn parse(
        self: Arc<Self>,
        parser: Arc<Resolved>,
        batch: Batch,
        cancel: crate::CancellationToken,
    ) -> Result<(Batch, ExecOutcome)> {
        let turn = cancel.run_until_cancelled(self.parsers.acquire()).await;
        if turn.is_none() || cancel.is_cancelled() || batch.paths.is_empty() {
            return Ok((batch, ExecOutcome::default()));
        }
        let outcome =
            self.engine.exec_captured(&parser, Input::Bytes(&batch.frames), &mut interrupts_of(&cancel)).await?;
        Ok((batch, outcome))
    }
}

impl Symbols {
    /// The parser answers with a line for each file. It is trusted with nothing: the paths and the bound are these.
    fn add(&mut self, batch: Batch, outcome: &ExecOutcome, room: &mut usize) {
        let mut answers = outcome.stdout.lines().map_while(|line| serde_json::from_str(line).ok());
        self.skipped.extend(batch.skipped);
        'files: for path in batch.paths {
            let symbols = match answers.next() {
                Some(Parsed::Symbols(symbols)) => symbols,
                answer => {
                    let reason = if answer.is_some() { "it takes too long to parse" } else { "the parser failed" };
                    self.skipped.push(Skipped { path, reason: reason.into() });
                    continue;
                }
            };
            for symbol in symbols.into_iter().map(|symbol| Symbol { path: path.clone(), ..symbol }) {
                let Some(left) = room.checked_sub(symbol.size()) else {
                    self.truncated = true;
                    break 'files;
                };
                *room = left;
                self.symbols.push(symbol);
            }
        }
        self.skipped.truncate(MAX_SKIPPED);
    }
}

impl Symbol {
    /// As an item of a JSON list.
    fn size(&self) -> usize {
        serde_json::to_string(self).map_or(usize::MAX, |json| json.len() + 1)
    }
}
