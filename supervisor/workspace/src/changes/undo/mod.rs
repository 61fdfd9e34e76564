//! Undoes changes.
//!
//! An undo first looks at each path, which also keeps a copy of what it is about to replace. It stores its whole plan as
//! a change that is *unfinished*, and only then writes. So if it is killed, the next undo finds that plan and finishes it.

mod apply;
mod plan;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use touba_base::{Problem, Redactor, Result, WorkspaceCode};

use self::apply::{Applied, apply, close};
use self::plan::{Plan, Planner};
use super::closing::allowance_now;
use super::git;
use super::log::{ChangeLog, undone};
use super::node::{Edit, Node, Omission, file_clock, is_same};
use super::progress::Progress;
use super::recording::new_recording_number;
use super::restore::Restorer;
use super::scan::{Purpose, Scan};
use super::scope::{Place, Scope};
use super::settings::Settings;
use super::store::{About, Change, Kind, OpenChange, Store};
use super::summary::{ChangeSummary, merge, name_of};
use super::tree::Tree;
use super::walk::KnownPaths;

/// So many conflicts are named in a message.
const MAX_NAMED: usize = 5;

/// What a person asks to be undone.
#[derive(Default)]
pub struct UndoRequest {
    /// Without it, the newest change that is neither undone nor itself an undo.
    pub id: Option<String>,
    /// Whether every later change is undone with it.
    pub includes_later: bool,
    /// Real paths. If there are any, only what lies at or beneath them is undone.
    pub paths: Vec<PathBuf>,
    /// Whether what was changed since is overwritten.
    pub is_forced: bool,
}

/// What an undo has done.
#[derive(Serialize, JsonSchema)]
pub struct Undone {
    /// The ids of the changes that were undone.
    pub undid: Vec<String>,
    /// The undo itself, which is a change too.
    pub changes: ChangeSummary,
    /// Whether this finished an undo that had been killed.
    pub finished: bool,
    /// The paths that stay as they are, although the change touched them.
    pub left: Vec<Remark>,
    /// The paths that could not be written. The change then does not count as undone.
    pub failed: Vec<Remark>,
}

#[derive(Serialize, JsonSchema)]
pub struct Remark {
    pub path: String,
    pub reason: String,
}

impl ChangeLog {
    /// A conflict changes nothing. If an earlier undo was killed, this finishes that and does no more.
    pub fn undo(&self, request: &UndoRequest) -> Result<Undone> {
        let store = self.store()?;
        let tree = Tree::host().map_err(|error| store.failed("undo from", &error))?;
        let changes = store.changes()?;
        if let Some(unfinished) = changes.iter().find(|change| change.about.is_unfinished) {
            return self.finish(store, &tree, unfinished.clone());
        }
        let targets = self.choose(&changes, request)?;
        let (first, last) = (targets[0], targets[targets.len() - 1]);
        let edits: Vec<_> = targets.iter().map(|target| store.edits(target.key)).collect::<Result<_>>()?;
        let (all, between) = merge(edits);
        let redactor = self.redactor(last)?;
        let edits = self.select(&all, &request.paths, &redactor)?;

        let roots: BTreeSet<_> = targets.iter().flat_map(|target| target.about.roots.clone()).collect();
        let about = About {
            kind: Kind::Undo,
            workspace: last.about.workspace.clone(),
            roots: roots.into_iter().collect(),
            began: file_clock(),
            unsought_secrets: targets.iter().flat_map(|target| target.about.unsought_secrets.clone()).collect(),
            undoes: targets.iter().map(|target| target.id).collect(),
            is_whole: edits.len() == all.len(),
            is_unfinished: true,
            ..About::default()
        };
        let mut used_repositories = git::used_since(&tree, &all, first.about.ended);
        if request.is_forced || !about.is_whole {
            used_repositories.extend(all.iter().filter_map(|edit| git::repository_of_object(&edit.path)));
        }
        let is_an_edit = |edit: &&Edit| !git::is_only_refreshed(store, &edit.path, edit.before, edit.after);
        let planner = Planner {
            store,
            tree: &tree,
            present: &look_at(store, &about, &edits, &self.running)?,
            roots: &about.roots(),
            running: &self.running,
            changed_between: between.iter().filter(is_an_edit).map(|edit| edit.path.as_path()).collect(),
            // A repository that the change made goes whole.
            used_repositories: used_repositories.into_iter().filter(|it| !was_made(&edits, it)).collect(),
            ended: last.about.ended,
            is_forced: request.is_forced,
        };
        let plan = planner.plan(&edits);
        if !plan.conflicts.is_empty() {
            return Err(self.conflict(&plan, self.namer(&edits, &redactor)?));
        }

        let mut undo = store_plan(store, about, &plan, planner.present, &targets)?;
        let mut applied = apply(store, &tree, &mut undo, &plan.edits())?;
        applied.left.extend(plan.left);
        self.conclude(store, undo, applied, false)
    }

    /// Gives the changes that are meant, oldest first.
    fn choose<'a>(&self, changes: &'a [Change], request: &UndoRequest) -> Result<Vec<&'a Change>> {
        let mut changes: Vec<_> = changes.iter().filter(|change| self.is_about(change)).collect();
        if let Some(id) = &request.id {
            let index =
                changes.iter().position(|change| change.id.to_string() == *id).ok_or_else(|| self.unknown(id))?;
            let end = if request.includes_later { changes.len() } else { index + 1 };
            return Ok(changes[index..end].into());
        }
        let (store, progress) = (self.store()?, Progress::default());
        for open in &self.running {
            // What the user wants undone may have happened since the last look.
            let allowance = allowance_now(store, open)?;
            Scan { allowance, ..Scan::of(store, open, &self.running, &progress) }.run()?;
            store.commit()?;
            if store.has_edits(open.key)? {
                let hint = "Try again in a moment, or give the id of an earlier change.";
                return Err(WorkspaceCode::UndoConflict.because("the newest change is still being recorded", hint));
            }
        }
        let undone = undone(changes.iter().copied());
        changes.retain(|change| change.about.kind != Kind::Undo && !undone.contains(&change.id));
        match changes.pop() {
            Some(newest) => Ok(vec![newest]),
            None if undone.is_empty() => Err(self.nothing_to("undo")),
            None => Err(self.nothing_to("undo").with_hint("Every change that is recorded has been undone.")),
        }
    }

    /// Gives the edits at or beneath the paths, and those that put back the directories above them.
    fn select(&self, edits: &[Edit], paths: &[PathBuf], redactor: &Redactor) -> Result<Vec<Edit>> {
        self.check_paths(edits, paths, redactor)?;
        let is_chosen = |edit: &Edit| paths.is_empty() || paths.iter().any(|path| edit.path.starts_with(path));
        let is_on_the_way = |edit: &Edit| {
            let was_lost =
                edit.before.is_some_and(|it| it.is_directory()) && !edit.after.is_some_and(|it| it.is_directory());
            was_lost && paths.iter().any(|path| path.starts_with(&edit.path))
        };
        Ok(edits.iter().filter(|edit| is_chosen(edit) || is_on_the_way(edit)).cloned().collect())
    }

    fn conflict(&self, plan: &Plan, name: impl Fn(&Path) -> String) -> Problem {
        let describe = |(path, reason): &(PathBuf, &str)| format!("{} {reason}", name(path));
        let mut named: Vec<_> = plan.conflicts.iter().take(MAX_NAMED).map(describe).collect();
        if plan.conflicts.len() > MAX_NAMED {
            named.push(format!("and {} more paths are in conflict", plan.conflicts.len() - MAX_NAMED));
        }
        let mut hint = String::from(
            "Nothing was changed. If a later change did that, undo it first. \
             Or choose other paths with --path, or overwrite these with --force.",
        );
        if plan.conflicts.iter().any(|(path, _)| git::name_of_ref(path).is_some()) {
            hint += " That takes any later commit off its branch.";
        }
        WorkspaceCode::UndoConflict.because(named.join("; "), hint)
    }

    /// Gives what names a path for a person. It names none while a secret that may be in one is not known.
    fn namer<'a>(&'a self, edits: &[Edit], redactor: &'a Redactor) -> Result<impl Fn(&Path) -> String + use<'a>> {
        let missing = self.missing_secrets(edits)?.join(" and ");
        Ok(move |path: &Path| match missing.as_str() {
            "" => name_of(path, &self.workspace, redactor),
            names => format!("(a path; set {names} to see it)"),
        })
    }

    /// Does what is left of a stored plan. A path that has been changed since stays.
    fn finish(&self, store: &Store, tree: &Tree, mut undo: Change) -> Result<Undone> {
        let planned = store.edits(undo.key)?;
        Restorer::new(tree, store, undo.recording).remove_drafts(&planned);
        let present = look_at(store, &undo.about, &planned, &self.running)?;
        let is_moved = |path: &Path| undo.about.moves.iter().any(|(from, to)| from == path || to == path);
        let (mut edits, mut changed) = (Vec::new(), Vec::new());
        for Edit { path, before, after } in planned.into_iter().filter(|edit| !is_moved(&edit.path)) {
            let now = present.get(path.as_os_str()).map(|known| known.node);
            // A directory is opened to its owner while it is worked in, and is absent while it changes its kind.
            let is_a_directory = |node: Option<Node>| node.is_some_and(|node| node.is_directory());
            let is_on_its_way =
                now.is_none() || is_a_directory(now) && (is_a_directory(before) || is_a_directory(after));
            if is_on_its_way || is_same(now, before) || is_same(now, after) {
                edits.push(Edit { path, before: now, after });
            } else {
                changed.push((path, "it was changed after the undo was killed".into()));
            }
        }
        let mut applied = apply(store, tree, &mut undo, &edits)?;
        applied.left.extend(changed);
        self.conclude(store, undo, applied, true)
    }

    fn conclude(&self, store: &Store, mut undo: Change, applied: Applied, finished: bool) -> Result<Undone> {
        let done = close(store, &mut undo, applied.failed.is_empty())?;
        let redactor = self.redactor(&undo)?;
        let mut changes = ChangeSummary::of(undo.id, &done, &self.workspace, &redactor);
        if !self.missing_secrets(&done)?.is_empty() {
            changes.drop_paths();
        }
        let as_edit = |(path, _): &(PathBuf, String)| Edit { path: path.clone(), before: None, after: None };
        let name =
            self.namer(&applied.left.iter().chain(&applied.failed).map(as_edit).collect::<Vec<_>>(), &redactor)?;
        let remarks = |list: Vec<(PathBuf, String)>| {
            BTreeMap::from_iter(list).into_iter().map(|(path, reason)| Remark { path: name(&path), reason }).collect()
        };
        Ok(Undone {
            undid: undo.about.undoes.iter().map(u64::to_string).collect(),
            changes,
            finished,
            left: remarks(applied.left),
            failed: remarks(applied.failed),
        })
    }
}

fn was_made(edits: &[Edit], directory: &Path) -> bool {
    edits.iter().any(|edit| edit.path == directory && edit.before.is_none())
}

/// Stores an undo with all that it is going to do, and gives it.
fn store_plan(
    store: &Store,
    mut about: About,
    plan: &Plan,
    present: &KnownPaths,
    targets: &[&Change],
) -> Result<Change> {
    about.moves = plan.moves.iter().map(|(from, to)| (from.into(), to.into())).collect();
    let recording = new_recording_number();
    let key = store.add_change(recording, &about)?;
    for edit in plan.edits() {
        store.add_edit(key, &edit)?;
    }
    for (from, to) in &plan.moves {
        let node = present.get(from.as_os_str()).map(|known| known.node);
        store.add_edit(key, &Edit { path: from.clone(), before: node, after: None })?;
        store.add_edit(key, &Edit { path: to.clone(), before: None, after: node })?;
    }
    for target in targets {
        store.share_secrets(target.key, key)?;
    }
    let id = store.close_change(key, &about)?;
    store.commit()?;
    Ok(Change { key, id, recording, at: 0, is_overlapped: false, about })
}

/// Scans the paths of these edits and the directories above them, and gives what they are now. It copies nothing that
/// was left out on purpose.
fn look_at(store: &Store, about: &About, edits: &[Edit], running: &[OpenChange]) -> Result<KnownPaths> {
    let (roots, workspace) = (about.roots(), Path::new(&about.workspace));
    let mut places = BTreeMap::new();
    for edit in edits {
        let is_unwanted = matches!(edit.omission(), Some(Omission::Denied | Omission::Listed | Omission::Unreadable));
        places.insert(edit.path.as_os_str(), if is_unwanted { Place::LeftOut } else { Place::Recorded });
        for above in edit.path.ancestors().skip(1).take_while(|above| roots.iter().any(|root| above.starts_with(root)))
        {
            if places.contains_key(above.as_os_str()) {
                break;
            }
            places.insert(above.as_os_str(), Place::Recorded);
        }
    }
    let scope = Scope::exact(places.into_iter().map(|(path, place)| (path.into(), place)));
    let settings = &Settings::load(Some(workspace))?;
    let (purpose, allowance, progress) = (Purpose::Meanwhile, settings.share_of_a_command(), &Progress::default());
    Scan { store, workspace, scope: &scope, settings, purpose, blamed: running, allowance, progress }.run()?;
    store.known(&scope)
}
