//! Admission: the checks that come before any effect. Each proves its point, and none loads a handler.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use touba_base::durable::{Draft, PRIVATE, directory_of};
use touba_base::redact::Style;
use touba_base::{Code, HardenedCode, Problem, Redactor, Result, RunCode};
use touba_engine::{Engine, Kept, probe};
use touba_policies::{Binding, Request, Resolved};
use touba_records::{Store, random_hex};

use crate::code::{ResolveError, Setting};
use crate::fence::Fence;
use crate::files::{Files, MAX_LOCK_BYTES};
use crate::json::raw;
use crate::lock::Lock;
use crate::plan::Plan;
use crate::profile::{MECHANISM, Profile, dotted};
use crate::project::{ENTRY, Project, RunProfile, of};
use crate::report::Check;
use crate::{opaque, prepare};

/// What a run is asked to be admitted with.
#[derive(Clone, Default)]
pub(crate) struct Terms {
    pub plan_path: PathBuf,
    /// A real path.
    pub checkpoint: PathBuf,
    pub has_named_checkpoint: bool,
    /// Another run's checkpoint is there.
    pub is_checkpoint_taken: bool,
    pub protected: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    pub allows_unconfined: bool,
    pub shows_stderr: bool,
    pub explainer: Option<touba_engine::Observer>,
    /// Only the entry will run, against recorded results.
    pub is_replay: bool,
    pub fence: Option<Fence>,
}

/// A project whose code has been verified and copied.
pub(crate) struct Admitted {
    pub engine: Engine,
    pub project: Project,
    pub code: BTreeMap<String, (Request, Arc<Resolved>)>,
    /// Knows the secrets of every binding.
    pub redactor: Redactor,
    pub is_hardened: bool,
    _kept: Vec<Kept>,
}

type Found = (Engine, BTreeMap<String, (Request, Resolved)>);

type Staged = (Found, Vec<Kept>);

#[derive(Default)]
pub(crate) struct Trace(pub Vec<Check>);

impl Trace {
    fn check<T>(&mut self, check: &'static str, result: Result<T>) -> Result<T> {
        self.0.push(Check {
            check,
            ok: result.is_ok(),
            code: result.as_ref().err().map(|problem| problem.code.clone()),
        });
        result
    }
}

pub(crate) async fn admit(plan: Plan, root: &Path, terms: &Terms, trace: &mut Trace) -> Result<Admitted> {
    let mut files = Files::new(root, terms.fence.as_ref());
    let profile = plan
        .hardened_profile
        .as_ref()
        .map(|name| trace.check("profile", Profile::load(&mut files, name)))
        .transpose()?;
    let is_hardened = profile.is_some();

    let verify = tokio::task::spawn_blocking({
        let terms = terms.clone();
        move || supply_chain(&plan, files, &terms)
    });
    // The probe runs only Touba's own program, so it need not wait its turn.
    let probe = async { if is_hardened && !terms.is_replay { Some(probe::probe().await) } else { None } };
    let (verified, probed) = tokio::join!(verify, probe);
    let (project, found) = trace.check("supply_chain", verified.expect("a panic aborts the program"))?;
    let found = match found {
        Err(ResolveError::Fenced(problem)) => return trace.check("allowance", Err(problem)),
        found => found.map_err(ResolveError::into_problem),
    };

    let mut redactor = project.known_secrets();
    if !terms.is_replay {
        let secrets = project.bindings.values().flat_map(|(binding, _)| &binding.policy.secrets);
        if is_hardened {
            trace.check("redaction", redaction(secrets.clone(), terms))?;
        }
        let code = found.iter().flat_map(|((_, code), _)| code);
        trace.check("durable_checkpoint", checkpoint(root, terms, is_hardened, code))?;
        redactor = trace.check("secrets_policy", secrets_policy(&project, profile.as_ref()))?;
        if let Some(profile) = &profile {
            trace.check("provider_mode", provider_mode(profile))?;
            trace.check("budgets", budgets(profile, &project))?;
        }
        trace.check("sandbox_bindings", bindings(&project, is_hardened, terms.allows_unconfined))?;
    }
    let available = probed.map_or(Ok(()), available).and(found);
    let available = available
        .map_err(|problem| if is_hardened { problem.recoded(HardenedCode::SandboxUnavailable) } else { problem });
    let ((engine, code), _kept) = trace.check("sandbox_available", available)?;
    if let Some(profile) = profile.filter(|_| !terms.is_replay) {
        trace.check("sandbox_version", versions(&profile, &engine))?;
    }
    let code = code.into_iter().map(|(name, (request, resolved))| (name, (request, resolved.into()))).collect();
    Ok(Admitted { engine, project, code, redactor, is_hardened, _kept })
}

/// The refusals that the project's own files already show.
pub(crate) fn foreseen(
    profile: &Profile,
    run_profile: &RunProfile,
    project: &Project,
) -> impl Iterator<Item = Problem> {
    let lock = run_profile.lock().map(drop).ok_or_else(no_lock);
    [lock, provider_mode(profile), budgets(profile, project), bindings(project, true, false)]
        .into_iter()
        .filter_map(Result::err)
}

fn no_lock() -> Problem {
    let hint = "Set `require_supply_chain_lock` to true in the run profile.";
    HardenedCode::SupplyChainEvidenceRequired.because("the run profile has no lock", hint)
}

pub(crate) fn code_stands_apart(name: &str, resolved: &Resolved) -> Result<()> {
    resolved.gap_in_the_lock().map_or(Ok(()), |gap| {
        let hint = "Name its script, declare code in `code_paths` or `packages`, and grant only directories of data.";
        Err(HardenedCode::SupplyChainEvidenceRequired.because(format!("{name} {gap}"), hint))
    })
}

/// The inner result says whether this host can run the code, which is a later check's to report.
fn supply_chain(plan: &Plan, mut files: Files, terms: &Terms) -> Result<(Project, Result<Staged, ResolveError>)> {
    let project = as_planned(plan, &mut files)?;
    let mut setting = Setting::new(&project, &files, plan.lock.is_some(), terms.is_replay);
    setting.protected.extend(terms.protected.iter().chain([&terms.plan_path, &terms.checkpoint]).cloned());
    setting.hidden.extend(terms.hidden.iter().cloned());
    let mut found: Result<Found, ResolveError> = Engine::new().map_err(ResolveError::Refused).and_then(|engine| {
        let engine = engine.observed_by(terms.explainer.clone());
        setting.resolve(&engine, &project, |name| !terms.is_replay || name == ENTRY).map(|code| (engine, code))
    });
    if let Some(name) = &plan.lock {
        let lock = Lock::parse(&files.text(name)?)?;
        let mut changes = match &mut found {
            Ok((_, code)) => {
                code.iter().try_for_each(|(name, (_, resolved))| code_stands_apart(name, resolved))?;
                let now = Lock::pin(&mut files, project.locked_by(name), code)
                    .map_err(|problem| drift(plan, problem.message))?;
                if now == lock { Vec::new() } else { lock.changes(&now) }
            }
            Err(_) => lock.first_change(&files).into_iter().collect(),
        };
        // A replay has looked for the entry's code alone.
        changes.retain(|change| !terms.is_replay || found.is_err() || change.change != prepare::Kind::Removed);
        if !changes.is_empty() {
            let named: Vec<_> = changes.iter().take(5).map(ToString::to_string).collect();
            return Err(drift(plan, named.join(", ") + if changes.len() > 5 { ", and more" } else { "" }));
        }
    }
    Ok((project, found.and_then(|found| Ok(stage(found)?))))
}

fn drift_code(plan: &Plan) -> Code {
    if plan.lock.is_some() { HardenedCode::SupplyChainEvidenceRequired.into() } else { RunCode::PlanInvalid.into() }
}

fn drift(plan: &Plan, change: String) -> Problem {
    Problem::new(drift_code(plan), format!("the project is not as it was prepared: {change}"), prepare::ADVICE)
}

/// The project, provided that its own files give this very plan again.
fn as_planned(plan: &Plan, files: &mut Files) -> Result<Project> {
    if plan.hardened_profile.is_some() && plan.lock.is_none() {
        return Err(no_lock());
    }
    for (name, digest) in &plan.inputs {
        let limit = if Some(name) == plan.lock.as_ref() { MAX_LOCK_BYTES } else { touba_base::text::MAX_FILE_BYTES };
        if files.text_within(name, limit).map_err(|problem| drift(plan, problem.message))?.sha256 != *digest {
            return Err(drift(plan, format!("changed {name}")));
        }
    }
    let loaded = Project::load(files).map_err(|problem| problem.recoded(drift_code(plan)))?;
    let project = Project { entry_sdk: plan.entry_sdk.clone(), ..loaded };
    match Plan::of(&project, &plan.profile, files).ok().as_ref() == Some(plan) {
        true => Ok(project),
        false => Err(drift(plan, "the run plan was edited".into())),
    }
}

fn stage((engine, code): Found) -> Result<Staged> {
    let keep = |(name, (_, resolved)): (&String, &(Request, Resolved))| {
        engine.keep(resolved).map_err(|refusal| of(name, refusal))
    };
    let kept = code.iter().map(keep).collect::<Result<_>>()?;
    Ok(((engine, code), kept))
}

/// Sends a canary, and each real secret, through what a result goes through.
fn redaction<'a>(secrets: impl Iterator<Item = &'a String>, terms: &Terms) -> Result<()> {
    let code = HardenedCode::RedactionEvidenceRequired;
    if terms.shows_stderr {
        return Err(
            code.because("--show-stderr would print what handlers say", "Leave it out, or use another profile.")
        );
    }
    if terms.explainer.is_some() {
        return Err(
            code.because("--explain would print paths, which can hold data", "Leave it out, or use another profile.")
        );
    }
    let canary = random_hex::<16>();
    let known =
        secrets.filter_map(|name| Some((name.as_str(), std::env::var_os(name).filter(|value| !value.is_empty())?)));
    let known: Vec<_> = known.chain([("the canary", canary.clone().into())]).collect();
    let redactor = Redactor::new(known.iter().map(|(_, value)| value.as_bytes()));
    for (name, value) in &known {
        let (mut stream, text) = (redactor.stream(Style::Mark), value.to_string_lossy());
        let mut streamed = value.as_bytes().chunks(1).map(|byte| stream.push(byte)).collect::<Vec<_>>().concat();
        streamed.extend(stream.finish());
        let in_result: String = serde_json::from_str(&redactor.json(raw(&text).get())).unwrap_or_default();
        if String::from_utf8_lossy(&streamed).contains(&*text) || in_result.contains(&*text) {
            return Err(
                code.because(format!("the value of {name} can still be read after redaction"), "Use a longer secret.")
            );
        }
    }
    match opaque::wrap("", &raw(&BTreeMap::from([(&canary, &canary)])), &[]).get().contains(&canary) {
        true => {
            Err(code
                .because("a reference showed the canary behind it", "Reinstall Touba, and report it if it persists."))
        }
        false => Ok(()),
    }
}

fn checkpoint<'a>(
    root: &Path,
    terms: &Terms,
    is_hardened: bool,
    mut code: impl Iterator<Item = (&'a String, &'a (Request, Resolved))>,
) -> Result<()> {
    let failed: Code =
        if is_hardened { HardenedCode::DurableCheckpointRequired.into() } else { RunCode::CheckpointInvalid.into() };
    let (path, elsewhere) =
        (&terms.checkpoint, "Give --human-checkpoint-out a path such as .touba/pending-approval.json.");
    if is_hardened && !terms.has_named_checkpoint {
        return Err(Problem::new(failed, "the run has no place for a checkpoint", elsewhere));
    }
    if terms.is_checkpoint_taken {
        let hint = "Decide it and go on with --resume, name another path, or delete it to give that run up.";
        return Err(Problem::new(
            failed,
            format!("{} exists, and a pending checkpoint is never overwritten", path.display()),
            hint,
        ));
    }
    // A file that does not exist yet cannot be covered by a mount.
    if let Some((name, _)) = code.find(|(_, (_, resolved))| resolved.may_write(path)) {
        return Err(Problem::new(failed, format!("{name} could write the checkpoint {}", path.display()), elsewhere));
    }
    let runs = Store::of(root).make().map_err(|problem| problem.recoded(failed.clone()))?;
    for place in [path, &runs.join("journal.jsonl")] {
        if Draft::new(place, b"probe", PRIVATE).map_err(|problem| problem.recoded(failed.clone()))?.is_in_memory()
            && is_hardened
        {
            let message =
                format!("{} is kept in memory, and would not outlast a restart", directory_of(place).display());
            return Err(Problem::new(failed, message, "Keep the project and its checkpoint on a disk."));
        }
    }
    Ok(())
}

fn secrets_policy(project: &Project, profile: Option<&Profile>) -> Result<Redactor> {
    let bindings = || project.bindings.iter().map(|(name, (binding, _))| (name, binding));
    let names = bindings().flat_map(|(_, binding)| &binding.policy.secrets);
    let redactor = touba_policies::SecretSource::Environment.redactor(names);
    let Some(profile) = profile else { return redactor };
    let code = HardenedCode::SecretsPolicyInvalid;
    if profile.controls.secrets_policy.as_deref() != Some("handles_only") {
        return Err(code.because("`controls.secrets_policy` is not one that Touba enforces", r#"Use "handles_only"."#));
    }
    let redactor = redactor.map_err(|problem| problem.recoded(code))?;
    let spells_a_secret = |binding: &Binding| {
        let words = raw(&(binding.policy.sandbox.env.values().collect::<Vec<_>>(), &binding.handler.args));
        redactor.json(words.get()) != words.get()
    };
    match bindings().find(|(_, binding)| spells_a_secret(binding)) {
        Some((name, _)) => {
            Err(code
                .because(format!("{name} has a secret's value in its `env` or `args`"), "List the name in `secrets`."))
        }
        None => Ok(redactor),
    }
}

fn provider_mode(profile: &Profile) -> Result<()> {
    match profile.controls.provider_content_mode.as_deref() {
        Some("opaque_refs") => Ok(()),
        _ => Err(HardenedCode::ProviderModeInvalid.because(
            "`controls.provider_content_mode` is not one that keeps data from providers",
            r#"Use "opaque_refs"."#,
        )),
    }
}

fn budgets(profile: &Profile, project: &Project) -> Result<()> {
    let missing = profile.controls.require_budgets.iter().find(|budget| !project.source.limits.contains_key(budget));
    missing.map_or(Ok(()), |budget| {
        let hint = format!("Add `{} as …` to its `limits run` block. The manifest can only lower it.", budget.name());
        Err(HardenedCode::BudgetRequired
            .because(format!("{} does not set `{}`", project.file.source, budget.name()), hint))
    })
}

fn bindings(project: &Project, is_hardened: bool, allows_unconfined: bool) -> Result<()> {
    let code = HardenedCode::SandboxBindingRequired;
    match project.unconfined().first() {
        Some(name) if is_hardened || !allows_unconfined => {
            let decision = format!(r#"{{"bindings":{{"{name}":{{"sandbox":{{"required":true}}}}}}}}"#);
            let trust = if is_hardened { "" } else { " Or trust it as host code, with --allow-unconfined." };
            let hint = format!("Run `touba prepare --mode write --host-decisions-json '{decision}'`.{trust}");
            Err(code.because(format!("{name} does not have `sandbox.required`"), hint))
        }
        None if is_hardened && allows_unconfined => {
            Err(code.because("the hardened profile refuses --allow-unconfined", "Leave it out."))
        }
        _ => Ok(()),
    }
}

fn available(report: probe::Report) -> Result<()> {
    report.checks.into_iter().find(|check| !check.ok).map_or(Ok(()), |check| {
        let message = format!("the probe failed at \"{}\": {}", check.name, check.detail);
        Err(HardenedCode::SandboxUnavailable.because(message, check.remedy.unwrap_or_default()))
    })
}

fn versions(profile: &Profile, engine: &Engine) -> Result<()> {
    let (code, wanted) = (HardenedCode::SandboxVersionUnsupported, &profile.controls.sandbox.minimum_versions);
    if !wanted.contains_key(MECHANISM) && !wanted.contains_key("bubblewrap") {
        return Err(code
            .because("`minimum_versions` names no mechanism of this platform", format!(r#"Add "{MECHANISM}": "1"."#)));
    }
    for (mechanism, minimum) in wanted {
        let found = match mechanism.as_str() {
            MECHANISM => "1".into(),
            "bubblewrap" => engine.bwrap_version().unwrap_or_default().map(|part| part.to_string()).join("."),
            _ => continue,
        };
        if dotted(&found) < dotted(minimum) {
            return Err(code.because(
                format!("the profile needs {mechanism} {minimum}, and this host has {found}"),
                "Upgrade it.",
            ));
        }
    }
    Ok(())
}
