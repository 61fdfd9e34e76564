//! Says whether git tracks a file in a directory. A command can write any number of indexes, and of `.git` files that
//! name them, so this reads a bounded amount, and follows such a file out of the scope only to a directory that points back.

use std::collections::HashMap;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use touba_resolve::git_index;

use super::scope::Scope;
use super::tree::Tree;

/// How much one scan may spend on indexes and their names.
const BUDGET_BYTES: u64 = 256 << 20;
/// What a name takes beside its own length, and what an index is charged if it cannot be read.
const ENTRY_BYTES: u64 = 40;
const FAILURE_BYTES: u64 = BUDGET_BYTES / 8;
const MAX_POINTER_BYTES: u64 = 8 << 10;

pub(super) enum Tracking {
    Known(bool),
    /// The index is missing, or cannot be read.
    Unknown,
    NoRepository,
}

#[derive(Default)]
pub(super) struct Tracked(Mutex<Indexes>);

#[derive(Default)]
struct Indexes {
    /// The names that git tracks, in order, by their git directory.
    names: HashMap<PathBuf, Option<Vec<Vec<u8>>>>,
    spent_bytes: u64,
}

impl Tracked {
    pub fn has_a_file_in(&self, directory: &Path, tree: &Tree, scope: &Scope) -> Tracking {
        let mut above = directory.ancestors().skip(1);
        let Some(top) = above.find(|above| tree.has(&above.join(".git"))) else { return Tracking::NoRepository };
        let Some(git_directory) = git_directory_of(top, tree, scope) else { return Tracking::Unknown };

        let Indexes { names, spent_bytes } = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let names = names.entry(git_directory).or_insert_with_key(|it| read_names(it, tree, spent_bytes));
        let Some(names) = names else { return Tracking::Unknown };
        let start = [directory.strip_prefix(top).unwrap_or(directory).as_os_str().as_bytes(), b"/"].concat();
        let next = names.get(names.partition_point(|name| *name < start));
        Tracking::Known(next.is_some_and(|name| name.starts_with(&start)))
    }
}

fn git_directory_of(top: &Path, tree: &Tree, scope: &Scope) -> Option<PathBuf> {
    let is_granted = |path: &Path| scope.roots().iter().any(|root| path.starts_with(root));
    let pointer = top.join(".git");
    if !is_granted(&pointer) {
        // This is the user's own repository, in which a grant lies.
        return git_index::directory_of(top);
    }
    if tree.directory(&pointer).is_ok() {
        return Some(pointer);
    }
    let directory = follow(&pointer, "gitdir: ", tree)?;
    let points_back = || follow(&directory.join("gitdir"), "", tree) == Some(pointer);
    ((is_granted(&directory) || points_back()) && !scope.is_hidden(&directory)).then_some(directory)
}

/// Gives the path that a file names after a prefix. It looks at nothing but that file.
fn follow(file: &Path, prefix: &str, tree: &Tree) -> Option<PathBuf> {
    let mut text = String::new();
    tree.read(file).ok()?.take(MAX_POINTER_BYTES).read_to_string(&mut text).ok()?;
    let mut path = file.parent()?.to_owned();
    for component in Path::new(text.strip_prefix(prefix)?.trim_end()).components() {
        match component {
            Component::ParentDir => drop(path.pop()),
            Component::CurDir => {}
            other => path.push(other),
        }
    }
    Some(path)
}

fn read_names(git_directory: &Path, tree: &Tree, spent_bytes: &mut u64) -> Option<Vec<Vec<u8>>> {
    let mut bytes = Vec::new();
    let room = BUDGET_BYTES.saturating_sub(*spent_bytes);
    tree.read(&git_directory.join("index")).ok()?.take(room).read_to_end(&mut bytes).ok()?;
    *spent_bytes += bytes.len() as u64;
    let Some(index) = git_index::parse(&bytes) else {
        *spent_bytes += FAILURE_BYTES;
        return None;
    };
    let names: Vec<_> = index.entries.into_iter().map(|entry| entry.name).collect();
    *spent_bytes += names.iter().map(|name| name.len() as u64 + ENTRY_BYTES).sum::<u64>();
    Some(names)
}
