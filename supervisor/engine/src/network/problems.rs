//! What an outcome says of the network. The comments on its types become descriptions in the schemas in `contracts`.

use std::sync::{Mutex, MutexGuard, PoisonError};

use schemars::JsonSchema;
use serde::Serialize;
use touba_base::Redactor;
use touba_base::redact::MARK;
use touba_base::text::shorten;
use touba_egress::Denial;
use touba_policies::Destination;
use touba_resolve::View;

/// The last so many are kept, since a program stops at its cause.
const MAX_PROBLEMS: usize = 20;

/// A host that was not reached, or a request that cannot have worked.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct NetworkProblem {
    /// The host that the handler asked for, with the port if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String", default)]
    pub host: Option<String>,
    pub code: NetworkProblemCode,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NetworkProblemCode {
    /// The policy does not list it, and no operator has allowed it.
    Unlisted,
    /// Its name leads only to addresses that are not public.
    Private,
    /// The connection named another host than it was opened for, or none.
    WrongName,
    /// The client did not accept the certificate with which Touba answers for a secret's host.
    Certificate,
    /// A secret's placeholder was sent as it is.
    Unfilled,
    /// It is allowed, and something else went wrong.
    Failed,
}

pub(super) struct ProblemLog {
    pub redactor: Redactor,
    /// A name can carry data. Without this, only what tells of a secret that did not work is kept, and no name.
    may_name_hosts: bool,
    /// Each has the port of the call's own loopback, if it is about one.
    problems: Mutex<Vec<(NetworkProblem, Option<u16>)>>,
}

impl ProblemLog {
    pub fn new(view: &View, may_name_hosts: bool) -> Self {
        let redactor = view.secrets.redactor_of_those_set(&view.policy.secrets);
        Self { redactor, may_name_hosts, problems: Mutex::default() }
    }

    pub fn add(&self, destination: Option<&Destination>, denial: &Denial) {
        use NetworkProblemCode::*;

        let code = match denial {
            Denial::Unlisted | Denial::UnlistedName | Denial::NobodyInside => Unlisted,
            Denial::Declined | Denial::Unanswered | Denial::TooManyQuestions => Unlisted,
            Denial::Private(_) => Private,
            Denial::OtherName | Denial::Malformed => WrongName,
            Denial::Distrusted => Certificate,
            Denial::Unfilled(_) => Unfilled,
            Denial::Failed(_) => Failed,
        };
        if !self.may_name_hosts && ![Certificate, Unfilled].contains(&code) {
            return;
        }
        let name = |destination: &Destination| match destination.port {
            0 => destination.host.to_string(),
            _ => destination.to_string(),
        };
        let host = destination.filter(|_| self.may_name_hosts).map(name);
        let host = host.map(|host| if self.redactor.finds_in_lower_case(&host) { MARK.into() } else { host });
        let mut reason = denial.to_string();
        if code == Failed {
            reason = shorten(&self.redactor.text(&reason));
        }
        let problem = NetworkProblem { host, code, reason };

        let mut problems = self.problems();
        problems.retain(|(earlier, _)| *earlier != problem);
        if problems.len() == MAX_PROBLEMS {
            problems.remove(0);
        }
        problems.push((problem, destination.filter(|_| *denial == Denial::NobodyInside).map(|it| it.port)));
        // Without names, their order would be all that a handler could say something with.
        if !self.may_name_hosts {
            problems.sort_by(|(one, _), (other, _)| one.reason.cmp(&other.reason));
        }
    }

    /// Drops the attempts to reach a server of the call's own that had not started yet.
    pub fn forget_ports(&self, is_its_own: impl Fn(u16) -> bool) {
        self.problems().retain(|(_, port)| !port.is_some_and(&is_its_own));
    }

    pub fn take(&self) -> Vec<NetworkProblem> {
        self.problems().drain(..).map(|(problem, _)| problem).collect()
    }

    fn problems(&self) -> MutexGuard<'_, Vec<(NetworkProblem, Option<u16>)>> {
        self.problems.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
