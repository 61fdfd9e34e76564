//! A process that is known by its pidfd, and so cannot be mistaken for another.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use tokio::io::unix::AsyncFd;

use crate::sys;

/// If it is a child, it is reaped when it has ended, even after this has been dropped.
pub(crate) struct Process(Option<AsyncFd<OwnedFd>>);

impl Process {
    pub fn new(pidfd: OwnedFd) -> io::Result<Self> {
        sys::watch_readable(pidfd).map(Some).map(Self)
    }

    pub fn kill(&self) {
        self.0.iter().for_each(|pidfd| sys::kill(pidfd.as_fd()));
    }

    /// It is not reaped, so its id stays its own.
    pub async fn until_ended(&self) {
        if let Some(pidfd) = &self.0 {
            let _ = pidfd.readable().await;
        }
    }

    pub async fn until_gone(&self) {
        self.until_ended().await;
        self.0.iter().for_each(|pidfd| _ = reap(pidfd));
    }
}

/// False while it is a child that runs.
fn reap(pidfd: &impl AsFd) -> bool {
    waitid(Id::PIDFd(pidfd.as_fd()), WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG) != Ok(WaitStatus::StillAlive)
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(pidfd) = self.0.take().filter(|pidfd| !reap(pidfd))
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move { pidfd.readable().await.map(|_| reap(&pidfd)).is_ok() });
        }
    }
}
