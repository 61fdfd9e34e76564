//! Turns a view into Landlock rules.
//!
//! A rule holds for all that lies beneath it, across mounts. The mounts hide whatever the view does not have, so one
//! rule high up can serve many readable files, as long as no write-only grant lies beneath it too.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use touba_base::path_map::is_within;
use touba_base::paths::overlap;
use touba_policies::{Grant, Rights};
use touba_resolve::{FileTree, Node, Origin, View};

use crate::enforcement::ScratchPaths;
use crate::system::{DEVICES, TERMINALS, public_proc_files};

#[derive(Default)]
struct Rules(BTreeMap<PathBuf, Rights>);

impl Rules {
    fn allow(&mut self, path: impl AsRef<Path>, rights: Rights) {
        *self.0.entry(path.as_ref().to_owned()).or_default() |= rights;
    }
}

pub(super) fn rules(view: &View, scratch: &ScratchPaths) -> BTreeMap<PathBuf, Rights> {
    let mut rules = Rules::default();
    rules.allow(&scratch.mount, Rights::READABLE | Rights::WRITE);
    if view.runs_what_it_builds {
        rules.allow(&scratch.mount, Rights::EXECUTE);
    }
    for (device, rights) in DEVICES {
        rules.allow(device, rights);
    }
    if view.has_terminals {
        for name in ["pts", "tty"] {
            rules.allow(Path::new(TERMINALS).join(name), Rights::READABLE | Rights::WRITE | Rights::CONTROL);
        }
    }
    if view.policy.has(Grant::Process) {
        rules.allow("/proc", Rights::READABLE);
    } else {
        for file in public_proc_files() {
            rules.allow(file, Rights::READABLE);
        }
    }
    for tree in view.executable_trees() {
        rules.allow(tree, Rights::EXECUTE);
    }
    for directory in &view.listed_directories {
        rules.allow(directory, Rights::LIST);
    }
    allow_entries(&mut rules, &view.tree);
    rules.0
}

fn allow_entries(rules: &mut Rules, tree: &FileTree) {
    let write_only: Vec<_> = tree.write_only().collect();
    let may_be_listed = |directory: &Path| {
        !write_only.iter().any(|(grant, entry)| matches!(entry.node, Node::Tree) && overlap(grant, directory))
    };
    let may_be_read = |directory: &&Path| {
        // These two hold more than the view has: `/proc`, and the devices.
        let holds_more = ["/", "/dev"].map(Path::new).contains(directory);
        !holds_more && !write_only.iter().any(|(grant, _)| overlap(grant, directory))
    };
    if may_be_listed(Path::new("/")) {
        rules.allow("/", Rights::LIST);
    }

    // The directory whose rule served the entries before this one.
    let mut readable: Option<&Path> = None;
    for (path, entry) in tree.iter() {
        let shares_a_rule = entry.rights.contains(Rights::READABLE) && entry.origin != Some(Origin::Data);
        if shares_a_rule && readable.is_none_or(|readable| !is_within(path, readable)) {
            readable = path.ancestors().skip(1).filter(may_be_read).last();
            rules.allow(readable.unwrap_or(path), Rights::READABLE);
        }
        match entry.node {
            Node::Directory if may_be_listed(path) => rules.allow(path, Rights::LIST),
            Node::Directory | Node::Link(_) | Node::Absent => {}
            _ if shares_a_rule && entry.rights == Rights::READABLE => {}
            _ => rules.allow(path, entry.rights),
        }
    }
}
