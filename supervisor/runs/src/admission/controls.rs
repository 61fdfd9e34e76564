//! The checks of admission beside that of the supply chain. Each function proves one control.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use touba_base::durable::{PRIVATE, PendingFile, directory_of};
use touba_base::redact::Style;
use touba_base::{Code, HardenedCode, Problem, Redactor, Result, RunCode};
use touba_engine::{Engine, probe};
use touba_policies::DetailLevel;
use touba_records::{RunStore, random_hex};

use super::request::AdmissionRequest;
use crate::json::raw;
use crate::opaque;
use crate::profile::{HardenedProfile, dotted};
use crate::project::{PlacedBinding, Project};
use crate::resolver::ProjectCode;

/// Proves that redaction works, by sending a canary and each real secret through what a result goes through.
pub(super) fn redaction(project: &Project, asked: &AdmissionRequest) -> Result<()> {
    let code = HardenedCode::RedactionEvidenceRequired;
    let leave_it_out = "Leave it out, or use another profile.";
    if asked.shows_stderr {
        return Err(code.because("--show-stderr would print what handlers say", leave_it_out));
    }
    if asked.explainer.is_some() {
        return Err(code.because("--explain would print paths, which can hold data", leave_it_out));
    }
    for (name, placed) in &project.bindings {
        if placed.binding.policy.error_detail != DetailLevel::None {
            return Err(code.because(format!("{name}: `error_detail` would print what the handler says"), leave_it_out));
        }
    }

    let canary = random_hex::<16>();
    let mut secrets = Vec::new();
    for name in project.secret_names() {
        if let Some(value) = std::env::var_os(name)
            && !value.is_empty()
        {
            secrets.push((name.as_str(), value));
        }
    }
    secrets.push(("the canary", canary.clone().into()));
    let redactor = Redactor::new(secrets.iter().map(|(_, value)| value.as_bytes()));
    for (name, value) in &secrets {
        if survives_redaction(value, &redactor) {
            let message = format!("the value of {name} can still be read after redaction");
            return Err(code.because(message, "Use a longer secret."));
        }
    }

    let reference = opaque::wrap("", &raw(&BTreeMap::from([(&canary, &canary)])), &[]);
    if reference.get().contains(&canary) {
        let hint = "Reinstall Touba, and report it if it persists.";
        return Err(code.because("a reference showed the canary behind it", hint));
    }
    Ok(())
}

/// Says whether a secret can still be read in a stream that brings it a byte at a time, or in a JSON result.
fn survives_redaction(secret: &OsStr, redactor: &Redactor) -> bool {
    let mut stream = redactor.stream(Style::Mark);
    let mut streamed = Vec::new();
    for byte in secret.as_bytes().chunks(1) {
        streamed.extend_from_slice(&stream.push(byte));
    }
    streamed.extend(stream.finish());

    let text = secret.to_string_lossy();
    let in_result: String = serde_json::from_str(&redactor.json(raw(&text).get())).unwrap_or_default();
    String::from_utf8_lossy(&streamed).contains(&*text) || in_result.contains(&*text)
}

/// Proves that a checkpoint and a journal can be written, where no handler can write them.
///
/// `code` is absent if it could not be resolved, which a later check refuses.
pub(super) fn durable_checkpoint(
    root: &Path,
    asked: &AdmissionRequest,
    is_hardened: bool,
    code: Option<&ProjectCode>,
) -> Result<()> {
    let failed: Code =
        if is_hardened { HardenedCode::DurableCheckpointRequired.into() } else { RunCode::CheckpointInvalid.into() };
    let path = &asked.checkpoint;
    let elsewhere = "Give --human-checkpoint-out a path such as .touba/pending-approval.json.";
    if is_hardened && !asked.has_named_checkpoint {
        return Err(Problem::new(failed, "the run has no place for a checkpoint", elsewhere));
    }
    if asked.is_checkpoint_taken {
        let message = format!("{} exists, and a pending checkpoint is never overwritten", path.display());
        let hint = "Decide it and go on with --resume, name another path, or delete it to give that run up.";
        return Err(Problem::new(failed, message, hint));
    }
    // A file that does not exist yet cannot be covered by a mount.
    for (name, code) in code.into_iter().flatten() {
        if code.spec.view.may_write(path) {
            return Err(Problem::new(
                failed,
                format!("{name} could write the checkpoint {}", path.display()),
                elsewhere,
            ));
        }
    }
    let runs = RunStore::of(root).make().map_err(|problem| problem.recoded(failed.clone()))?;
    for place in [path, &runs.join("journal.jsonl")] {
        let draft = PendingFile::new(place, b"probe", PRIVATE).map_err(|problem| problem.recoded(failed.clone()))?;
        if is_hardened && draft.is_in_memory() {
            let message =
                format!("{} is kept in memory, and would not outlast a restart", directory_of(place).display());
            return Err(Problem::new(failed, message, "Keep the project and its checkpoint on a disk."));
        }
    }
    Ok(())
}

/// Checks that every secret is set and, under a profile, that no binding spells one out. Gives their redactor.
pub(super) fn secrets_policy(project: &Project, profile: Option<&HardenedProfile>) -> Result<Redactor> {
    let redactor = touba_resolve::SecretSource::Environment.redactor(project.secret_names());
    let Some(profile) = profile else { return redactor };
    let code = HardenedCode::SecretsPolicyInvalid;
    if profile.controls.secrets_policy.as_deref() != Some("handles_only") {
        return Err(code.because("`controls.secrets_policy` is not one that Touba enforces", r#"Use "handles_only"."#));
    }
    let redactor = redactor.map_err(|problem| problem.recoded(code))?;
    for (name, PlacedBinding { binding, .. }) in &project.bindings {
        let words = raw(&(binding.policy.sandbox.env.values().collect::<Vec<_>>(), &binding.handler.args));
        let mut texts = [words.get()].into_iter().chain(binding.configuration.as_deref());
        if texts.any(|json| redactor.json(json) != json) {
            let message = format!("{name} has a secret's value in its `env` or `args`, or in its `configuration`");
            return Err(code.because(message, "List the name in `secrets`."));
        }
    }
    Ok(redactor)
}

/// Checks that providers are given references in place of data.
pub(super) fn provider_mode(profile: &HardenedProfile) -> Result<()> {
    if profile.controls.provider_content_mode.as_deref() != Some("opaque_refs") {
        let message = "`controls.provider_content_mode` is not one that keeps data from providers";
        return Err(HardenedCode::ProviderModeInvalid.because(message, r#"Use "opaque_refs"."#));
    }
    Ok(())
}

/// Checks that the project's source sets each budget that the profile requires.
pub(super) fn budgets(profile: &HardenedProfile, project: &Project) -> Result<()> {
    for budget in &profile.controls.require_budgets {
        if !project.source.limits.contains_key(budget) {
            let name = budget.name();
            let message = format!("{} does not set `{name}`", project.file.source);
            let hint = format!("Add `{name} as …` to its `limits run` block. The manifest can only lower it.");
            return Err(HardenedCode::BudgetRequired.because(message, hint));
        }
    }
    Ok(())
}

/// Checks that every binding is confined, unless the caller trusts the others and no profile forbids that.
pub(super) fn sandbox_bindings(project: &Project, is_hardened: bool, asked: &AdmissionRequest) -> Result<()> {
    let code = HardenedCode::SandboxBindingRequired;
    if let Some(name) = project.unconfined().first()
        && (is_hardened || !asked.allows_unconfined)
    {
        let decision = format!(r#"{{"bindings":{{"{name}":{{"sandbox":{{"required":true}}}}}}}}"#);
        let trust = if is_hardened { "" } else { " Or trust it as host code, with --allow-unconfined." };
        let hint = format!("Run `touba prepare --mode write --host-decisions-json '{decision}'`.{trust}");
        return Err(code.because(format!("{name} does not have `sandbox.required`"), hint));
    }
    if is_hardened && asked.allows_unconfined {
        return Err(code.because("the hardened profile refuses --allow-unconfined", "Leave it out."));
    }
    Ok(())
}

/// Checks that the probe found every mechanism at work on this host.
pub(super) fn probe_passed(report: probe::Report) -> Result<()> {
    let Some(check) = report.checks.into_iter().find(|check| !check.ok) else { return Ok(()) };
    let message = format!("the probe failed at \"{}\": {}", check.name, check.detail);
    Err(HardenedCode::SandboxUnavailable.because(message, check.remedy.unwrap_or_default()))
}

/// Checks that this host's mechanisms are as new as the profile requires.
pub(super) fn sandbox_version(profile: &HardenedProfile, engine: &Engine) -> Result<()> {
    let code = HardenedCode::SandboxVersionUnsupported;
    let wanted = &profile.controls.sandbox.minimum_versions;
    let (chosen, has_bubblewrap) =
        (engine.mechanism().name(), engine.mechanism() == touba_engine::Mechanism::Bubblewrap);
    if !(wanted.contains_key(chosen) || has_bubblewrap && wanted.contains_key("bubblewrap")) {
        let what = if has_bubblewrap {
            "no mechanism of this platform"
        } else {
            "only other mechanisms than the one that is chosen"
        };
        let hint =
            format!(r#"Add "{chosen}": "1" to it in the hardened profile's file, and run `touba prepare` again."#);
        return Err(code.because(format!("`minimum_versions` names {what}"), hint));
    }
    for (mechanism, minimum) in wanted {
        let found = match mechanism.as_str() {
            name if name == chosen => "1".into(),
            "bubblewrap" if has_bubblewrap => {
                engine.bwrap_version().unwrap_or_default().map(|part| part.to_string()).join(".")
            }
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
