//! Carries out an undo whose plan is stored, and closes it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use touba_base::paths::parent;
use touba_base::{Result, text};

use super::look_at;
use crate::changes::node::{Edit, Node, file_clock, is_same};
use crate::changes::restore::{Restorer, Setback};
use crate::changes::secrets::MAX_SHOWN_BYTES;
use crate::changes::store::{About, Change, Store};
use crate::changes::summary;
use crate::changes::tree::Tree;
use crate::guards::{Obeyed, Replacement, RestoreGuard};

/// What has come of an undo.
#[derive(Default)]
pub(super) struct Applied {
    /// The paths that stay as they are, and why.
    pub left: Vec<(PathBuf, String)>,
    /// Those that could not be written.
    pub failed: Vec<(PathBuf, String)>,
}

/// Each edit goes from what its path is now to what it is to be.
pub(super) fn apply(store: &Store, tree: &Tree, undo: &mut Change, edits: &[Edit]) -> Result<Applied> {
    let mut applied = Applied::default();
    let moves: Vec<_> = undo.about.moves.iter().map(|(from, to)| (from.into(), to.into())).collect();
    let moves: Vec<_> = moves.into_iter().filter(|(from, _): &(PathBuf, PathBuf)| tree.has(from)).collect();
    let mut restorer = Restorer::new(tree, store, undo.recording);
    restorer.clear_the_way(edits);
    let is_a_commands = |edit: &&Edit| edit.after.is_some_and(|after| after.is_a_commands && !after.is_directory());
    let (commands, users): (Vec<_>, Vec<_>) = edits.iter().partition(is_a_commands);
    let (blocked, users): (Vec<_>, Vec<_>) = users.into_iter().partition(|it| restorer.setbacks.contains_key(&it.path));
    for edit in users {
        restorer.put(edit);
    }
    if !commands.is_empty() || !moves.is_empty() {
        let doubtful = Doubtful { files: &commands, moves: &moves };
        put_but_no_plant(store, tree, undo, &mut restorer, edits, doubtful, &mut applied)?;
    }
    // A move may have emptied a directory that stood in their way.
    for edit in blocked {
        restorer.put(edit);
    }
    restorer.sync(edits);
    restorer.finish(edits);

    for (path, setback) in restorer.setbacks {
        match setback {
            Setback::NotEmpty => {
                applied.left.push((path, "it holds something that the change did not put there".into()))
            }
            Setback::Changed => applied.failed.push((path, "something else changed it just now".into())),
            Setback::Failed(error) => applied.failed.push((path, text::cause(&error))),
        }
    }
    Ok(applied)
}

/// What a confined command may have made.
struct Doubtful<'a> {
    files: &'a [&'a Edit],
    /// These were left out, so nothing is known of what they hold.
    moves: &'a [(PathBuf, PathBuf)],
}

/// Restores what is doubtful, unless the host would obey it. The user's own files are in place by now, so whatever
/// those name is known to be obeyed too.
fn put_but_no_plant(
    store: &Store,
    tree: &Tree,
    undo: &mut Change,
    restorer: &mut Restorer,
    all_edits: &[Edit],
    Doubtful { files: edits, moves }: Doubtful,
    applied: &mut Applied,
) -> Result<()> {
    let roots = undo.about.roots();
    let paths = edits.iter().map(|edit| &*edit.path).chain(moves.iter().map(|(_, to)| &**to));
    let repositories = repositories_above(tree, paths, &roots);
    let guard = match undo.about.guard.clone() {
        Some(guard) => guard,
        None => RestoreGuard::note(&roots, Path::new(&undo.about.workspace), &repositories),
    };
    // If this is killed, whoever finishes must still know what was there.
    undo.about.guard = Some(guard.clone());
    store.describe_change(undo.key, &undo.about)?;
    store.commit()?;

    // A `HEAD` runs nothing, but makes git obey what lies beside it.
    let (heads, others): (Vec<&Edit>, Vec<_>) = edits.iter().partition(|edit| edit.path.ends_with("HEAD"));
    for edit in heads {
        restorer.put(edit);
    }
    let obeyed = Obeyed::find(&roots, Path::new(&undo.about.workspace), &repositories);
    let (plants, moves): (Vec<_>, Vec<_>) = moves.iter().partition(|(_, to)| obeyed.is_at_or_around(to));
    for (from, _) in plants {
        let reason = "what it holds is unknown, and in its old place it would steer git, a client or Touba";
        applied.left.push((from.clone(), reason.into()));
    }
    restorer.rename(&moves, all_edits);
    let bytes_of = |node: Option<Node>| store.read(node.filter(|node| node.size <= MAX_SHOWN_BYTES)?.digest()?).ok();
    for edit in others {
        let is_link = edit.after.is_some_and(|after| after.kind() == libc::S_IFLNK);
        let replacement = || Replacement { old: bytes_of(edit.before), new: bytes_of(edit.after) };
        if obeyed.would_be_a_plant(&edit.path, is_link, replacement) {
            let reason = "a command made that version, and it would steer git, a client or Touba";
            applied.left.push((edit.path.clone(), reason.into()));
        } else {
            restorer.put(edit);
        }
    }
    // Several files together can make git obey one that it would not obey alone.
    for aside in guard.sweep() {
        let reason = match aside.renamed_to {
            Some(name) => format!("it would steer git, a client or Touba, and was set aside as {name}"),
            None => "it would steer git, a client or Touba, and could not be set aside: remove it".into(),
        };
        applied.left.push((aside.path.into(), reason));
    }
    Ok(())
}

/// Gives the directories above these paths that are repositories, or are about to be.
fn repositories_above<'a>(tree: &Tree, paths: impl Iterator<Item = &'a Path>, roots: &[PathBuf]) -> Vec<PathBuf> {
    const SIGNS: [&str; 3] = [".git", "HEAD", ".touba"];
    let (mut seen, mut found) = (BTreeSet::new(), BTreeSet::new());
    for path in paths {
        if SIGNS.iter().any(|sign| path.ends_with(sign)) {
            found.insert(parent(path));
        }
        for above in path.ancestors().skip(1) {
            if !roots.iter().any(|root| above.starts_with(root)) || !seen.insert(above) {
                break;
            }
            if SIGNS.iter().any(|sign| tree.has(&above.join(sign))) {
                found.insert(above);
            }
        }
    }
    found.into_iter().map(Path::to_owned).collect()
}

/// Cuts an undo's plan down to what was done, which makes it a change like any other. Gives its edits.
pub(super) fn close(store: &Store, undo: &mut Change, is_complete: bool) -> Result<Vec<Edit>> {
    let planned = store.edits(undo.key)?;
    let present = look_at(store, &undo.about, &planned, &[])?;
    let mut done = Vec::new();
    for edit in planned {
        let now = present.get(edit.path.as_os_str()).map(|known| known.node);
        let is_done = match (now, edit.after) {
            // A rename or a new mode gives it a new ctime.
            (Some(now), Some(after)) if after.omission().is_some() => {
                now.inode == after.inode && now.mode == after.mode
            }
            (now, after) => is_same(now, after),
        };
        let after = now.zip(edit.after).map(|(now, after)| Node { is_a_commands: after.is_a_commands, ..now });
        let edit = Edit { after, ..edit };
        if !is_done || is_same(edit.before, edit.after) {
            store.remove_edit(undo.key, &edit.path)?;
            continue;
        }
        store.set_known(&edit.path, after)?;
        store.add_edit(undo.key, &edit)?;
        done.push(edit);
    }
    undo.about = About {
        ended: file_clock(),
        counts: summary::count(&done),
        is_whole: undo.about.is_whole && is_complete,
        is_unfinished: false,
        guard: None,
        moves: Vec::new(),
        ..undo.about.clone()
    };
    store.describe_change(undo.key, &undo.about)?;
    store.commit()?;
    Ok(done)
}
