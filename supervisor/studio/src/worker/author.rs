//! The command `author`: the operator's program is sent a prompt, and its answer becomes proposals.
//!
//! Its sandbox shows no project and lets it write nothing, so that answer is all that it can do.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;
use touba_base::durable::directory_of;
use touba_base::{Problem, Redactor, Result, StudioCode, ToolCode, text};
use touba_engine::{Engine, Error, ExecOutcome, Input};
use touba_policies::{Grant, Policy, Request, Target};
use touba_runs::Allowance;
use touba_tools::{CancellationToken, Desk, Document, interrupts_of};

use super::{Task, found, report, say, status_of};
use crate::database::Status;
use crate::quoted;
use crate::settings::invalid;

const INSTRUCTIONS: &str = include_str!("author.md");
const DEFAULT_TIMEOUT_MS: u64 = 10 * 60 * 1000;
const MAX_CONTEXT_BYTES: usize = 1 << 20;
const MAX_ANSWER_BYTES: u64 = 4 << 20;
const MAX_FILES: usize = 64;
/// How much is shown of an answer that cannot be used.
const SHOWN_BYTES: usize = 4096;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Author {
    pub command: Vec<String>,
    /// Where its relative paths start.
    base: PathBuf,
    /// As it was read at the start, with the directory of its file.
    policy: Option<(String, PathBuf)>,
}

#[derive(Deserialize)]
struct Answer {
    #[serde(default)]
    summary: String,
    files: Vec<Proposed>,
}

#[derive(Deserialize)]
struct Proposed {
    path: String,
    content: String,
}

impl Author {
    pub fn of(command: Vec<String>, policy: Option<PathBuf>, base: PathBuf) -> Result<Option<Self>> {
        let read = |file: PathBuf| -> Result<_> {
            let text = std::fs::File::open(&file).and_then(|file| text::read(&file)).map_err(|error| {
                invalid(
                    format!("cannot read {}: {}", file.display(), text::cause(&error)),
                    "Give --author-policy a JSON file.",
                )
            })?;
            Policy::parse_file(&text, &file)?;
            Ok((text, directory_of(&file).to_owned()))
        };
        let policy = policy.map(read).transpose()?;
        Ok((!command.is_empty()).then_some(Self { command, base, policy }))
    }

    pub fn policy(&self) -> Result<Policy> {
        let Some((text, directory)) = &self.policy else { return Ok(Policy::default()) };
        let mut policy = Policy::parse(text)?;
        policy.anchor(directory);
        if policy.has(Grant::FilesystemWrite) || policy.has(Grant::NetworkLocal) {
            let hint = "Remove the grants `filesystem_write` and `network_local`. Its HOME is scratch space.";
            return Err(invalid("the author's sandbox is read-only, and has no socket of the host's".into(), hint));
        }
        Allowance::check_is_proxied(&policy)
            .map_err(crate::fence::refusal_of)
            .map_err(|problem| invalid(format!("the author's policy: {}", problem.message), &problem.hint))?;
        Ok(policy)
    }
}

fn failed(message: impl Into<String>, hint: &str) -> Problem {
    StudioCode::AuthorFailed.because(message, hint)
}

pub(super) async fn ask(
    task: Task,
    root: &Path,
    contracts: &[(&str, &str)],
    cancel: &CancellationToken,
) -> Result<Status> {
    let author = task.author.as_ref().ok_or_else(|| failed("no author is configured", "Start Studio with one."))?;
    let mut policy = author.policy()?;
    let (desk, redactor) = (Desk::of_a_person(root, Redactor::default())?, task.allowance.redactor(&policy.secrets));
    let mut sources = BTreeMap::new();
    for path in task.order.sources.iter().flatten() {
        let document = desk.open(path)?;
        sources.insert(document.path.clone(), document);
    }
    let prompt = prompt(task.order.instruction.as_deref().unwrap_or_default(), contracts, &sources)?;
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
    let (engine, input) = (Engine::new()?, Input::Bytes(prompt.as_bytes()));
    let outcome = engine.exec_captured(&engine.resolve(&request)?, input, &mut interrupts_of(cancel)).await?;
    let Answer { summary, files } = answer(outcome, &redactor)?;

    say(summary);
    let (mut proposals, mut is_whole) = (Vec::new(), true);
    for Proposed { path, content } in files {
        match propose(&desk, &sources, &path, &content, &redactor) {
            Ok(None) => say(format!("{path} stays as it is.")),
            Ok(Some(id)) => proposals.push((say(format!("Proposal {id}: {path}")), id).1),
            Err(problem) => is_whole = (report(&problem), false).1,
        }
    }
    desk.close();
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

fn answer(
    ExecOutcome { error, stdout, stderr, stdout_truncated, .. }: ExecOutcome,
    redactor: &Redactor,
) -> Result<Answer> {
    // A model may put words or a code fence around it. The bound keeps a text of braces from taking long.
    let starts = stdout.match_indices('{').take(100).map(|(start, _)| &stdout[start..]);
    let mut answers =
        starts.filter_map(|text| serde_json::Deserializer::from_str(text).into_iter::<Answer>().next()?.ok());
    let problem = match (error, answers.next()) {
        (Some(Error::Refused(refusal)), _) => return Err(refusal),
        (Some(error), _) => {
            failed(format!("the author ended with {}", error.code()), "Try its command with `touba exec --explain`.")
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

/// A file that exists may be proposed only as a change to the version that the author was sent.
fn propose(
    desk: &Desk,
    sources: &BTreeMap<String, Document>,
    path: &str,
    content: &str,
    redactor: &Redactor,
) -> Result<Option<String>> {
    let sent = sources.get(&*desk.recorded_name(path)?.to_string_lossy());
    if sent.is_some_and(|sent| sent.content == content) {
        return Ok(None);
    } else if redactor.finds(content.as_bytes()) {
        return Err(failed(
            format!("the text for {} holds a secret's value", quoted(path)),
            "Find out how it got there.",
        ));
    }
    desk.suggest(path, content, sent.map(|sent| sent.version.as_str())).map(Some).map_err(|problem| match problem {
        _ if problem.is(ToolCode::FileExists) => failed(
            format!("the author would replace {}, which it was not sent", quoted(path)),
            "Choose it as a source, and ask again.",
        ),
        _ if problem.is(ToolCode::FileChanged) => Problem { hint: "Ask again.".into(), ..problem },
        problem => problem,
    })
}
