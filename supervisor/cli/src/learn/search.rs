//! Finds the least policy for an example: first it widens a draft, and then it narrows it. It prints nothing.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::Value;
use touba_base::Problem;
use touba_engine::{DeniedAttempt, Digest, PolicyEntry};

use super::ceiling::Ceiling;
use super::draft::PolicyDraft;
use super::example::{Attempt, Example, Trial};
use crate::explain::looks_like_a_credential;

/// How many runs widening may take, and narrowing again.
const MAX_RUNS: usize = 200;

/// If `--dev` is the bound, it is taken once the example has failed this often without.
const MAX_RUNS_WITHOUT_DEV: usize = 40;
/// How many routine denials are granted before the example is tried again.
const ROUTINE_AT_ONCE: usize = 6;

/// What has been learned of an example.
pub struct Findings {
    /// The draft, as a policy file.
    pub policy: Value,
    /// Where the draft's relative paths start.
    pub base: PathBuf,
    /// How the example fails under the draft, if it does.
    pub failure: Option<String>,
    /// Whether the draft is known to have no needless entry.
    pub is_least: bool,
    /// The denials that the user would have to allow.
    pub requests: Vec<DeniedAttempt>,
    /// What the draft grants that looks like a credential.
    pub credentials: Vec<PolicyEntry>,
    pub runs: usize,
}

/// A draft that more runs would not widen.
struct Widened {
    draft: PolicyDraft,
    /// The example's run under that draft.
    trial: Trial,
    /// Each entry that was added, although a wider one may have taken its place.
    added: BTreeSet<PolicyEntry>,
    /// The entries that lie within the bounds, but with which the draft is refused or passes them.
    unfit: BTreeSet<PolicyEntry>,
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
    let ceiling = Ceiling::of(&example.engine, &example.request)?;
    let Widened { mut draft, trial, added, unfit } = widen(&mut example, &ceiling).await?;
    let mut is_least = false;
    if trial.result.is_ok() {
        is_least = narrow(&mut example, &mut draft, &trial).await?;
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
    Ok(Findings { policy, base, failure, is_least, requests, credentials, runs: example.runs })
}

/// Adds what each run was denied, as far as the bounds allow, until a run adds nothing.
async fn widen(example: &mut Example, ceiling: &Ceiling) -> Result<Widened, Problem> {
    // Reading a variable is no system call, so secrets start out granted.
    let secrets = example.request.policy.secrets.iter().cloned().map(PolicyEntry::Secret);
    let mut draft = PolicyDraft { entries: secrets.collect() };
    let mut growth = Growth { ceiling, added: BTreeSet::new(), unfit: BTreeSet::new() };
    let mut last_success = None;
    // The draft and its failure, from before any routine denial was granted.
    let mut before_guessing: Option<(PolicyDraft, Result<String, String>)> = None;
    loop {
        let trial = match example.attempt(&draft).await? {
            Attempt::Ran(trial) => trial,
            Attempt::Refused(refusal) => return Err(refusal),
        };
        let (routine, others): (Vec<_>, Vec<_>) = trial.denials.iter().partition(|denied| denied.is_routine);
        let mut next = growth.widened(example, &draft, needs_of(&others));
        if next == draft && trial.result.is_err() {
            // Some work can be done only once, as a commit can. More rights did not break it.
            if let Some(trial) = last_success {
                return Ok(Widened { draft, trial, added: growth.added, unfit: growth.unfit });
            }
            before_guessing.get_or_insert_with(|| (draft.clone(), trial.result.clone()));
            // The last routine denials are the likeliest cause. After those, only the bound itself can help.
            for last in routine.rchunks(ROUTINE_AT_ONCE) {
                next = growth.widened(example, &draft, needs_of(last));
                if next != draft {
                    break;
                }
            }
        }
        let is_lost = next == draft || example.runs >= MAX_RUNS_WITHOUT_DEV;
        if is_lost && trial.result.is_err() {
            next = growth.widened(example, &next, [&PolicyEntry::Dev]);
        }
        if next == draft || example.runs == MAX_RUNS {
            // Guesses that have changed nothing are taken back.
            let draft =
                before_guessing.filter(|(_, result)| *result == trial.result).map_or(draft, |(before, _)| before);
            return Ok(Widened { draft, trial, added: growth.added, unfit: growth.unfit });
        }
        if trial.result.is_ok() {
            last_success = Some(trial);
        }
        draft = next;
    }
}

fn needs_of<'a>(denials: &[&'a DeniedAttempt]) -> impl Iterator<Item = &'a PolicyEntry> {
    denials.iter().filter_map(|denied| denied.remedy.as_ref().ok())
}

/// Adds entries to drafts, and remembers what became of each.
struct Growth<'a> {
    ceiling: &'a Ceiling,
    added: BTreeSet<PolicyEntry>,
    unfit: BTreeSet<PolicyEntry>,
}

impl Growth<'_> {
    /// Gives the draft with each of these needs that lies within the bounds.
    fn widened<'a>(
        &mut self,
        example: &Example,
        draft: &PolicyDraft,
        needs: impl IntoIterator<Item = &'a PolicyEntry>,
    ) -> PolicyDraft {
        let mut next = draft.clone();
        for entry in needs.into_iter().filter_map(|need| self.ceiling.meet(need)) {
            let mut wider = next.clone();
            wider.add(entry.clone());
            if wider == next {
                continue;
            }
            if example.resolve(&wider).is_ok_and(|spec| self.ceiling.holds(&spec.view)) {
                next = wider;
                self.added.insert(entry);
            } else {
                self.unfit.insert(entry);
            }
            next.shorten(self.ceiling, &example.request.base);
        }
        next
    }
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
        || draft.entries.contains(&PolicyEntry::Dev)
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
        if runs_the_same(example, &without, expected, sameness).await? {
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
