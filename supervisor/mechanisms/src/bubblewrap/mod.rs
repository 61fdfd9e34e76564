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
mod system;

use touba_base::{RefusalCode, Result};
use touba_policies::{Grant, Policy};
use touba_resolve::{Role, View};

pub use self::mounts::{Mount, mounts};
pub use self::setup::{CommandLine, Setup};
pub use self::stage::Lease;
use crate::Enforcement;
use crate::seccomp::{Abilities, UnixSockets};

/// From this Landlock ABI on, a process can be kept from signalling those outside its own domain.
const SCOPES_ABI: u32 = 6;
/// From this one on, Landlock can allow one Unix socket and deny the others.
pub const SOCKETS_ABI: u32 = 9;

/// Refuses a policy that this kernel could not enforce, whatever its paths are. This needs no view, so the user hears
/// of it before any flaw that is not worth mending.
pub fn check(policy: &Policy, landlock_abi: u32) -> Result<()> {
    if !policy.sandbox.local_sockets.is_empty() && landlock_abi < SOCKETS_ABI {
        return Err(RefusalCode::UnsupportedPolicy.because(
            format!("`sandbox.local_sockets` needs Landlock ABI {SOCKETS_ABI}, and this host has {landlock_abi}"),
            "Use Linux 7.1 or later. An older kernel cannot allow one socket and deny the others.",
        ));
    }
    Ok(())
}

/// Decides how a view is enforced under this Landlock ABI, or refuses it. `can_broker` says whether the supervisor could
/// act on a handler's behalf.
pub fn compile(view: &View, landlock_abi: u32, can_broker: fn() -> bool) -> Result<Enforcement> {
    check(&view.policy, landlock_abi)?;
    if view.role == Role::Template && landlock_abi < SCOPES_ABI {
        return Err(RefusalCode::UnsupportedPolicy.because(
            format!("fork mode needs Landlock ABI {SCOPES_ABI} (Linux 6.12), and this host has {landlock_abi}"),
            "Leave `reuse` out. Each call then gets a sandbox of its own.",
        ));
    }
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
        rules: rules::rules(view, &scratch),
        abilities: Abilities {
            children: view.policy.has(Grant::Process),
            may_be_forked: view.role == Role::Template,
            // A run's entry makes its calls over a socket of the supervisor's.
            reads_interfaces: view.role != Role::Entry,
            // A fork could trace its template, or leave a segment for the next call.
            develops: sandbox.dev && view.role != Role::Template,
            unix_sockets,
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
