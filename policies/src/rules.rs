//! Turns a view into Landlock rules.
//!
//! A rule holds for all that lies beneath it, across mounts. So one rule high up can serve many readable files,
//! as long as no write-only grant lies beneath it too.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use touba_base::paths::overlap;
use touba_protocol::Rights;

use crate::path_map::is_within;
use crate::scratch::{DEVICES, Scratch};
use crate::view::{Node, Origin, READ, View};

/// Facts about the machine that runtimes size themselves by. A handler also reads its own directory in `/proc`.
const PROC_FILES: [&str; 5] = ["/proc/cpuinfo", "/proc/loadavg", "/proc/meminfo", "/proc/stat", "/proc/uptime"];

/// Children need their own directories, which only a rule on all of `/proc` can give. These are then covered:
/// they hold the kernel's command line, the names of the caller's keys and, for root, the layout of memory.
const PRIVATE_PROC_FILES: [&str; 3] = ["/proc/cmdline", "/proc/bootconfig", "/proc/keys"];
const ROOTS_PROC_FILES: [&str; 7] = [
    "/proc/kpagecgroup",
    "/proc/kpagecount",
    "/proc/kpageflags",
    "/proc/pagetypeinfo",
    "/proc/slabinfo",
    "/proc/timer_list",
    "/proc/vmallocinfo",
];

pub(crate) fn private_proc_files() -> impl Iterator<Item = &'static Path> {
    let roots = ROOTS_PROC_FILES.iter().filter(|_| nix::unistd::geteuid().is_root());
    PRIVATE_PROC_FILES.iter().chain(roots).map(Path::new).filter(|path| path.exists())
}

pub(crate) struct Needs<'a> {
    pub children: bool,
    /// What the call builds may be run.
    pub builds: bool,
    /// Directories that must be listable, even above a write-only grant.
    pub listed: &'a [PathBuf],
    /// A tree whose programs may be run, although the call need not have built them.
    pub runnable: Option<&'a Path>,
}

pub(crate) fn rules(view: &View, scratch: &Scratch, needs: &Needs) -> BTreeMap<PathBuf, Rights> {
    let mut rules = BTreeMap::new();
    let mut allow = |path: &Path, rights: Rights| {
        let all: &mut Rights = rules.entry(path.to_owned()).or_default();
        *all = *all | rights;
    };
    let built = if needs.builds { Rights::EXECUTE } else { Rights::NONE };
    allow(&scratch.mount, READ | Rights::WRITE | built);
    DEVICES.iter().for_each(|(path, rights)| allow(Path::new(path), *rights));
    match needs.children {
        true => allow(Path::new("/proc"), READ),
        false => PROC_FILES.iter().map(Path::new).filter(|path| path.exists()).for_each(|path| allow(path, READ)),
    }
    needs.runnable.into_iter().for_each(|tree| allow(tree, Rights::EXECUTE));
    needs.listed.iter().for_each(|directory| allow(directory, Rights::LIST));

    let write_only: Vec<_> = view.write_only().collect();
    let hides_names = |path: &Path| {
        let mut trees = write_only.iter().filter(|(_, entry)| matches!(entry.node, Node::Tree));
        trees.any(|(tree, _)| overlap(tree, path))
    };
    if !hides_names(Path::new("/")) {
        allow(Path::new("/"), Rights::LIST);
    }
    let may_be_read = |directory: &&Path| {
        let holds_more = ["/", "/dev"].map(Path::new).contains(directory);
        !holds_more && !write_only.iter().any(|(path, _)| overlap(path, directory))
    };

    // The latest directory that was given `READ`.
    let mut readable: Option<&Path> = None;
    for (path, entry) in view.entries.iter() {
        let is_shared = entry.rights.contains(READ) && entry.origin != Some(Origin::Data);
        if is_shared && readable.is_none_or(|readable| !is_within(path, readable)) {
            readable = path.ancestors().skip(1).filter(may_be_read).last();
            allow(readable.unwrap_or(path), READ);
        }
        match entry.node {
            Node::Directory if !hides_names(path) => allow(path, Rights::LIST),
            Node::Directory | Node::Link(_) | Node::Absent => {}
            _ if is_shared && entry.rights == READ => {}
            Node::Tree if entry.rights.contains(READ | Rights::WRITE) => allow(path, entry.rights | built),
            _ => allow(path, entry.rights),
        }
    }
    rules
}
