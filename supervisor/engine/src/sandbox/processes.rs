//! The launcher of one sandbox and the process that started it, with all that must last as long as they do.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{Signal, killpg};
use tokio::io::AsyncReadExt;
use touba_mechanisms::bubblewrap::Lease;
use touba_protocol::channel::{self, ReceiveError};
use touba_protocol::{Descriptors, Ending, LauncherReport, ProcessStatus, Summary};

use super::starter::Starter;
use super::strays;
use crate::async_channel::AsyncChannel;
use crate::cgroup::Cgroup;
use crate::network::{Loopback, Network};
use crate::own_directory::Scratch;
use crate::process::Process;
use crate::timer::within;

/// How far past its deadline, or past a cancellation, the launcher may be before the supervisor kills it.
pub(super) const LAUNCHER_SLACK: Duration = Duration::from_millis(1250);
/// How much is read of what bubblewrap says when it fails.
const MAX_COMPLAINT_BYTES: u64 = 4096;

/// The processes of one sandbox. Dropping this closes the control socket, on which the launcher ends everything.
pub(super) struct ProcessTree {
    pub control: AsyncChannel,
    /// This is bubblewrap, or else the launcher itself.
    pub starter: Starter,
    /// This is known once the launcher has announced itself. It is gone once the whole pid namespace is empty.
    pub launcher: Option<Process>,
    /// The sandbox's mount namespace, which takes half a millisecond to let go of.
    pub mount_namespace: Option<OwnedFd>,
    pub cgroup: Option<Cgroup>,
    pub network: Option<Arc<Network>>,
    /// A sandbox has this exactly if it has no namespaces.
    pub scratch: Option<Scratch>,
    pub loopback: Option<Arc<Loopback>>,
    /// These keep the staged trees from being evicted.
    pub _leases: Vec<Lease>,
}

/// How a sandbox's processes come to their end.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Teardown {
    /// The launcher has made its last report, and exits by itself.
    Await,
    Kill,
}

impl ProcessTree {
    /// Waits for the launcher's first report, which is the only one that may have descriptors.
    pub async fn first_report(&self) -> Result<(LauncherReport, Descriptors), ReceiveError> {
        // If bubblewrap is killed before it has released its child, that child keeps the socket open for ever.
        tokio::select! {
            report = self.control.receive(|socket| channel::receive(socket)) => report,
            () = self.starter.process.until_ended() => channel::receive(self.control.socket()),
        }
    }

    /// Waits for any later report.
    pub async fn next_report(&self) -> Result<LauncherReport, ReceiveError> {
        self.control.receive(|socket| channel::receive_plain(socket)).await
    }

    /// Whether the launcher is still there, and has said nothing since its last report was read.
    pub fn is_silent(&self) -> bool {
        channel::receive_plain::<LauncherReport>(self.control.socket()) == Err(ReceiveError::System(Errno::EAGAIN))
    }

    /// Gives what bubblewrap wrote before it gave up.
    pub async fn complaint(&mut self) -> String {
        let mut bytes = Vec::new();
        let mut stderr = (&mut self.starter.stderr).take(MAX_COMPLAINT_BYTES);
        within(LAUNCHER_SLACK, stderr.read_to_end(&mut bytes)).await;
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Ends bubblewrap, and makes the launcher the supervisor's own child. All that is left for bubblewrap to do is to
    /// reap the launcher and exit, which would delay an answer.
    pub async fn adopt_launcher(&self) {
        if self.launcher.is_some() && self.scratch.is_none() && set_child_subreaper(true).is_ok() {
            self.starter.process.kill();
            self.starter.process.until_gone().await;
        }
    }

    /// Returns if the scratch space comes to hold too much, where it has no size of its own.
    pub async fn until_scratch_is_full(&self) {
        match &self.scratch {
            Some(scratch) => scratch.until_too_large(self.starter.id).await,
            None => std::future::pending().await,
        }
    }

    /// Kills the launcher, and with it every process of its namespace. Without one, [`Self::tear_down`] ends those.
    pub fn kill(&self) {
        if let Some(launcher) = &self.launcher {
            launcher.kill();
        } else {
            // The group holds the launcher too. bubblewrap has not been reaped, so the id is its own.
            let _ = killpg(self.starter.id, Signal::SIGKILL);
        }
    }

    /// Returns once no process is left, and the proxy has stopped.
    pub async fn tear_down(&mut self, teardown: Teardown) {
        if teardown == Teardown::Kill {
            self.kill();
        }
        if let Some(launcher) = &self.launcher {
            launcher.until_gone().await;
        } else {
            // bubblewrap's child has the other end of the socket.
            within(LAUNCHER_SLACK, self.until_socket_closes()).await;
        }
        // bubblewrap exits by itself once it has reaped the launcher, unless somebody has stopped it.
        if within(LAUNCHER_SLACK, self.starter.process.until_gone()).await.is_none() {
            self.starter.process.kill();
            self.starter.process.until_gone().await;
        }
        if let Some(scratch) = &self.scratch {
            if teardown == Teardown::Kill {
                let _ = tokio::task::spawn_blocking(strays::end_all).await;
            }
            scratch.remove().await;
        }
        self.stop_network().await;
    }

    pub async fn stop_network(&self) {
        if let Some(network) = &self.network {
            network.stop().await;
        }
    }

    async fn until_socket_closes(&self) {
        while self.control.receive(|socket| channel::receive::<LauncherReport>(socket)).await.is_ok() {}
    }

    /// Gives the summary of a call that the kernel ended at its cgroup's memory limit. Unless it has a template, the
    /// kernel kills the whole cgroup, so the launcher cannot report that.
    pub fn summary_if_out_of_memory(&self) -> Option<Summary> {
        let usage = self.cgroup.as_ref()?.usage_if_killed()?;
        Some(Summary { cpu_ms: usage.cpu_ms, peak_memory_bytes: usage.peak_memory_bytes, ..killed(Ending::Memory) })
    }
}

/// Makes the summary of a call whose launcher was killed before it could send one.
pub(super) fn killed(ending: Ending) -> Summary {
    Summary { ending, status: ProcessStatus::Signalled(libc::SIGKILL), fault: None, cpu_ms: 0, peak_memory_bytes: 0 }
}
