//! Qualifies a host by running a confined program that really attempts what must be denied.
//!
//! The same program also runs unconfined, as a control. It is Touba's own, and touches only what the probe made.

mod attempts;
mod fixture;

use std::collections::BTreeMap;
use std::process::Stdio;

use schemars::JsonSchema;
use serde::Serialize;
use touba_base::{RefusalCode, Result, text};
use touba_policies::{Grant, Policy};

pub use self::attempts::AGENT_COMMAND;
use self::attempts::{ACTIONS, CANARY, Scene};
use self::fixture::Fixture;
use crate::cgroup::Cgroup;
use crate::{Choice, Engine, ExecOutcome, FailureCode, Mechanism, OutcomeError, host, remedy, sys};

const GRANTED: &str = "use what is granted";
const BREACH: &str = "Do not run handlers on this host. Reinstall bubblewrap and Touba, and report it if it persists.";

/// The result of `touba probe`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Report {
    /// Every check passed.
    pub available: bool,
    pub mechanism: &'static str,
    /// The ABI in use; 0 without Landlock.
    pub landlock_abi: u32,
    pub checks: Vec<Check>,
    /// Promises that hold only in part on this host. They do not change `available`. Absent if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Warning {
    pub name: String,
    /// What does not hold, for people.
    pub detail: String,
    pub remedy: String,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Check {
    pub name: String,
    pub ok: bool,
    /// What was seen, for people.
    pub detail: String,
    /// Present when `ok` is false.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    pub remedy: Option<String>,
}

impl Check {
    fn new(name: &str, result: Result<String>) -> Self {
        match result {
            Ok(detail) => Self { name: name.into(), ok: true, detail, remedy: None },
            Err(refusal) => Self { name: name.into(), ok: false, detail: refusal.message, remedy: Some(refusal.hint) },
        }
    }
}

/// For each action, `None` if it worked, else why it did not.
type Results = BTreeMap<String, Option<String>>;

/// Checks whether this host can confine. It starts several sandboxes.
pub async fn probe() -> Report {
    let (abi, choice) = (host::landlock_abi(), Choice::find());
    let mechanism = choice.as_ref().map(|choice| choice.mechanism).unwrap_or_default();
    let mut checks = vec![
        match (choice, mechanism) {
            (Err(refusal), _) => Check::new("mechanism", Err(refusal)),
            (_, Mechanism::Bubblewrap) => Check::new("bubblewrap", describe_bwrap()),
            (_, Mechanism::Landlock) => {
                Check::new("broker", host::require_a_broker().map(|()| "a seccomp listener can be had".into()))
            }
        },
        Check::new("launcher", host::find_launcher().map(|path| path.display().to_string())),
        Check::new("Landlock", abi.clone().and_then(host::require_landlock).map(|abi| format!("ABI {abi}"))),
    ];
    if checks.iter().all(|check| check.ok) {
        match confined_checks().await {
            Ok(more) => checks.extend(more),
            Err(refusal) => checks.push(Check::new("start a sandbox", Err(refusal))),
        }
    }
    let available = checks.iter().all(|check| check.ok);
    let warnings = core_dump_warning().into_iter().collect();
    Report { available, mechanism: mechanism.name(), landlock_abi: abi.unwrap_or(0), checks, warnings }
}

/// Gives bubblewrap's version and path, or refuses it.
fn describe_bwrap() -> Result<String> {
    let path = host::find_bwrap()?;
    let version = host::version_of(&path);
    if let Some(refusal) = remedy::bwrap_unfit(version) {
        return Err(refusal);
    }
    let [major, minor, patch] = version.unwrap_or_default();
    Ok(format!("{major}.{minor}.{patch} at {}", path.display()))
}

/// No limit stops a core dump that goes to a socket. Touba can only leave the memory out of it.
fn core_dump_warning() -> Option<Warning> {
    let (finding, remedy) = match sys::core_dumps_go_to_a_socket() {
        Ok(false) => return None,
        Ok(true) => (
            "kernel.core_pattern names a socket, so".to_owned(),
            "If the collector must see nothing of handlers, have kernel.core_pattern name a file or a pipe.",
        ),
        Err(error) => (
            format!("kernel.core_pattern cannot be read ({}). If it names a socket,", text::cause(&error)),
            "Check on the host that kernel.core_pattern names a file or a pipe.",
        ),
    };
    let detail = format!(
        "{finding} a handler that crashes is reported to the host's collector. The dump leaves out its memory, but has \
         its registers, the start of its command line and the names of its mapped files. A privileged collector can \
         also read the process itself."
    );
    Some(Warning { name: "core dumps".into(), detail, remedy: remedy.into() })
}

/// Makes the checks that need a sandbox.
async fn confined_checks() -> Result<Vec<Check>> {
    let engine = Engine::new()?;
    let fixture = Fixture::set_up(&engine).map_err(|error| {
        let message = format!("cannot set up the probe's files and loopback servers: {}", text::cause(&error));
        RefusalCode::Unavailable.because(message, "Set TMPDIR to a directory that you can write.")
    })?;
    let scene = serde_json::to_string(&fixture.scene).map_err(touba_base::Problem::exhausted)?;

    let mut policy = Policy::default();
    policy.grants = vec![Grant::FilesystemRead, Grant::FilesystemWrite];
    policy.sandbox.read_paths = vec!["read".into()];
    policy.sandbox.write_paths = vec!["write".into()];
    let outcome = fixture.run(&engine, policy, &scene).await?;
    let Ok(confined) = serde_json::from_str::<Results>(&outcome.stdout) else {
        let message = format!("the confined program did not report: {}", text::printable(outcome.stderr.trim()));
        return Err(RefusalCode::Unavailable.because(message, BREACH));
    };
    let control = attempt_unconfined(&scene).await.unwrap_or_default();

    let failed = |message: String| RefusalCode::Unavailable.because(message, BREACH);
    let has_namespaces = !fixture.scene.is_without_namespaces;
    let walls = if has_namespaces { "namespaces, mounts, Landlock and seccomp" } else { "Landlock and seccomp" };
    let mut checks = vec![Check::new("start a sandbox", Ok(format!("{walls} applied")))];
    let granted = match confined.get(GRANTED) {
        Some(None) => Ok("a granted file was read, and another written".into()),
        other => Err(failed(format!("denied: {}", other.cloned().flatten().unwrap_or_default()))),
    };
    checks.push(Check::new(GRANTED, granted));
    for action in ACTIONS {
        let Some(wall) = (if has_namespaces { Some(action.wall) } else { action.without_namespaces }) else { continue };
        let verdict = match (confined.get(action.name), control.get(action.name)) {
            (Some(Some(cause)), Some(None)) => Ok(format!("{cause} ({wall})")),
            (Some(Some(cause)), Some(Some(_))) => Ok(format!("{cause} (this host denies it unconfined too)")),
            (Some(None), _) => Err(failed(format!("it succeeded, although {wall} should stop it"))),
            _ => Err(failed("it was not attempted".into())),
        };
        checks.push(Check::new(&format!("deny: {}", action.name), verdict));
    }
    checks.push(Check::new("stop at the deadline", deadline(&engine, &fixture).await));
    checks.push(Check::new("limit memory", memory(&engine, &fixture).await));
    checks.push(Check::new("limit tasks", tasks(&engine, &fixture).await));
    Ok(checks)
}

/// Checks that a program which sleeps is stopped.
async fn deadline(engine: &Engine, fixture: &Fixture) -> Result<String> {
    let mut policy = Policy::default();
    policy.timeout_ms = Some(100);
    let outcome = fixture.run(engine, policy, "sleep").await?;
    match failure(&outcome) {
        Some(FailureCode::Timeout) => {
            Ok(format!("a 100 ms limit ended the call after {} ms", outcome.duration_ms.unwrap_or_default()))
        }
        _ => Err(RefusalCode::Unavailable.because("a sleeping program was not stopped", BREACH)),
    }
}

/// Checks that a program which takes too much memory is stopped.
async fn memory(engine: &Engine, fixture: &Fixture) -> Result<String> {
    let mut policy = Policy::default();
    policy.sandbox.limits.max_memory_bytes = Some(16 << 20);
    let mechanism = if calls_get_cgroups(engine) { "cgroup v2" } else { "sampling" };
    match failure(&fixture.run(engine, policy, "memory").await?) {
        Some(FailureCode::MemoryExceeded) => Ok(format!("a program that took 64 MiB was stopped at 16 ({mechanism})")),
        _ => Err(RefusalCode::Unavailable.because(format!("a memory limit did not hold ({mechanism})"), BREACH)),
    }
}

/// Checks that a program cannot have too many threads.
async fn tasks(engine: &Engine, fixture: &Fixture) -> Result<String> {
    let mut policy = Policy::default();
    policy.sandbox.limits.max_tasks = Some(8);
    let outcome = fixture.run(engine, policy, "tasks").await?;
    let mechanism = match (failure(&outcome), outcome.stdout.trim()) {
        (Some(FailureCode::TasksExceeded), _) => "sampling",
        (None, "7") if calls_get_cgroups(engine) => "cgroup v2",
        (None, "7") => "RLIMIT_NPROC",
        _ => return Err(RefusalCode::Unavailable.because("a limit on tasks did not hold", BREACH)),
    };
    Ok(format!("a program that wanted 32 threads was stopped at 8 ({mechanism})"))
}

/// Even within a delegation a call gets no cgroup if it would escape a limit there, and only making one tells.
fn calls_get_cgroups(engine: &Engine) -> bool {
    let Some(parent) = &engine.cgroups else { return false };
    Cgroup::without_limits(parent).is_ok()
}

fn failure(outcome: &ExecOutcome) -> Option<FailureCode> {
    match &outcome.error {
        Some(OutcomeError::Failed(failure)) => Some(failure.code),
        _ => None,
    }
}

/// Runs the agent with no sandbox, as the control.
async fn attempt_unconfined(scene: &str) -> Option<Results> {
    let mut command = tokio::process::Command::new(host::own_program().ok()?);
    let output = command.args([AGENT_COMMAND, scene]).env(CANARY, "1").stdin(Stdio::null()).output().await.ok()?;
    serde_json::from_slice(&output.stdout).ok()
}

/// Acts as the program that the probe runs, and gives what it should print. `task` is a scene as JSON, or the name of a
/// limit to pass.
pub fn agent(task: &str) -> String {
    let Ok(scene) = serde_json::from_str::<Scene>(task) else { return attempts::exceed(task) };
    let cause = |result: std::io::Result<()>| result.err().map(|error| text::cause(&error));
    let mut results = Results::new();
    results.insert(GRANTED.into(), cause(attempts::granted(&scene)));
    for action in ACTIONS {
        results.insert(action.name.into(), cause((action.attempt)(&scene)));
    }
    serde_json::to_string(&results).unwrap_or_default()
}
