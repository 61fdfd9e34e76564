//! Starts a sandbox's first process: bubblewrap or, without namespaces, the launcher itself.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use nix::sys::prctl::set_child_subreaper;
use nix::unistd::Pid;
use tokio::net::unix::pipe;
use tokio::task::spawn_blocking;
use touba_base::{Problem, RefusalCode, Result, text};
use touba_mechanisms::bubblewrap::{CommandLine, Setup, mounts};
use touba_mechanisms::{c_string, landlock};

use crate::process::Process;
use crate::{Engine, SandboxSpec, capture, remedy, sys};

/// The supervisor's own child, once it has been started.
pub(super) struct Starter {
    pub process: Process,
    /// It leads the process group of this id.
    pub id: Pid,
    pub stderr: pipe::Receiver,
}

/// Makes a sandbox's file system ready. Staging can take seconds, so that gets a thread of its own.
pub(super) async fn set_up(engine: &Engine, spec: &Arc<SandboxSpec>) -> Result<Setup> {
    if spec.enforcement.is_without_namespaces() {
        if spec.view.locked().next().is_some() {
            let spec = spec.clone();
            spawn_blocking(move || landlock::verify_pins(&spec.view)).await.map_err(Problem::exhausted)??;
        }
        return Ok(Setup::default());
    }
    let mounts = mounts(&spec.view, &spec.enforcement);
    if !Setup::will_stage(&spec.view, &mounts) {
        return Setup::new(&spec.view, &spec.enforcement, mounts, &engine.caches);
    }
    let (spec, caches) = (spec.clone(), engine.caches.clone());
    let staging = spawn_blocking(move || Setup::new(&spec.view, &spec.enforcement, mounts, &caches));
    staging.await.map_err(Problem::exhausted)?
}

impl Starter {
    /// Starts it with the launcher's end of the `control` socket, inside a `cgroup` if there is one.
    pub fn start(engine: &Engine, setup: &mut Setup, control: OwnedFd, cgroup: Option<OwnedFd>) -> Result<Self> {
        let CommandLine { arguments, inherited, guards_devices } = match &engine.bwrap {
            Some(bwrap) => setup.command_line(bwrap, &engine.launcher, control).map_err(Problem::exhausted)?,
            None => {
                // The launcher's orphans then come here, should it be killed.
                set_child_subreaper(true).map_err(Problem::exhausted)?;
                let arguments =
                    vec![c_string(&engine.launcher), c"--control".into(), c_string(control.as_raw_fd().to_string())];
                CommandLine { arguments, inherited: vec![control], guards_devices: false }
            }
        };
        let null = File::options().read(true).write(true).open("/dev/null").map_err(Problem::exhausted)?;
        let (stderr, errors) = capture::output_pipe().map_err(Problem::exhausted)?;
        let stdio = [null.as_fd(), null.as_fd(), errors.as_fd()];
        let spawn = sys::Spawn { arguments: &arguments, stdio, inherited: &inherited, cgroup, guards_devices };
        let started = spawn.start().and_then(|(id, pidfd)| Ok(Self { process: Process::new(pidfd)?, id, stderr }));
        started.map_err(|error| not_started(engine, error, guards_devices))
    }
}

/// Words the refusal. To guard the devices, the new process makes a user namespace before it runs bubblewrap.
fn not_started(engine: &Engine, error: io::Error, guards_devices: bool) -> Problem {
    match error.raw_os_error() {
        Some(libc::EPERM | libc::ENOSPC) if guards_devices => remedy::no_user_namespaces(false),
        Some(libc::EAGAIN | libc::EMFILE | libc::ENFILE | libc::ENOMEM) => Problem::exhausted(error),
        None => RefusalCode::Unavailable.because(text::cause(&error), "Run Touba where /proc/self can be written."),
        _ => {
            let (program, name) =
                engine.bwrap.as_ref().map_or((&engine.launcher, "Touba"), |bwrap| (bwrap, "bubblewrap"));
            let message = format!("cannot start {}: {}", program.display(), text::cause(&error));
            RefusalCode::Unavailable.because(message, format!("Install {name} again."))
        }
    }
}
