//! Turns a view into Landlock rules that need no mount to hide anything.
//!
//! Each file and tree gets a rule of its own. A rule holds for all that lies beneath it, and none can take a right away.
//! So a view that restricts a part of a grant is refused. A runtime's tree does not change during a call, so that is
//! *split* around what it hides: each of its other entries gets a rule. Libraries are the exception: the system has a
//! thousand in one directory, whose rules would take longer than all the rest of a launch. So the broker opens those.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use touba_base::{Problem, RefusalCode, Result};
use touba_policies::Rights;
use touba_resolve::{Entry, FileTree, Node, Origin, Restriction, View};

use crate::enforcement::{SplitDirectory, is_named_like_a_library};
use crate::system::{DEVICES, TTY, public_proc_files};

#[derive(Default)]
struct Rules {
    rights: BTreeMap<PathBuf, Rights>,
    split: BTreeMap<PathBuf, SplitDirectory>,
}

/// Gives the rules, and the directories that were split.
pub(super) fn rules(view: &View) -> Result<(BTreeMap<PathBuf, Rights>, BTreeMap<PathBuf, SplitDirectory>)> {
    let tree = &view.tree;
    let holes: Vec<_> = tree.iter().filter(|(_, entry)| is_a_hole(entry)).map(|(path, _)| path).collect();
    refuse_what_is_carved_out(tree, &holes)?;

    let mut rules = Rules::default();
    for (device, rights) in DEVICES {
        rules.allow(device.as_ref(), rights);
    }
    for file in public_proc_files() {
        rules.allow(file, Rights::READABLE);
    }
    rules.allow(tree.own_directory(), Rights::READABLE);
    if view.has_terminals {
        // This stands for the terminal of whoever opens it, and a handler has a session of its own.
        rules.allow(TTY.as_ref(), Rights::READ | Rights::WRITE | Rights::CONTROL);
    }
    for directory in view.executable_trees() {
        rules.allow(directory, Rights::EXECUTE);
    }
    for (path, entry) in tree.iter() {
        match entry.node {
            Node::File(_) => rules.allow(path, entry.rights),
            Node::Tree => rules.allow_around(path, entry.rights, &holes),
            _ => {}
        }
    }
    Ok((rules.rights, rules.split))
}

impl Rules {
    fn allow(&mut self, path: &Path, rights: Rights) {
        *self.rights.entry(path.to_owned()).or_default() |= rights;
    }

    fn allow_around(&mut self, path: &Path, rights: Rights, holes: &[&Path]) {
        let holes: Vec<_> = holes.iter().copied().filter(|hole| hole.starts_with(path)).collect();
        if holes.is_empty() {
            return self.allow(path, rights);
        }
        if holes.contains(&path) {
            return;
        }
        let hides_a_library = holes
            .iter()
            .any(|hole| hole.strip_prefix(path).is_ok_and(|rest| rest.iter().take(1).any(is_named_like_a_library)));
        let brokers_libraries = rights == Rights::READABLE && !hides_a_library;
        self.split.insert(path.to_owned(), SplitDirectory { brokers_libraries });
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            let is_brokered = || brokers_libraries && is_named_like_a_library(&entry.file_name());
            if entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_file() && !is_brokered()) {
                self.allow_around(&entry.path(), rights, &holes);
            }
        }
    }
}

/// Whether an entry hides what a tree above it would show.
fn is_a_hole(entry: &Entry) -> bool {
    match entry.restriction {
        Restriction::Denied => true,
        Restriction::Emptied => matches!(entry.node, Node::Absent | Node::Directory),
        _ => false,
    }
}

fn refuse_what_is_carved_out(tree: &FileTree, holes: &[&Path]) -> Result<()> {
    let is_a_grant = |entry: &Entry| entry.origin == Some(Origin::Data) || entry.rights.contains(Rights::WRITE);
    for hole in holes {
        if let Some((grant, _)) = tree.covering(hole).find(|(_, entry)| is_a_grant(entry)) {
            return Err(carved_out(hole, "hidden", grant));
        }
    }
    for (restriction, how) in [
        (Restriction::ReadOnly, "read-only"),
        (Restriction::Closed, "read-only"),
        (Restriction::Pinned, "in its place"),
    ] {
        // A restriction pins the directories above it, so the innermost is the cause.
        if let Some(path) = tree.restricted(restriction).last() {
            let grant = tree.covering(path).find(|(_, entry)| entry.rights.contains(Rights::WRITE));
            return Err(carved_out(path, how, grant.map_or(path, |(grant, _)| grant)));
        }
    }
    Ok(())
}

fn carved_out(path: &Path, how: &str, grant: &Path) -> Problem {
    let hint = if path.ends_with("touba") && path.is_file() || path.ends_with("touba-sandbox") {
        "Install Touba outside the grant, and remove this copy. For Python, use a virtual environment elsewhere. For \
         JavaScript, install the package `touba-linux-*` with `npm install --global`, and set TOUBA_COMMAND to its bin/touba."
    } else if path.ends_with("touba") {
        "Grant only what lies beside it, or move Touba's cache with XDG_CACHE_HOME and its records with XDG_STATE_HOME."
    } else {
        "Landlock cannot carve anything out of a grant. Move it out, or grant only what lies beside it."
    };
    let (path, grant) = (path.display(), grant.display());
    RefusalCode::UnsupportedPolicy.because(
        format!(
            "{path} must stay {how} inside the grant of {grant}, and the mechanism seccomp-landlock cannot do that"
        ),
        hint,
    )
}
