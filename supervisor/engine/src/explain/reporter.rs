//! Passes each denial of a call on once, without its secrets.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use touba_base::Redactor;
use touba_base::redact::MARK;
use touba_egress::Denial;
use touba_policies::{Destination, Host};
use touba_resolve::View;

use super::policy_entry::PolicyEntry;

/// How many denials of one call are reported, and how many routine ones. Any further ones are dropped.
const MAX_DENIALS: usize = 1000;

/// Something that a handler attempted and was denied. It holds paths and names that the handler chose.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeniedAttempt {
    /// What was attempted, such as `read /etc/fstab`.
    pub attempt: String,
    /// The least that would allow it, or why nothing would.
    pub remedy: Result<PolicyEntry, String>,
    /// Whether programs attempt this as a matter of course, and nearly always do well without.
    pub is_routine: bool,
}

impl DeniedAttempt {
    pub(super) fn new(attempt: impl Into<String>, remedy: Result<PolicyEntry, String>) -> Self {
        Self { attempt: attempt.into(), remedy, is_routine: false }
    }

    pub(super) fn routine(self) -> Self {
        Self { is_routine: true, ..self }
    }
}

/// Hears of each denial of a call once. It is called on another thread, before the attempt fails.
pub type Observer = Arc<dyn Fn(&DeniedAttempt) + Send + Sync>;

/// The way from one call's explainer and proxy to the observer.
#[derive(Clone)]
pub(crate) struct Reporter {
    observer: Observer,
    redactor: Redactor,
    /// The denials that have been reported, with the routine ones second.
    seen: Arc<[Mutex<HashSet<DeniedAttempt>>; 2]>,
}

impl Reporter {
    pub fn new(observer: Observer, view: &View) -> Self {
        let redactor = view.secrets.redactor_of_those_set(&view.policy.secrets);
        Self { observer, redactor, seen: Arc::default() }
    }

    /// Gives the function that the call's proxy tells of its own denials.
    pub fn for_the_proxy(&self) -> touba_egress::Listener {
        let reporter = self.clone();
        Arc::new(move |destination, denial| {
            let remedy = match (destination, denial) {
                // The explainer knows whether the host has such a server.
                (_, Denial::NobodyInside) => return,
                (Some(destination), Denial::Unlisted) => Ok(PolicyEntry::Host(destination.clone())),
                (Some(asked), Denial::Private(address)) => {
                    Ok(PolicyEntry::Host(Destination { host: Host::Address(*address), port: asked.port }))
                }
                _ => Err(denial.to_string()),
            };
            let attempt = destination.map_or("use the proxy".into(), |destination| format!("reach {destination}"));
            reporter.report(DeniedAttempt::new(attempt, remedy));
        })
    }

    /// Tells the observer of a denial, unless it has heard of the same.
    pub(super) fn report(&self, denied: DeniedAttempt) {
        let denied = self.redacted(denied);
        let mut seen = self.seen[usize::from(denied.is_routine)].lock().unwrap_or_else(PoisonError::into_inner);
        let is_new = seen.len() < MAX_DENIALS && seen.insert(denied.clone());
        drop(seen);
        if is_new {
            (self.observer)(&denied);
        }
    }

    /// A path or a host's name that the handler chose may hold a secret. No flag is then offered, since it would too.
    fn redacted(&self, denied: DeniedAttempt) -> DeniedAttempt {
        let remedy = match &denied.remedy {
            Ok(need) => {
                let (_flag, value) = need.flag(Path::new(""));
                value.unwrap_or_default()
            }
            Err(reason) => reason.clone(),
        };
        if !self.holds_a_secret(&denied.attempt) && !self.holds_a_secret(&remedy) {
            return denied;
        }
        let mut attempt = self.redactor.text(&denied.attempt);
        if self.holds_a_secret(&attempt) {
            // What is left is in a host's name, which has been put in lower case.
            attempt = format!("reach {MARK}");
        }
        DeniedAttempt { attempt, remedy: Err("the name holds a secret's value".into()), ..denied }
    }

    fn holds_a_secret(&self, text: &str) -> bool {
        self.redactor.finds(text.as_bytes()) || self.redactor.finds_in_lower_case(text)
    }
}
