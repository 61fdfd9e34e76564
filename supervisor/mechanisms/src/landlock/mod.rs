//! The mechanism `seccomp-landlock`, for a container that forbids namespaces.
//!
//! The handler shares the host's mounts, processes and network. Landlock decides what it may do with files. Whatever
//! Landlock does not govern, seccomp denies or refers to the supervisor's broker.
//!
//! | Module | Decides |
//! | --- | --- |
//! | `rules` | the Landlock rules, or that the view has something that they cannot express |
//! | `pins` | whether locked code is still what was verified |

mod pins;
mod rules;

use std::path::{Path, PathBuf};

use touba_base::Result;
use touba_policies::{Grant, Rights};
use touba_resolve::{Role, View};

pub use self::pins::verify_pins;
use crate::enforcement::ScratchPaths;
use crate::kernel::SCOPES_ABI;
use crate::seccomp::{Abilities, UnixSockets, WithoutNamespaces};
use crate::{Enforcement, SOCKETS_ABI};

/// Decides how a view is enforced under this Landlock ABI, or refuses it. Each launch then needs [`with_scratch_in`].
pub fn compile(view: &View, landlock_abi: u32) -> Result<Enforcement> {
    let (rules, split_directories) = rules::rules(view)?;
    let has_network = view.policy.has_whole_network();
    let develops = view.policy.sandbox.dev && view.role != Role::Template;
    let mut rights = Rights::READABLE | Rights::WRITE;
    rights.set(Rights::EXECUTE, view.runs_what_it_builds);
    Ok(Enforcement {
        landlock_abi,
        rules: rules.into(),
        split_directories: split_directories.into(),
        abilities: Abilities {
            children: view.policy.has(Grant::Process),
            may_be_forked: view.role == Role::Template,
            // This mechanism has cases of its own for signals.
            reaches_its_template: false,
            reads_interfaces: has_network || develops,
            develops,
            // The broker could guard Unix sockets only by making every socket, which the whole network leaves no way to.
            unix_sockets: if has_network && landlock_abi >= SOCKETS_ABI {
                UnixSockets::GuardedByLandlock
            } else {
                UnixSockets::PairsOnly
            },
            without_namespaces: Some(WithoutNamespaces {
                brokers_signals: landlock_abi < SCOPES_ABI,
                makes_sockets: !has_network,
            }),
            is_redirected: false,
            is_given_sockets: false,
            brokers_setgid: false,
            brokers_renames: false,
        },
        scratch: scratch_in(view.tree.own_directory(), rights),
    })
}

/// Gives the enforcement of one launch, whose scratch space is in a new directory of the host's.
pub fn with_scratch_in(enforcement: &Enforcement, directory: &Path) -> Enforcement {
    Enforcement { scratch: scratch_in(directory, enforcement.scratch.rights), ..enforcement.clone() }
}

/// Lists the directories that such a launch needs, each after its parent.
pub fn scratch_directories(enforcement: &Enforcement) -> [&PathBuf; 4] {
    let ScratchPaths { mount, home, temp, shared_memory, .. } = &enforcement.scratch;
    [mount, home, temp, shared_memory]
}

/// Gives the directory that stands in for `/dev/shm`.
pub fn shared_memory(enforcement: &Enforcement) -> &Path {
    &enforcement.scratch.shared_memory
}

/// The names are short, since a Unix socket's whole path may have only 107 bytes. The broker opens files in `shm` for
/// the handler, so that lies outside the rule, where the handler cannot put anything else.
fn scratch_in(directory: &Path, rights: Rights) -> ScratchPaths {
    let mount = directory.join("s");
    ScratchPaths {
        home: mount.join("home"),
        temp: mount.join("tmp"),
        shared_memory: directory.join("shm"),
        mount,
        rights,
    }
}
