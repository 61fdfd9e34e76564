//! The default mechanism: bubblewrap's namespaces and mounts, with Landlock and seccomp inside them.
//!
//! Mounts decide what exists for a handler, Landlock what it may do with that, and seccomp which system calls it has.
//!
//! | Module | Decides |
//! | --- | --- |
//! | `scratch` | where the space that vanishes lies |
//! | `rules` | the Landlock rules |
//! | `mounts` | the fewest mounts that show exactly the view |
//! | `stage` | nothing: it keeps the copies by which one mount shows many files |
//! | `setup` | bubblewrap's options, and what the launcher must find mounted |

mod mounts;
mod rules;
mod scratch;
mod setup;
mod stage;

use touba_base::{RefusalCode, Result};
use touba_policies::Grant;
use touba_resolve::{Role, View};

pub use self::mounts::{Mount, mounts};
pub use self::setup::{CommandLine, Setup};
pub use self::stage::{Lease, MadeFile};
pub(crate) use self::stage::{changed, unusable};
use crate::seccomp::{Abilities, UnixSockets};
use crate::{Enforcement, SOCKETS_ABI};

/// Decides how a view is enforced under this Landlock ABI, or refuses it. `can_broker` says whether the supervisor could
/// act on a handler's behalf.
pub fn compile(view: &View, landlock_abi: u32, can_broker: fn() -> bool) -> Result<Enforcement> {
    let unix_sockets = if landlock_abi >= SOCKETS_ABI {
        UnixSockets::GuardedByLandlock
    } else if can_broker() {
        UnixSockets::Brokered
    } else {
        UnixSockets::PairsOnly
    };
    let is_redirected = view.has_proxy && can_broker();
    // Connections leave traces in their network, so each fork of a template gets its sockets from a new one.
    let is_given_sockets = view.has_proxy && view.role == Role::Template;
    if is_given_sockets && !is_redirected {
        let message = "fork mode with named hosts needs a seccomp listener, and on this host Touba cannot have one";
        return Err(RefusalCode::UnsupportedPolicy.because(message, "Leave `reuse` out."));
    }
    let sandbox = &view.policy.sandbox;
    let scratch = scratch::place(&view.tree);
    Ok(Enforcement {
        landlock_abi,
        rules: rules::rules(view, &scratch).into(),
        split_directories: Default::default(),
        abilities: Abilities {
            children: view.policy.has(Grant::Process),
            may_be_forked: view.role == Role::Template,
            reaches_its_template: view.role == Role::Template && landlock_abi < 6,
            // A run's entry makes its calls over a socket of the supervisor's.
            reads_interfaces: view.role != Role::Entry,
            // A fork could trace its template, or leave a segment for the next call.
            develops: sandbox.dev && view.role != Role::Template,
            unix_sockets,
            without_namespaces: None,
            is_redirected,
            is_given_sockets,
            brokers_setgid: !sandbox.write_paths.is_empty() && can_broker(),
            brokers_renames: !view.git_configs.is_empty() && can_broker(),
        },
        scratch,
    })
}

#[cfg(test)]
mod tests;
