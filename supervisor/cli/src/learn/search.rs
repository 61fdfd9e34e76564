//! Finds the least policy for an example: first it widens a draft, and then it narrows it. It prints nothing.

use std::path::PathBuf;

use serde_json::Value;
use touba_base::Problem;
use touba_engine::{DeniedAttempt, Digest, PolicyEntry};

use super::draft::PolicyDraft;
use super::example::{Attempt, Example, MAX_RUNS, Trial};
use super::widen::{Widened, widen};
use crate::explain::looks_like_a_credential;

/// What has been learned of an example.
pub struct Findings {
    /// The draft, as a policy file.
    pub policy: Value,
    /// Where the draft's relative paths start.
    pub base: PathBuf,
    /// How the example fails under the draft, if it does.
    pub failure: Option<String>,
    /// The last lines that a command printed under the draft.
    pub last_words: Vec<String>,
    /// Whether the draft is known to have no needless entry.
    pub is_least: bool,
    /// Whether it is the user's own policy, since no narrower one was found.
    pub is_the_bound: bool,
    /// The denials that the user would have to allow.
    pub requests: Vec<DeniedAttempt>,
    /// What the draft grants that looks like a credential.
    pub credentials: Vec<PolicyEntry>,
    pub runs: usize,
}

/// When a run under a narrower draft counts as the same.
#[derive(Clone, Copy)]
enum Sameness {
    Result,
    /// An effect need not show in the result. So where there may be one, nothing more may be denied either.
    ResultAndDenials,
}

/// Runs the example as often as it takes to find its least policy within the user's own.
pub async fn least_policy(mut example: Example) -> Result<Findings, Problem> {
    let ceiling = example.ceiling.clone();
    let Widened { mut draft, trial, added, unfit } = widen(&mut example, &ceiling).await?;
    let mut is_least = false;
    // A command that has built or installed something needs less the next time, and as much again in a fresh checkout.
    let has_left_its_work = example.is_a_command() && draft.writes();
    if trial.result.is_ok() && !draft.is_the_bound && !has_left_its_work {
        is_least = narrow(&mut example, &mut draft, &trial).await?;
    }
    let mut tidied = draft.clone();
    tidied.drop_covered(&ceiling);
    if example.is_fit(&tidied) {
        draft = tidied;
    }

    let failure = trial.result.err();
    let could_be_granted = |denied: &DeniedAttempt| {
        let entry = denied.remedy.as_ref().ok().and_then(|need| ceiling.meet(need));
        entry.is_some_and(|entry| !unfit.contains(&entry))
    };
    let mut digest = Digest::default();
    let unmet =
        trial.denials.iter().filter(|denied| !could_be_granted(denied) || failure.is_some() && !denied.is_routine);
    let mut requests: Vec<_> = unmet.filter_map(|denied| digest.admit(denied)).collect();
    if failure.is_some() {
        requests.extend(digest.last_resort());
    }
    let base = example.request.base;
    let credentials =
        added.into_iter().filter(|need| looks_like_a_credential(need, &base) && draft.covers(need)).collect();
    let policy = draft.document(&example.request.policy, &base);
    Ok(Findings {
        policy,
        base,
        failure,
        last_words: trial.last_words,
        is_least,
        is_the_bound: draft.is_the_bound,
        requests,
        credentials,
        runs: example.runs,
    })
}

/// Drops each entry without which the example runs as `expected`. Returns false if that cannot be told.
async fn narrow(example: &mut Example, draft: &mut PolicyDraft, expected: &Trial) -> Result<bool, Problem> {
    if draft.entries.is_empty() {
        return Ok(true);
    }
    if draft.entries.len() > MAX_RUNS {
        return Ok(false);
    }
    let is_repeatable = runs_the_same(example, draft, expected, Sameness::Result).await?;
    if !is_repeatable {
        return Ok(false);
    }

    let given = &example.request.policy.sandbox;
    let has_effects = given.state_dir.is_some()
        || !given.secret_hosts.is_empty()
        || draft
            .entries
            .iter()
            .any(|need| matches!(need, PolicyEntry::Write(_) | PolicyEntry::Host(_) | PolicyEntry::Socket(_)));
    let sameness = if has_effects { Sameness::ResultAndDenials } else { Sameness::Result };
    // In this order a directory is tried before the files in it.
    for entry in draft.entries.clone() {
        // A missing secret causes no denial, so its part in an effect could not be seen.
        if has_effects && matches!(entry, PolicyEntry::Secret(_)) {
            continue;
        }
        let mut without = draft.clone();
        without.entries.remove(&entry);
        if example.is_fit(&without) && runs_the_same(example, &without, expected, sameness).await? {
            *draft = without;
        }
    }
    Ok(true)
}

async fn runs_the_same(
    example: &mut Example,
    draft: &PolicyDraft,
    expected: &Trial,
    sameness: Sameness,
) -> Result<bool, Problem> {
    let Attempt::Ran(trial) = example.attempt(draft).await? else { return Ok(false) };
    let denials_agree = match sameness {
        Sameness::Result => true,
        Sameness::ResultAndDenials => {
            trial.denials.iter().all(|denied| denied.is_routine || expected.denials.contains(denied))
        }
    };
    Ok(trial.result == expected.result && denials_agree)
}
