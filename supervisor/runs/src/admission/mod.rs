//! Admission: the checks that come before any effect. Each proves its point, and none loads a handler.
//!
//! [`admit`] makes the checks in the order in which a report lists them, and stops at the first that fails.

mod controls;
mod request;
mod supply_chain;

use std::path::Path;

use touba_base::{HardenedCode, Problem, Redactor, Result};
use touba_engine::{Bytecode, Engine, Kept, probe};

pub(crate) use self::request::AdmissionRequest;
use self::supply_chain::{StagedCode, VerifiedProject};
pub(crate) use self::supply_chain::{check_lock_covers, find_as_prepared};
use crate::files::Files;
use crate::plan::RunPlan;
use crate::profile::HardenedProfile;
use crate::project::{Project, RunProfile};
use crate::report::AdmissionCheck;
use crate::resolver::{ProjectCode, ResolveError};

/// A project whose code has been verified and copied.
pub(crate) struct Admitted {
    pub engine: Engine,
    pub project: Project,
    pub code: ProjectCode,
    /// Knows the secrets of every binding.
    pub redactor: Redactor,
    pub is_hardened: bool,
    _kept: Vec<Kept>,
    _bytecode: Vec<Bytecode>,
}

/// The checks that have been made so far, for the report and the journal.
#[derive(Default)]
pub(crate) struct CheckLog {
    pub made: Vec<AdmissionCheck>,
}

impl CheckLog {
    /// Notes how a check went, and passes its result on.
    fn note<T>(&mut self, check: &'static str, result: Result<T>) -> Result<T> {
        let code = result.as_ref().err().map(|problem| problem.code.clone());
        self.made.push(AdmissionCheck { check, ok: result.is_ok(), code });
        result
    }
}

/// Admits a run of the project at `root`, and notes each check in `checks`.
pub(crate) async fn admit(
    plan: RunPlan,
    root: &Path,
    asked: &AdmissionRequest,
    checks: &mut CheckLog,
) -> Result<Admitted> {
    let mut files = Files::new(root, asked.fence.as_ref());
    let profile = match &plan.hardened_profile {
        Some(name) => Some(checks.note("profile", HardenedProfile::load(&mut files, name))?),
        None => None,
    };
    let is_hardened = profile.is_some();

    let verify = tokio::task::spawn_blocking({
        let asked = asked.clone();
        move || supply_chain::verify(&plan, files, &asked)
    });
    // The probe runs only Touba's own program, so it need not wait its turn.
    let probe =
        async { if is_hardened && !asked.is_replay { controls::probe_passed(probe::probe().await) } else { Ok(()) } };
    let (verified, probed) = tokio::join!(verify, probe);
    let VerifiedProject { project, code } =
        checks.note("supply_chain", verified.expect("a panic aborts the program"))?;
    let staged = match code {
        Ok(staged) => Ok(staged),
        Err(ResolveError::Fenced(problem)) => return checks.note("allowance", Err(problem)),
        Err(ResolveError::Refused(problem)) => Err(problem),
    };

    let mut redactor = project.known_secrets();
    if !asked.is_replay {
        if is_hardened {
            checks.note("redaction", controls::redaction(&project, asked))?;
        }
        let code = staged.as_ref().ok().map(|staged| &staged.code);
        checks.note("durable_checkpoint", controls::durable_checkpoint(root, asked, is_hardened, code))?;
        redactor = checks.note("secrets_policy", controls::secrets_policy(&project, profile.as_ref()))?;
        if let Some(profile) = &profile {
            checks.note("provider_mode", controls::provider_mode(profile))?;
            checks.note("budgets", controls::budgets(profile, &project))?;
        }
        checks.note("sandbox_bindings", controls::sandbox_bindings(&project, is_hardened, asked))?;
    }

    let mut available = probed.and(staged);
    if is_hardened {
        available = available.map_err(|problem| problem.recoded(HardenedCode::SandboxUnavailable));
    }
    let StagedCode { engine, mut code, kept } = checks.note("sandbox_available", available)?;
    if let Some(profile) = &profile
        && !asked.is_replay
    {
        checks.note("sandbox_version", controls::sandbox_version(profile, &engine))?;
    }
    let mut bytecode = Vec::new();
    for binding in code.values_mut() {
        bytecode.extend(engine.add_bytecode(&mut binding.spec, root).await);
    }
    Ok(Admitted { engine, project, code, redactor, is_hardened, _kept: kept, _bytecode: bytecode })
}

/// Gives the refusals of a hardened run that the project's own files already show.
pub(crate) fn foreseen_refusals(
    profile: &HardenedProfile,
    run_profile: &RunProfile,
    project: &Project,
) -> Vec<Problem> {
    let mut refusals = Vec::new();
    if run_profile.lock().is_none() {
        refusals.push(supply_chain::no_lock());
    }
    refusals.extend(controls::provider_mode(profile).err());
    refusals.extend(controls::budgets(profile, project).err());
    let is_hardened = true;
    refusals.extend(controls::sandbox_bindings(project, is_hardened, &AdmissionRequest::default()).err());
    refusals
}
