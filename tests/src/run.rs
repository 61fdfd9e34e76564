//! Runs a command and looks at how it ended.
#![allow(unsafe_code)]

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Pid, geteuid};
use serde_json::Value;

/// Makes a command start as `uid`, with its output captured, with the project's mark, and with default signals.
pub(crate) fn prepare(command: &mut Command, uid: u32, mark: u64) {
    if uid != geteuid().as_raw() {
        command.uid(uid).gid(uid);
    }
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // SAFETY: the closures only make system calls, and the default action of a signal runs no code.
    unsafe {
        // While this is ignored, the test could not learn how its command ended.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        command.pre_exec(move || Ok(setrlimit(Resource::RLIMIT_LOCKS, mark, mark)?));
        command.pre_exec(reset_signals);
    }
}

/// The mark that a process carries, which is its limit on file locks. `None` if it has gone.
pub(crate) fn mark_of(id: i32) -> Option<u64> {
    // Tests ask this of every process many times a second, and the system call costs far less than the file.
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it sets no limit, and writes only to `limit`.
    if unsafe { libc::prlimit64(id, libc::RLIMIT_LOCKS, std::ptr::null(), &mut limit) } == 0 {
        return Some(limit.rlim_cur);
    }
    // For another account's process the call needs CAP_SYS_RESOURCE, which root lacks in most containers.
    let limits = std::fs::read_to_string(format!("/proc/{id}/limits")).ok()?;
    let (_, values) = limits.split_once("Max file locks")?;
    values.split_whitespace().next()?.parse().ok()
}

/// Ignored and blocked signals are inherited. A script starts `make test &` with SIGINT and SIGQUIT ignored, and
/// `nohup` ignores SIGHUP.
fn reset_signals() -> std::io::Result<()> {
    for number in 1..=libc::SIGRTMAX() {
        // SAFETY: the default action runs no code. It fails, harmlessly, where it cannot be changed.
        unsafe { libc::signal(number, libc::SIG_DFL) };
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

/// A command that has been started.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")))
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    pub fn finish(self) -> Run {
        let output = self.0.wait_with_output().unwrap();
        Run {
            status: output.status.code().unwrap_or_else(|| -output.status.signal().unwrap()),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Run {
    /// Negative for a signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        Running::start(command).finish()
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, 0, "{self:#?}");
        self
    }

    /// Stdout must be one line of JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.stdout.lines().count(), 1, "{self:#?}");
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    /// The value of a call that must have succeeded.
    #[track_caller]
    pub fn value(self) -> Value {
        let mut outcome = self.succeeded().json();
        assert_eq!(outcome["ok"], true);
        outcome["value"].take()
    }

    /// The error of a handler that must have failed with this code, given without `ToolHandler`.
    #[track_caller]
    pub fn failure(&self, code: &str) -> Value {
        let mut outcome = self.json();
        assert_eq!(outcome["error"]["code"], format!("ToolHandler{code}"), "{self:#?}");
        assert!(outcome["ok"] == false && self.status != 0 && self.status != 125, "{self:#?}");
        outcome["error"].take()
    }

    /// The launch must have been refused with this code, given without `HandlerSandbox`, saying each of `words`.
    #[track_caller]
    pub fn refused(&self, code: &str, words: &[&str]) {
        let error = self.json()["error"].take();
        assert_eq!((&error["code"], self.status), (&format!("HandlerSandbox{code}").into(), 125), "{self:#?}");
        let (message, hint) = (error["message"].as_str().unwrap(), error["hint"].as_str().unwrap());
        assert!(!message.is_empty() && !hint.is_empty(), "{self:#?}");
        for word in words {
            assert!(message.contains(word) || hint.contains(word), "{word:?} is not in {self:#?}");
        }
    }
}
