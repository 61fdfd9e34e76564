//! The check that a project is still as it was prepared: its own files give the same plan, and its code the same lock.

use touba_base::{Code, HardenedCode, Problem, Result, RunCode};
use touba_engine::{Engine, Kept, SandboxSpec};

use super::request::AdmissionRequest;
use crate::drift::{Change, ChangeKind, PREPARE_AGAIN};
use crate::fence::Fence;
use crate::files::{Files, MAX_LOCK_BYTES};
use crate::lock::Lock;
use crate::plan::RunPlan;
use crate::project::{ENTRY, Project};
use crate::resolver::{CodeResolver, ProjectCode, ResolveError};

/// How many changes a refusal names.
const MAX_NAMED_CHANGES: usize = 5;

/// A project that is as it was prepared.
pub(super) struct VerifiedProject {
    pub project: Project,
    /// An error here says that this host or the fence stands in the way, which is a later check's to report.
    pub code: Result<StagedCode, ResolveError>,
}

/// Code that has been found, and copied where no later edit reaches it.
pub(super) struct StagedCode {
    pub engine: Engine,
    pub code: ProjectCode,
    /// Holds the copies in the cache.
    pub kept: Vec<Kept>,
}

/// Reads the project, finds its code, and compares both with the plan and the lock.
pub(super) fn verify(plan: &RunPlan, files: Files, asked: &AdmissionRequest) -> Result<VerifiedProject> {
    let VerifiedProject { project, code } = compare(plan, files, asked)?;
    Ok(VerifiedProject { project, code: code.and_then(stage) })
}

/// Does as [`verify`] does, for a caller that only looks, and gives the code.
pub(crate) fn find_as_prepared(plan: &RunPlan, fence: &Fence) -> Result<ProjectCode> {
    let asked = AdmissionRequest { only_looks: true, ..AdmissionRequest::default() };
    let found = compare(plan, Files::new(&fence.project, Some(fence)), &asked)?.code;
    Ok(found.map_err(ResolveError::into_problem)?.code)
}

fn compare(plan: &RunPlan, mut files: Files, asked: &AdmissionRequest) -> Result<VerifiedProject> {
    let project = load_as_planned(plan, &mut files)?;
    let mut found = find_code(plan, &project, &files, asked);
    if let Some(name) = &plan.lock {
        let lock = Lock::parse(&files.text(name)?)?;
        let mut changes = Vec::new();
        if let Ok(StagedCode { code, .. }) = &mut found {
            for (binding, code) in code.iter() {
                check_lock_covers(binding, &code.spec)?;
            }
            let now = Lock::pin(&mut files, project.locked_by(name), code)
                .map_err(|problem| drift(plan, &problem.message))?;
            if now != lock {
                changes = lock.changes(&now);
            }
            // A replay has looked for the entry's code alone.
            if asked.is_replay {
                changes.retain(|change| change.change != ChangeKind::Removed);
            }
        } else {
            changes.extend(lock.first_change(&files));
        }
        if !changes.is_empty() {
            return Err(drift(plan, &describe(&changes)));
        }
    }
    Ok(VerifiedProject { project, code: found })
}

/// Checks that a binding can load no code that a lock would not cover.
pub(crate) fn check_lock_covers(name: &str, spec: &SandboxSpec) -> Result<()> {
    let Some(gap) = spec.view.gap_in_the_lock() else { return Ok(()) };
    let hint = "Name its script, declare code in `code_paths` or `packages`, and grant only directories of data.";
    Err(HardenedCode::SupplyChainEvidenceRequired.because(format!("{name} {gap}"), hint))
}

/// The refusal of a hardened run that has no lock.
pub(super) fn no_lock() -> Problem {
    let hint = "Set `require_supply_chain_lock` to true in the run profile.";
    HardenedCode::SupplyChainEvidenceRequired.because("the run profile has no lock", hint)
}

/// Loads the project, provided that its own files give this very plan again.
fn load_as_planned(plan: &RunPlan, files: &mut Files) -> Result<Project> {
    if plan.hardened_profile.is_some() && plan.lock.is_none() {
        return Err(no_lock());
    }
    for (name, digest) in &plan.inputs {
        let limit = if Some(name) == plan.lock.as_ref() { MAX_LOCK_BYTES } else { touba_base::text::MAX_FILE_BYTES };
        let file = files.text_within(name, limit).map_err(|problem| drift(plan, &problem.message))?;
        if file.sha256 != *digest {
            return Err(drift(plan, &format!("changed {name}")));
        }
    }
    let mut project = Project::load(files).map_err(|problem| problem.recoded(drift_code(plan)))?;
    project.entry_sdk = plan.entry_sdk.clone();
    if !RunPlan::of(&project, &plan.profile, files).is_ok_and(|again| again == *plan) {
        return Err(drift(plan, "the run plan was edited"));
    }
    Ok(project)
}

/// Resolves the bindings. Nothing is copied yet, since the lock must first pin what the copies are to hold.
fn find_code(
    plan: &RunPlan,
    project: &Project,
    files: &Files,
    asked: &AdmissionRequest,
) -> Result<StagedCode, ResolveError> {
    let mut resolver = CodeResolver::new(project, files);
    if plan.lock.is_some() {
        resolver.locked_in = Some(files.root.clone());
    }
    resolver.is_dry = asked.is_replay || asked.only_looks;
    if !asked.only_looks {
        resolver.protected.extend(asked.protected.iter().chain([&asked.plan_path, &asked.checkpoint]).cloned());
    }
    resolver.hidden.extend(asked.hidden.iter().cloned());

    let engine = Engine::new()?.observed_by(asked.explainer.clone());
    let code = resolver.resolve(&engine, project, |name| !asked.is_replay || name == ENTRY)?;
    Ok(StagedCode { engine, code, kept: Vec::new() })
}

fn stage(mut staged: StagedCode) -> Result<StagedCode, ResolveError> {
    for (name, code) in &staged.code {
        let kept = staged.engine.keep(&code.spec).map_err(|refusal| refusal.about(name))?;
        staged.kept.push(kept);
    }
    Ok(staged)
}

fn describe(changes: &[Change]) -> String {
    let named: Vec<_> = changes.iter().take(MAX_NAMED_CHANGES).map(Change::to_string).collect();
    let more = if changes.len() > MAX_NAMED_CHANGES { ", and more" } else { "" };
    named.join(", ") + more
}

fn drift_code(plan: &RunPlan) -> Code {
    if plan.lock.is_some() { HardenedCode::SupplyChainEvidenceRequired.into() } else { RunCode::PlanInvalid.into() }
}

fn drift(plan: &RunPlan, change: &str) -> Problem {
    Problem::new(drift_code(plan), format!("the project is not as it was prepared: {change}"), PREPARE_AGAIN)
}
