//! Tells whether anything in a tree has changed since a time, without knowing what was there.
//!
//! Whatever is written, made, moved or removed gives a file or its directory a new ctime, which no handler can set back.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::node::{Node, file_clock};
use super::parallel::gather;
use super::tree::{MAX_PATH_BYTES, Tree};

/// A time that lies further ahead than this, in nanoseconds, comes from a clock that was wrong.
const MAX_LEAD: i64 = 60_000_000_000;

/// Gives an answer for each of the `tops`. Only the paths that `counts` accepts are considered.
pub(super) fn changed_since(
    tree: &Tree,
    tops: &[&Path],
    time: i64,
    counts: impl Fn(&Path, &Node) -> bool + Sync,
) -> Vec<bool> {
    let answers: Vec<_> = tops.iter().map(|_| AtomicBool::new(false)).collect();
    let latest = file_clock() + MAX_LEAD;
    let look = |index: usize, path: PathBuf, node: Node, deeper: &mut Vec<(usize, PathBuf)>| {
        let is_too_deep = path.as_os_str().len() > 2 * MAX_PATH_BYTES;
        if is_too_deep || node.has_changed_since(time) && node.changed < latest && counts(&path, &node) {
            answers[index].store(true, Relaxed);
        } else if node.is_directory() {
            deeper.push((index, path));
        }
    };
    let mut level = Vec::new();
    for (index, top) in tops.iter().enumerate() {
        if let Ok(Some(stat)) = tree.stat(top) {
            look(index, top.into(), Node::of(&stat), &mut level);
        }
    }
    while !level.is_empty() {
        let parts = gather(&level, |(index, directory), deeper| {
            if answers[*index].load(Relaxed) {
                return;
            }
            for entry in tree.list(directory).into_iter().flatten().flatten() {
                if let Ok(stat) = entry.metadata() {
                    look(*index, directory.join(entry.file_name()), Node::of(&stat), deeper);
                }
            }
        });
        level = parts.concat();
    }
    answers.into_iter().map(AtomicBool::into_inner).collect()
}
