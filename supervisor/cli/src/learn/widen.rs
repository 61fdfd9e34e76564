//! Widens a draft by what each run of the example is denied, as far as the bounds allow.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::SystemTime;

use touba_base::Problem;
use touba_engine::{DeniedAttempt, PolicyEntry};

use super::ceiling::Ceiling;
use super::draft::PolicyDraft;
use super::example::{Example, MAX_RUNS, Trial};

/// How many routine denials are granted before the example is tried again.
const ROUTINE_AT_ONCE: usize = 6;

/// A draft that more runs would not widen.
pub struct Widened {
    pub draft: PolicyDraft,
    /// The example's run under that draft.
    pub trial: Trial,
    /// Each entry that was added, although a wider one may have taken its place.
    pub added: BTreeSet<PolicyEntry>,
    /// The entries that lie within the bounds, but with which the draft is refused or passes them.
    pub unfit: BTreeSet<PolicyEntry>,
}

/// Adds what each run was denied, as far as the bounds allow, until a run adds nothing.
pub async fn widen(example: &mut Example, ceiling: &Ceiling) -> Result<Widened, Problem> {
    // Reading a variable is no system call, so secrets start out granted.
    let secrets = example.request.policy.secrets.iter().cloned().map(PolicyEntry::Secret);
    let mut draft = PolicyDraft { entries: secrets.collect(), is_the_bound: false };
    let mut growth = Growth { ceiling, began: SystemTime::now(), added: BTreeSet::new(), unfit: BTreeSet::new() };
    let mut last_success = None;
    // The draft and its failure, from before any routine denial was granted.
    let mut before_guessing = None;
    let trial = loop {
        let trial = example.run(&draft).await?;
        let (routine, others): (Vec<_>, Vec<_>) = trial.denials.iter().partition(|denied| denied.is_routine);
        let mut next = growth.widened(example, &draft, needs_of(&others));
        if next == draft && trial.result.is_err() {
            // Some work can be done only once, as a commit can. More rights did not break it.
            if let Some(success) = last_success {
                break success;
            }
            before_guessing.get_or_insert_with(|| (draft.clone(), trial.result.clone()));
            let mut guesses =
                routine.rchunks(ROUTINE_AT_ONCE).map(|last| growth.widened(example, &draft, needs_of(last)));
            next = guesses.find(|guess| *guess != draft).unwrap_or(next);
        }
        // A run that fails halfway can leave a project in which the next cannot start. `--dev` is for just such work.
        if ceiling.is_dev() && (next.writes() || next.entries.contains(&PolicyEntry::Dev)) {
            draft = PolicyDraft::the_bound();
            break example.run(&draft).await?;
        }
        if next == draft || example.runs == MAX_RUNS {
            break trial;
        }
        if trial.result.is_ok() {
            last_success = Some(trial);
        }
        draft = next;
    };

    let Growth { added, unfit, .. } = growth;
    if trial.result.is_err() && !draft.is_the_bound {
        // Not every need shows as a denial.
        let whole = example.run(&PolicyDraft::the_bound()).await?;
        if whole.result.is_ok() {
            return Ok(Widened { draft: PolicyDraft::the_bound(), trial: whole, added, unfit });
        }
        // Guesses that have changed nothing are taken back.
        draft = before_guessing.filter(|(_, result)| *result == trial.result).map_or(draft, |(before, _)| before);
    }
    Ok(Widened { draft, trial, added, unfit })
}

fn needs_of<'a>(denials: &[&'a DeniedAttempt]) -> impl Iterator<Item = &'a PolicyEntry> {
    denials.iter().filter_map(|denied| denied.remedy.as_ref().ok())
}

/// Adds entries to drafts, and remembers what became of each.
struct Growth<'a> {
    ceiling: &'a Ceiling,
    /// When the example was first run.
    began: SystemTime,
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
        for entry in needs.into_iter().filter_map(|need| self.ceiling.meet(&lasting(need, self.began))) {
            if entry == PolicyEntry::Dev {
                next.add(entry);
                continue;
            }
            let mut wider = next.clone();
            wider.add_within(entry.clone(), self.ceiling);
            if wider == next {
                continue;
            }
            if example.is_fit(&wider) {
                next = wider;
                self.added.insert(entry);
            } else {
                self.unfit.insert(entry);
            }
            next.shorten(self.ceiling, &example.request.base, |shorter| example.is_fit(shorter));
        }
        next
    }
}

/// A policy can name only what exists. So for a path that the example has made, this gives the directory that was there.
fn lasting(need: &PolicyEntry, began: SystemTime) -> PolicyEntry {
    let is_new = |path: &Path| path.symlink_metadata().and_then(|stat| stat.created()).is_ok_and(|born| born >= began);
    let older =
        |path: &Path| path.ancestors().find(|above| above.exists() && !is_new(above)).unwrap_or(path).to_owned();
    match need {
        PolicyEntry::Read(path) => PolicyEntry::Read(older(path)),
        PolicyEntry::Write(path) => PolicyEntry::Write(older(path)),
        PolicyEntry::ReadWrite(path) => PolicyEntry::ReadWrite(older(path)),
        PolicyEntry::Code(path) if is_new(path) => PolicyEntry::Read(older(path)),
        // This preset lets a command run what it has built.
        PolicyEntry::Command(_, real) if is_new(real) => PolicyEntry::Preset("make".into()),
        other => other.clone(),
    }
}
