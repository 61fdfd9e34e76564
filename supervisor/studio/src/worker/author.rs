//! The command `author`: the operator's program is sent a prompt, and its answer becomes proposals.
//!
//! Its sandbox shows no project and lets it write nothing, so that answer is all that it can do.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use serde::Deserialize;
use serde_json::json;
use touba_base::{Problem, Redactor, Result, StudioCode, ToolCode};
use touba_engine::{Engine, ExecOutcome, Input, OutcomeError};
use touba_resolve::{Request, Target};
use touba_tools::{CancellationToken, Document, Workspace, interrupts_of};

use super::{Task, found, report, say, status_of};
use crate::database::CommandStatus;
use crate::quoted;

const INSTRUCTIONS: &str = include_str!("author.md");
const DEFAULT_TIMEOUT_MS: u64 = 10 * 60 * 1000;
const MAX_CONTEXT_BYTES: usize = 1 << 20;
const MAX_ANSWER_BYTES: u64 = 4 << 20;
const MAX_FILES: usize = 64;
/// How much is shown of an answer that cannot be used.
const SHOWN_BYTES: usize = 4096;

#[derive(Deserialize)]
struct AuthorAnswer {
    #[serde(default)]
    summary: String,
    files: Vec<ProposedFile>,
}

#[derive(Deserialize)]
struct ProposedFile {
    path: String,
    content: String,
}

fn failed(message: impl Into<String>, hint: &str) -> Problem {
    StudioCode::AuthorFailed.because(message, hint)
}

/// Sends the author its prompt, and turns each file in its answer into a proposal.
pub(super) async fn ask(
    task: Task,
    root: &Path,
    contracts: &[(&str, &str)],
    cancel: &CancellationToken,
) -> Result<CommandStatus> {
    let author = task.author.as_ref().ok_or_else(|| failed("no author is configured", "Start Studio with one."))?;
    let mut policy = author.policy()?;
    let workspace = Workspace::of_a_person(root, Redactor::default())?;
    let redactor = task.allowance.redactor(&policy.secrets);
    let mut sources = BTreeMap::new();
    for path in task.request.sources.iter().flatten() {
        let document = workspace.open(path)?;
        sources.insert(document.path.clone(), document);
    }
    let prompt = prompt(task.request.instruction.as_deref().unwrap_or_default(), contracts, &sources)?;
    if redactor.finds(prompt.as_bytes()) {
        return Err(failed(
            "the instruction or a source holds a secret's value",
            "Nothing was sent. Leave that one out.",
        ));
    }
    say(format!("Sending the author {} sources and the contracts, {} bytes in all.", sources.len(), prompt.len()));

    policy.timeout_ms.get_or_insert(DEFAULT_TIMEOUT_MS);
    policy.sandbox.limits.max_output_bytes = Some(MAX_ANSWER_BYTES);
    let target = Target::Program(author.command.iter().map(Into::into).collect());
    let hidden = [root.to_owned(), task.data.clone()].into_iter().chain(task.signing_key.clone()).collect();
    let request = Request { directory: Some("/".into()), hidden, ..Request::new(policy, target, author.base.clone()) };
    let engine = Engine::new()?;
    let input = Input::Bytes(prompt.as_bytes());
    let outcome = engine.exec_captured(&engine.resolve(&request)?, input, &mut interrupts_of(cancel)).await?;
    let AuthorAnswer { summary, files } = answer(outcome, &redactor)?;

    found("summary", &summary[..summary.floor_char_boundary(SHOWN_BYTES)]);
    say(summary);
    let mut proposals = Vec::new();
    let mut is_whole = true;
    for ProposedFile { path, content } in files {
        match propose(&workspace, &sources, &path, &content, &redactor) {
            Ok(None) => say(format!("{path} stays as it is.")),
            Ok(Some(id)) => {
                say(format!("Proposal {id}: {path}"));
                proposals.push(id);
            }
            Err(problem) => {
                report(&problem);
                is_whole = false;
            }
        }
    }
    workspace.close();
    found("proposals", proposals);
    Ok(status_of(is_whole))
}

fn prompt(instruction: &str, contracts: &[(&str, &str)], sources: &BTreeMap<String, Document>) -> Result<String> {
    if sources.values().map(|source| source.content.len()).sum::<usize>() > MAX_CONTEXT_BYTES {
        return Err(failed("the sources together are larger than the limit of 1 MiB", "Choose fewer."));
    }
    let mut prompt = format!("{INSTRUCTIONS}\n# Contracts\n");
    for (name, text) in contracts {
        let compact = serde_json::from_str::<serde_json::Value>(text).unwrap_or_default();
        let _ = write!(prompt, "\n{name}: {compact}\n");
    }
    // As JSON, no text in a file can pass for the end of that file, or for the task.
    let files: Vec<_> =
        sources.values().map(|source| json!({"path": source.path, "content": source.content})).collect();
    Ok(prompt + &format!("\n# Sources\n\n{}\n\n# Task\n\n{instruction}\n", json!(files)))
}

/// Finds the answer in the author's output. If there is none to use, the start of that output is shown.
fn answer(
    ExecOutcome { error, stdout, stderr, stdout_truncated, .. }: ExecOutcome,
    redactor: &Redactor,
) -> Result<AuthorAnswer> {
    // A model may put words or a code fence around it. The bound keeps a text of braces from taking long.
    let starts = stdout.match_indices('{').take(100).map(|(start, _)| &stdout[start..]);
    let mut answers =
        starts.filter_map(|text| serde_json::Deserializer::from_str(text).into_iter::<AuthorAnswer>().next()?.ok());
    let problem = match (error, answers.next()) {
        (Some(OutcomeError::Refused(refusal)), _) => return Err(refusal),
        (Some(error), _) => {
            failed(format!("the author ended with {}", error.code()), "What it printed is in the output.")
        }
        _ if stdout_truncated => failed("the answer is larger than the limit of 4 MiB", "Ask for less at a time."),
        (None, Some(answer)) if answer.files.len() <= MAX_FILES => return Ok(answer),
        (None, Some(_)) => {
            failed(format!("the answer has more files than the limit of {MAX_FILES}"), "Ask for less at a time.")
        }
        (None, None) => failed("the answer holds no JSON object with `files`", "Ask again, or use another model."),
    };
    for text in [stdout, stderr].map(|text| redactor.text(&text)) {
        say(&text[..text.floor_char_boundary(SHOWN_BYTES)]);
    }
    Err(problem)
}

/// Proposes one file, unless it is unchanged. A file that exists may be proposed only as a change to the version that
/// the author was sent.
fn propose(
    workspace: &Workspace,
    sources: &BTreeMap<String, Document>,
    path: &str,
    content: &str,
    redactor: &Redactor,
) -> Result<Option<String>> {
    let sent = sources.get(&*workspace.recorded_name(path)?.to_string_lossy());
    if sent.is_some_and(|sent| sent.content == content) {
        return Ok(None);
    }
    if redactor.finds(content.as_bytes()) {
        return Err(failed(
            format!("the text for {} holds a secret's value", quoted(path)),
            "Find out how it got there.",
        ));
    }
    match workspace.suggest(path, content, sent.map(|sent| sent.version.as_str())) {
        Ok(id) => Ok(Some(id)),
        Err(problem) if problem.is(ToolCode::FileExists) => {
            let message = format!("the author would replace {}, which it was not sent", quoted(path));
            Err(failed(message, "Choose it as a source, and ask again."))
        }
        Err(problem) if problem.is(ToolCode::FileChanged) => Err(problem.with_hint("Ask again.")),
        Err(problem) => Err(problem),
    }
}
