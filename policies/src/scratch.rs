//! The sandbox's own places: devices, `/proc` and the scratch space that vanishes.

use std::path::{Path, PathBuf};

use touba_protocol::Rights;

use crate::path_map::is_within;
use crate::paths::Link;
use crate::view::{Guard, Node, Origin, READ, View};

/// Holds the runners, and the scratch space when `/tmp` cannot.
pub(crate) const OWN_DIRECTORY: &str = "/.touba";

pub(crate) const DEVICES: [(&str, Rights); 5] = [
    ("/dev/null", Rights::READ.with(Rights::WRITE)),
    ("/dev/full", Rights::READ.with(Rights::WRITE)),
    ("/dev/zero", Rights::READ),
    // Writing to these would stir the host's entropy pool.
    ("/dev/random", Rights::READ),
    ("/dev/urandom", Rights::READ),
];

const DEVICE_LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

/// Whether no host file may be shown at this path.
pub(crate) fn is_reserved(path: &Path) -> bool {
    let is_in = |directory: &str| is_within(path, directory.as_ref());
    is_in("/dev") && !is_in("/dev/shm") || is_in("/proc") || is_in(OWN_DIRECTORY)
}

/// One tmpfs, so that one size bounds `HOME`, `TMPDIR` and `/dev/shm` together.
#[derive(Clone, Debug)]
pub(crate) struct Scratch {
    pub mount: PathBuf,
    pub home: PathBuf,
    pub temp: PathBuf,
    pub shared_memory: PathBuf,
}

impl Scratch {
    /// Chooses the place, once the view holds everything else.
    ///
    /// Many programs assume a writable `/tmp`, so it goes there if it can. But a Landlock rule flows down through
    /// mounts: it would open a write-only grant beneath `/tmp` to reading, and a FIFO in a read-only one to writing.
    pub fn place(view: &mut View) -> Self {
        let tmp = Path::new("/tmp");
        let would_widen = view.beneath(tmp).any(|(path, entry)| {
            let is_hosts_own = matches!(entry.node, Node::Tree) || entry.origin == Some(Origin::Data);
            let rights = || view.rights_at(path);
            match entry.node {
                Node::File(stamp) if stamp.mode & libc::S_IFMT != libc::S_IFIFO => {
                    is_hosts_own && rights() == Rights::WRITE
                }
                _ => is_hosts_own && !rights().contains(READ | Rights::WRITE),
            }
        });
        let is_free = !would_widen && view.rights_at(tmp) == Rights::NONE;
        let (mount, inner) = match is_free {
            true => (tmp.to_owned(), tmp.join(".touba")),
            false => (Path::new(OWN_DIRECTORY).join("scratch"), Path::new(OWN_DIRECTORY).join("scratch")),
        };
        if is_free {
            fence_off_projects(view, tmp);
        }
        let scratch =
            Self { mount, home: inner.join("home"), temp: inner.join("tmp"), shared_memory: inner.join("shm") };

        for (path, target) in DEVICE_LINKS {
            view.link(Link { path: path.into(), target: target.into() });
        }
        let shm = Path::new("/dev/shm");
        if view.beneath(shm).next().is_none() {
            view.link(Link { path: shm.into(), target: scratch.shared_memory.clone() });
        }
        scratch
    }
}

/// Gives each project beneath `/tmp` a read-only file system, so that it is no more writable than anywhere else.
fn fence_off_projects(view: &mut View, tmp: &Path) {
    view.entries.remove(tmp);
    let mut projects: Vec<PathBuf> = Vec::new();
    for (path, _) in view.beneath(tmp) {
        if projects.last().is_none_or(|last| !is_within(path, last)) {
            projects.push(path.iter().take(3).collect());
        }
    }
    for project in projects {
        if view.entries.get(&project).is_none_or(|entry| matches!(entry.node, Node::Directory)) {
            view.guard(&project, Guard::Emptied);
        }
    }
}
