//! Decides what is not copied: what is denied or too large, what the user lists, and directories that tools rebuild.

use std::collections::HashSet;
use std::fs::Metadata;
use std::path::Path;

use ignore::Match;
use ignore::gitignore::Gitignore;
use touba_base::paths::parent;
use touba_resolve::CurrentDenials;

use super::node::{Node, Omission};
use super::scope::{Place, Scope};
use super::tracked::{Tracked, Tracking};
use super::tree::Tree;

/// Directories of these names are rebuilt, wherever they lie.
#[rustfmt::skip]
const REBUILT: [&str; 15] = [
    "node_modules", ".venv", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".tox", ".nox", ".cache",
    ".gradle", ".next", ".nuxt", ".svelte-kit", ".turbo", ".parcel-cache",
];
/// These names are also used for sources. They count at the top of a grant, beside a build file, or with a mark.
const OFTEN_REBUILT: [&str; 2] = ["target", "venv"];
const BUILD_FILES: [&str; 3] = ["Cargo.toml", "pom.xml", "build.sbt"];
/// A cache and a virtual environment of any name have one of these.
const MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

/// The rules of one scan.
pub(super) struct LeftOut<'a> {
    pub tree: &'a Tree,
    pub scope: &'a Scope,
    pub denials: CurrentDenials<'a>,
    pub patterns: Gitignore,
    pub max_file_bytes: u64,
    pub rebuilt: Rebuilt,
    pub tracked: Tracked,
    /// The inode and the mtime of each directory that was left out, by which it is known after a move.
    pub known_directories: HashSet<(u64, i64)>,
}

/// What becomes of directories that tools rebuild.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rebuilt {
    Kept,
    /// Each is judged anew. This is for a time at which no command runs.
    Judged,
    /// One that is known stays as it is. Otherwise a command could make its own losses pass for something left out.
    JudgedIfNew,
}

/// Whether a path lies in a repository's own directory, of which nothing can be spared.
pub(super) fn is_gits(path: &Path) -> bool {
    path.iter().any(|name| name == ".git")
}

impl LeftOut<'_> {
    pub fn file(&self, path: &Path, stat: &Metadata) -> Option<Omission> {
        if self.denials.covers(path) || self.denials.is(stat) {
            return Some(Omission::Denied);
        }
        match self.patterns.matched(path, false) {
            _ if self.scope.is_exact && self.scope.place_at(path) == Some(Place::LeftOut) => Some(Omission::Listed),
            Match::Ignore(_) => Some(Omission::Listed),
            Match::None if stat.len() > self.max_file_bytes && !is_gits(path) => Some(Omission::TooLarge),
            Match::None | Match::Whitelist(_) => None,
        }
    }

    /// `known` is the directory that the last scan saw there.
    pub fn directory(&self, path: &Path, node: &Node, known: Option<&Node>) -> Option<Omission> {
        if self.denials.covers(path) {
            return Some(Omission::Denied);
        }
        let is_listed = match self.patterns.matched(path, true) {
            // A grant is recorded, whatever its name.
            _ if self.scope.place_at(path).is_some() => false,
            Match::Ignore(_) => true,
            Match::Whitelist(_) => false,
            Match::None => self.is_rebuilt(path, node, known),
        };
        is_listed.then_some(Omission::Listed)
    }

    fn is_rebuilt(&self, path: &Path, node: &Node, known: Option<&Node>) -> bool {
        let was_left_out = known.is_some_and(|known| known.omission() == Some(Omission::Listed));
        match self.rebuilt {
            Rebuilt::Kept => return false,
            Rebuilt::JudgedIfNew if known.is_some() => return was_left_out,
            Rebuilt::JudgedIfNew if self.known_directories.contains(&(node.inode, node.modified)) => return true,
            Rebuilt::Judged | Rebuilt::JudgedIfNew => {}
        }
        let is_named = |names: &[&str]| names.iter().any(|name| path.file_name() == Some(name.as_ref()));
        let holds = |directory: &Path, names: &[&str]| names.iter().any(|name| self.tree.has(&directory.join(name)));
        let looks_rebuilt = if is_named(&REBUILT) {
            true
        } else if is_named(&OFTEN_REBUILT) {
            self.scope.place_at(parent(path)).is_some() || holds(parent(path), &BUILD_FILES) || holds(path, &MARKS)
        } else {
            // A command could put a mark into any directory, so it counts only in one that was never recorded.
            (known.is_none() || was_left_out) && holds(path, &MARKS)
        };
        if !looks_rebuilt || is_gits(path) || holds(path, &[".git"]) {
            return false;
        }
        // A command can remove the index, so only one that can be read takes a directory out of the record.
        match self.tracked.has_a_file_in(path, self.tree, self.scope) {
            Tracking::Known(is_tracked) => !is_tracked,
            _ if known.is_some() => was_left_out,
            Tracking::Unknown => is_named(&REBUILT) || holds(path, &MARKS),
            Tracking::NoRepository => true,
        }
    }
}
