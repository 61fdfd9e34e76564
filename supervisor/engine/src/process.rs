//! A process that is known by its pidfd, and so cannot be mistaken for another.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::sys::stat::Mode;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use tokio::io::unix::AsyncFd;

use crate::sys;

/// A process. If it is a child, it is reaped when it has ended, even after this has been dropped.
pub(crate) struct Process {
    /// Only `drop` takes this.
    pidfd: Option<AsyncFd<OwnedFd>>,
}

impl Process {
    pub fn new(pidfd: OwnedFd) -> io::Result<Self> {
        Ok(Self { pidfd: Some(sys::watch_readable(pidfd)?) })
    }

    /// Gives a hold on the process that can be used on any thread.
    pub fn handle(&self) -> io::Result<OwnedFd> {
        self.pidfd.as_ref().ok_or(io::ErrorKind::NotFound)?.get_ref().try_clone()
    }

    /// Sends SIGKILL, which does nothing if the process has gone.
    pub fn kill(&self) {
        if let Some(pidfd) = &self.pidfd {
            sys::kill(pidfd.as_fd());
        }
    }

    /// Returns once the process has ended. It is not reaped, so its id stays its own.
    pub async fn until_ended(&self) {
        if let Some(pidfd) = &self.pidfd {
            let _ = pidfd.readable().await;
        }
    }

    /// Returns once the process has ended and, if it is a child, has been reaped.
    pub async fn until_gone(&self) {
        self.until_ended().await;
        if let Some(pidfd) = &self.pidfd {
            let _ = reap_if_ended(pidfd);
        }
    }
}

/// Fails for a process that is not a child, or has been reaped.
fn reap_if_ended(pidfd: &impl AsFd) -> nix::Result<WaitStatus> {
    waitid(Id::PIDFd(pidfd.as_fd()), WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG)
}

impl Drop for Process {
    fn drop(&mut self) {
        let Some(pidfd) = self.pidfd.take() else { return };
        let is_running_child = reap_if_ended(&pidfd) == Ok(WaitStatus::StillAlive);
        if is_running_child && let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                if pidfd.readable().await.is_ok() {
                    let _ = reap_if_ended(&pidfd);
                }
            });
        }
    }
}

/// Opens a file of `/proc/PID`, for the process with this pidfd.
pub(crate) fn open_file_of(pidfd: &OwnedFd, name: &str, flags: OFlag) -> io::Result<OwnedFd> {
    let id = || {
        let about = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd()))?;
        let id = about.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse::<u32>().ok());
        id.ok_or(io::Error::from(Errno::ESRCH))
    };
    let file = open(format!("/proc/{}/{name}", id()?).as_str(), flags | OFlag::O_CLOEXEC, Mode::empty())?;
    // While the process is still there, its id cannot have been another's.
    id()?;
    Ok(file)
}

/// Opens a directory as the process with this pidfd sees it. No link is followed.
pub(crate) fn open_directory_of(pidfd: &OwnedFd, path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
    let root = open_file_of(pidfd, "root", flags)?;
    let how = OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_SYMLINKS);
    Ok(openat2(root, path, how)?)
}
