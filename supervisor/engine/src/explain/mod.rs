//! Says what a handler attempted and was denied, and what would allow it.
//!
//! The broker shows the [`Explainer`] each such system call before it is made. Mounts and Landlock then decide as they
//! always do, so nothing here can open a file to a handler, however the path changes meanwhile. A call that the filter
//! denies is given the filter's own answer, which depends on registers alone.
//!
//! [`attempt`] reads what a call attempts, [`files`] and [`others`] judge that, and the [`Reporter`] passes it on. A
//! [`Digest`] then chooses what a reader hears.

mod attempt;
mod digest;
mod discreet;
mod files;
mod harmless;
mod inside;
mod log;
mod others;
mod policy_entry;
mod programs;
mod reporter;
mod whole;

use std::sync::Arc;

use touba_mechanisms::Enforcement;
use touba_mechanisms::seccomp::{self, Referrals};
use touba_protocol::Instruction;
use touba_resolve::View;

use self::attempt::Attempt;
pub(crate) use self::attempt::observed_calls;
pub use self::digest::Digest;
use self::files::FileJudge;
pub use self::log::DenialLog;
pub use self::policy_entry::PolicyEntry;
pub(crate) use self::reporter::Reporter;
pub use self::reporter::{DeniedAttempt, Observer};
use crate::network::Loopback;
use crate::task::Task;

/// Explains the system calls of one sandbox.
pub(crate) struct Explainer {
    reporter: Reporter,
    /// The filter that the sandbox would have if nobody were listening.
    plain_filter: Vec<Instruction>,
    filter_under_dev: Vec<Instruction>,
    judge: FileJudge,
    /// What stands in for the call's own loopback, if it has no network namespace.
    loopback: Option<Arc<Loopback>>,
}

impl Explainer {
    /// It keeps no part of the spec's guard, since it may outlast the call and must not keep placeholders in place.
    pub fn new(
        reporter: Reporter,
        view: &Arc<View>,
        enforcement: &Enforcement,
        loopback: Option<Arc<Loopback>>,
    ) -> Self {
        let plain_filter = enforcement.filter(&Referrals::default());
        Self {
            reporter,
            plain_filter,
            filter_under_dev: enforcement.filter_under_dev(),
            judge: FileJudge::new(view.clone(), enforcement.clone()),
            loopback,
        }
    }

    /// Gives the errno with which the plain filter would fail a call, or `None` if it would allow it.
    pub fn errno_of(&self, call: &libc::seccomp_data) -> Option<i32> {
        seccomp::errno_of(&self.plain_filter, call.arch, call.nr as u32, call.args)
    }

    /// Whether the plain filter would refer a call to the broker too.
    pub fn is_brokered(&self, call: &libc::seccomp_data) -> bool {
        seccomp::is_referred(&self.plain_filter, call.arch, call.nr as u32, call.args)
    }

    /// Finds what is denied of a call that [`Self::errno_of`] gave `errno` for. This reads the caller's memory, and so
    /// must have no part in the answer to the call.
    pub fn denials(&mut self, notice: &libc::seccomp_notif, errno: Option<i32>) -> Vec<DeniedAttempt> {
        let task = Task(notice.pid as i32);
        let (call, arguments) = (i64::from(notice.data.nr), notice.data.args);
        if let Some(errno) = errno {
            if seccomp::errno_of(&self.filter_under_dev, notice.data.arch, call as u32, arguments).is_none() {
                return vec![others::call_of_dev(call)];
            }
            return Vec::from_iter(others::refused_call(
                self.judge.enforcement.landlock_abi,
                task,
                call,
                arguments,
                errno,
            ));
        }
        let mut denials = Vec::new();
        for attempt in attempt::of_call(task, call, arguments) {
            let denial = match attempt {
                Attempt::Path(attempt) => self.judge.judge(task, &attempt),
                Attempt::Address(address) => {
                    let is_served_inside = || match &self.loopback {
                        Some(loopback) => loopback.real_address(address).is_some(),
                        None => others::is_served(task, address.port()),
                    };
                    others::connection(
                        &self.judge.view,
                        self.judge.enforcement.is_redirected(),
                        address,
                        is_served_inside,
                    )
                }
            };
            denials.extend(denial);
        }
        denials
    }

    /// Passes denials on to the observer.
    pub fn report(&self, denials: Vec<DeniedAttempt>) {
        for denied in denials {
            self.reporter.report(denied);
        }
    }
}
