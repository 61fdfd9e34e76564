//! One search: a thread reads the sources in batches, sandboxes parse them, and the answers are gathered in order.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use touba_base::{Problem, Result};
use touba_engine::{ExecOutcome, Input, SandboxSpec};
use touba_policies::Policy;
use touba_resolve::{Request, Target};

use super::parser::{PARSER_COMMAND, Parsed, Query};
use super::sources::{Batch, Sources};
use super::{Skipped, Symbol, SymbolKind, Symbols};
use crate::tasks::{Deadline, blocking, interrupts_of};
use crate::toolbox::{Toolbox, parsers_at_once};

/// How many of the files that could not be searched are named.
const MAX_SKIPPED: usize = 20;

/// Finds the symbols in or beneath `path` that have this kind and fit this pattern of a name.
pub(crate) async fn search(
    toolbox: &Arc<Toolbox>,
    path: String,
    kind: Option<SymbolKind>,
    name: Option<String>,
    deadline: &Deadline,
) -> Result<Symbols> {
    let query = Query { kind, name: name.clone(), room: toolbox.settings.output_bytes as usize };
    let parser = resolve_parser(toolbox, &query)?;

    let (sender, mut batches) = mpsc::channel(1);
    let cancel = deadline.cancel.child_token();
    let reader = tokio::spawn(blocking({
        let toolbox = toolbox.clone();
        let deadline = Deadline { cancel: cancel.clone(), at: deadline.at };
        move || Sources::new(&toolbox.workspace, name.as_deref(), &deadline, sender).read(&path)
    }));

    let mut found = Symbols::default();
    let mut room = query.room;
    let mut running = VecDeque::new();
    // Twice as many as run, so that a slow batch at the front does not leave the others idle.
    let most_queued = 2 * parsers_at_once();
    let gather = async {
        while !found.truncated {
            while running.len() < most_queued
                && let Some(batch) = batches.recv().await
            {
                running.push_back(tokio::spawn(parse_batch(toolbox.clone(), parser.clone(), batch, cancel.clone())));
            }
            let Some(next) = running.pop_front() else { break };
            let (batch, outcome) = next.await.map_err(Problem::exhausted)??;
            deadline.check()?;
            found.add(batch, &outcome, &mut room);
        }
        Ok::<_, Problem>(())
    };
    let gathered = gather.await;

    // Nothing that this call started may outlive it.
    cancel.cancel();
    drop(batches);
    for unneeded in running {
        let _ = unneeded.await;
    }
    let read = reader.await.map_err(Problem::exhausted)?;
    gathered?;
    // After a full result, the reader fails only because it was cancelled above.
    if !found.truncated {
        read?;
    }
    Ok(found)
}

/// Resolves the sandbox of a parser: Touba's own program, with no grant.
fn resolve_parser(toolbox: &Toolbox, query: &Query) -> Result<Arc<SandboxSpec>> {
    let mut policy = Policy::default();
    policy.timeout_ms = Some(toolbox.settings.max_timeout.as_millis() as u64);
    policy.sandbox.limits.max_output_bytes = Some(query.most_output() as u64);
    let touba = touba_engine::own_program()?;
    let query = serde_json::to_string(query).expect("a query has string keys");
    let words = [touba.into(), PARSER_COMMAND.into(), OsString::from(query)];
    toolbox.engine.resolve(&Request::new(policy, Target::Program(words.into()), "/".into()))
}

async fn parse_batch(
    toolbox: Arc<Toolbox>,
    parser: Arc<SandboxSpec>,
    batch: Batch,
    cancel: CancellationToken,
) -> Result<(Batch, ExecOutcome)> {
    let turn = cancel.run_until_cancelled(toolbox.parsers.acquire()).await;
    if turn.is_none() || cancel.is_cancelled() || batch.paths.is_empty() {
        return Ok((batch, ExecOutcome::default()));
    }
    let outcome =
        toolbox.engine.exec_captured(&parser, Input::Bytes(&batch.frames), &mut interrupts_of(&cancel)).await?;
    Ok((batch, outcome))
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
