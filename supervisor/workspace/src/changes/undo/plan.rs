//! Decides what an undo does to each path, from what the change made of it and what it is now. It writes nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use touba_base::paths::parent;

use crate::changes::git;
use crate::changes::node::{Content, Edit, Node, Omission, is_same};
use crate::changes::restore::can_be_made;
use crate::changes::store::{OpenChange, Store};
use crate::changes::tree::{Tree, lacks};
use crate::changes::walk::KnownPaths;

pub(super) struct Planner<'a> {
    pub store: &'a Store,
    pub tree: &'a Tree,
    /// The paths as they are now, with the directories above them.
    pub present: &'a KnownPaths,
    pub roots: &'a [PathBuf],
    pub running: &'a [OpenChange],
    /// The paths that somebody else changed between two of the changes.
    pub changed_between: BTreeSet<&'a Path>,
    /// The repositories whose new objects are to stay.
    pub used_repositories: BTreeSet<&'a Path>,
    /// When the last of the changes ended.
    pub ended: i64,
    pub is_forced: bool,
}

#[derive(Default)]
pub(super) struct Plan {
    /// Each goes from what its path is now to what it is to be.
    edits: BTreeMap<OsString, Edit>,
    /// What was left out and then moved goes back, from the first path to the second.
    pub moves: Vec<(PathBuf, PathBuf)>,
    /// If there is any, nothing is done. Each has its reason.
    pub conflicts: Vec<(PathBuf, &'static str)>,
    /// What cannot be put back, with the reason.
    pub left: Vec<(PathBuf, String)>,
}

impl Plan {
    pub fn edits(&self) -> Vec<Edit> {
        self.edits.values().cloned().collect()
    }

    fn add(&mut self, path: &Path, now: Option<Node>, wanted: Option<Node>) {
        self.edits.insert(path.into(), Edit { path: path.into(), before: now, after: wanted });
    }

    fn leave(&mut self, path: &Path, what: &str, omission: Omission) {
        self.left.push((path.into(), format!("{what}, and no copy is kept: {}", omission.reason())));
    }
}

impl Planner<'_> {
    pub fn plan(&self, edits: &[Edit]) -> Plan {
        let mut plan = Plan { moves: self.find_moves(edits), ..Plan::default() };
        let moved: BTreeSet<PathBuf> = plan.moves.iter().flat_map(|(from, to)| [from.clone(), to.clone()]).collect();
        for edit in edits.iter().filter(|edit| !moved.contains(&edit.path)) {
            self.reverse(edit, &mut plan);
            if self.now(&edit.path).is_some() || !git::has_been_packed(self.tree, &edit.path, self.ended, edits) {
                continue;
            }
            if !self.is_forced {
                plan.conflicts.push((edit.path.clone(), "was packed by git since"));
            } else if edit.before.is_none() {
                plan.left.push((edit.path.clone(), "git has packed it since. `git update-ref` can set it".into()));
            }
        }
        self.check_what_is_in_the_way(&mut plan);
        self.add_the_way(&mut plan);
        plan.conflicts.sort();
        plan.conflicts.dedup_by(|a, b| a.0 == b.0);
        plan
    }

    fn now(&self, path: &Path) -> Option<Node> {
        self.present.get(path.as_os_str()).map(|known| known.node)
    }

    /// There is no copy to restore of what was left out. But if it was only moved, it can be moved back.
    fn find_moves(&self, edits: &[Edit]) -> Vec<(PathBuf, PathBuf)> {
        let left_out = || edits.iter().filter(|edit| edit.omission().is_some());
        let added: HashMap<_, _> = left_out()
            .filter(|edit| edit.before.is_none())
            .filter_map(|edit| Some((edit.after?.inode, edit)))
            .collect();
        let mut moves = BTreeMap::new();
        for removed in left_out().filter(|edit| edit.after.is_none() && self.now(&edit.path).is_none()) {
            let Some((was, added)) = removed.before.and_then(|was| Some((was, added.get(&was.inode)?))) else {
                continue;
            };
            if self.now(&added.path).is_some_and(|now| now.is_the_file(&was)) {
                moves.insert(added.path.clone(), removed.path.clone());
            }
        }
        moves.into_iter().collect()
    }

    fn reverse(&self, Edit { path, before, after }: &Edit, plan: &mut Plan) {
        let now = self.now(path);
        let mut wanted = *before;
        if let Some(before) = before.filter(|before| !can_be_made(before)) {
            let is_a_mode_alone =
                before.has_bytes() && after.is_some_and(|it| it.is_the_file(&before) && it.mode != before.mode);
            if let Some(omission) = before.omission().filter(|_| !is_a_mode_alone) {
                plan.leave(path, if after.is_some() { "it was changed" } else { "it was removed" }, omission);
            }
            // Its mode is all that can be put back.
            match now.filter(|now| now.inode == before.inode && is_same_kind(*now, before)) {
                Some(now) if after.is_some_and(|after| after.mode == now.mode) => {
                    wanted = Some(Node { mode: before.mode, ..now })
                }
                _ => return,
            }
            if !is_same(now, wanted) {
                plan.add(path, now, wanted);
            }
            return;
        }
        if let Some(omission) = after.filter(Node::is_directory).and_then(|after| after.omission()) {
            if wanted.is_none() && now.is_some() {
                return plan.leave(path, "it was added", omission);
            }
            if wanted.is_some_and(|wanted| wanted.is_directory()) {
                plan.leave(path, "what it holds was changed", omission);
            }
        }
        let may_be_needed = git::repository_of_object(path).is_some_and(|it| self.used_repositories.contains(it));
        if is_same(now, wanted) || wanted.is_none() && may_be_needed {
            return;
        }
        let is_as_left = is_same(now, *after) || git::is_only_refreshed(self.store, path, now, *after);
        let unkept = now.filter(Node::has_bytes).and_then(|now| now.omission());
        match unkept {
            Some(omission) if wanted.is_none() => return plan.leave(path, "it was added", omission),
            _ if self.running.iter().any(|open| open.scope.is_kept_from(path)) => {
                plan.conflicts.push((path.clone(), "is guarded for a command that is still running"));
            }
            _ if self.is_forced => {}
            _ if !is_as_left || self.changed_between.contains(path.as_path()) => {
                plan.conflicts
                    .push((path.clone(), if now.is_some() { "was changed since" } else { "was removed since" }));
            }
            Some(_) => plan.conflicts.push((path.clone(), "would be lost, since no copy is kept of it")),
            None => {}
        }
        plan.add(path, now, wanted);
    }

    /// A directory that is to become a file must be empty once the change's own paths have gone. What else it holds is
    /// unknown, and may be denied, so not even a forced undo removes that.
    fn check_what_is_in_the_way(&self, plan: &mut Plan) {
        for Edit { path, before, after } in plan.edits.values() {
            if !before.is_some_and(|it| it.is_directory()) || after.is_none_or(|it| it.is_directory()) {
                continue;
            }
            let goes = |path: &Path| {
                plan.edits.contains_key(path.as_os_str()) || plan.moves.iter().any(|(from, _)| from == path)
            };
            let mut pending = vec![path.clone()];
            while let Some(directory) = pending.pop() {
                for entry in self.tree.list(&directory).into_iter().flatten().flatten() {
                    let inner = directory.join(entry.file_name());
                    if !goes(&inner) {
                        plan.conflicts.push((inner, "must be moved away, since its directory is to be a file again"));
                    } else if plan.edits.contains_key(inner.as_os_str())
                        && entry.file_type().is_ok_and(|kind| kind.is_dir())
                    {
                        pending.push(inner);
                    }
                }
            }
        }
    }

    /// Adds the directories above the plan's paths, if they are missing or have to be opened for a moment.
    fn add_the_way(&self, plan: &mut Plan) {
        let ends = plan.edits.values().map(|edit| (edit.path.clone(), edit.after.is_some()));
        let moves = plan.moves.iter().flat_map(|(from, to)| [(from.clone(), false), (to.clone(), true)]);
        let mut pending: BTreeMap<PathBuf, bool> = BTreeMap::new();
        for (path, must_exist) in ends.chain(moves) {
            *pending.entry(parent(&path).into()).or_default() |= must_exist;
        }
        while let Some((directory, must_exist)) = pending.pop_last() {
            if !self.roots.iter().any(|root| directory.starts_with(root)) || directory.parent().is_none() {
                continue;
            }
            *pending.entry(parent(&directory).into()).or_default() |= must_exist;
            match self.now(&directory) {
                _ if plan.edits.contains_key(directory.as_os_str()) => {}
                Some(now) if now.is_directory() && lacks(&now, 0o700) => plan.add(&directory, Some(now), Some(now)),
                Some(now) if now.is_directory() => {}
                now if must_exist => {
                    if !self.is_forced {
                        plan.conflicts.push((directory.clone(), "is no longer a directory"));
                    }
                    plan.add(&directory, now, Some(new_directory()));
                }
                _ => {}
            }
        }
    }
}

fn is_same_kind(one: Node, other: Node) -> bool {
    one.kind() == other.kind()
}

fn new_directory() -> Node {
    let (user, group) = (nix::unistd::geteuid().as_raw(), nix::unistd::getegid().as_raw());
    let (mode, content) = (libc::S_IFDIR | 0o755, Content::None);
    Node {
        mode,
        user,
        group,
        size: 0,
        inode: 0,
        modified: 0,
        changed: 0,
        content,
        is_settled: false,
        is_a_commands: false,
    }
}
