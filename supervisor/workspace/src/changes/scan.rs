//! Brings what the store knows of a scope up to date, and adds each difference to the changes that are open.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use touba_base::units::rough_size;
use touba_base::{Problem, Result, WorkspaceCode};

use super::copy::{Copier, Wanted, batches};
use super::left_out::{LeftOut, Rebuilt};
use super::node::{Edit, Node, Omission, is_same};
use super::progress::Progress;
use super::scope::Scope;
use super::settings::Settings;
use super::store::{OpenChange, Store};
use super::tree::{LiftedModes, Tree};
use super::walk::{Doubt, Known, KnownPaths, Survey, Walk, unreadable};

/// After so many bytes, what has been copied is committed. So a snapshot that is cut short need not begin again.
const COMMIT_BYTES: u64 = 256 << 20;
/// The most that the new paths of one scan may take, which is enough for about two million.
pub(super) const MAX_PATHS_BYTES: u64 = 512 << 20;

const MAX_STALE_PATHS: usize = 2000;

pub(super) struct Scan<'a> {
    pub store: &'a Store,
    pub workspace: &'a Path,
    pub scope: &'a Scope,
    pub settings: &'a Settings,
    pub purpose: Purpose,
    /// A difference goes to each of these that covers its path. If none does, it is the user's own.
    pub blamed: &'a [OpenChange],
    /// How many bytes may be added for what need not be copied.
    pub allowance: u64,
    pub progress: &'a Progress,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// Something is about to change. It fails unless all of the user's files can be kept.
    Before,
    /// It keeps what there is room for.
    Meanwhile,
    /// A command that began at this time has ended.
    After(i64),
}

/// What a scan has left for its caller.
pub(super) struct Scanned {
    /// Whether it found any difference.
    pub has_news: bool,
    pub walk_time: Duration,
    /// What is left of the allowance.
    pub allowance: u64,
    /// The directories that were not looked into.
    pub unlisted: Vec<(PathBuf, Node)>,
    /// What the store now knows of the scope, unless much of that is new.
    pub known: Option<KnownPaths>,
}

impl Scan<'_> {
    pub fn run(&self) -> Result<Scanned> {
        self.run_from(None)
    }

    /// Reading what the store knows takes a third of a scan's time, so a caller that still has it can give it.
    pub fn run_from(&self, known: Option<KnownPaths>) -> Result<Scanned> {
        let tree = Tree::host().map_err(|error| unreadable("/".as_ref(), &error))?;
        let began = Instant::now();
        let known = known.map_or_else(|| self.store.known(self.scope), Ok)?;
        let modes = LiftedModes::new(&tree);
        let mut survey = self.walk(&tree, &known, &modes)?;
        let walk_time = began.elapsed();
        let (files, others) = self.sort_out(std::mem::take(&mut survey.differing), &known);
        if self.purpose == Purpose::Before {
            self.check_room(&survey, &files, &known)?;
        }

        let mut has_news = self.note_what_has_gone(&known, &survey)?;
        let before = |path: &Path| known.get(path.as_os_str()).map(|known| known.node);
        for (path, node) in &others {
            has_news |= self.note(path, before(path), Some(*node))?;
        }
        self.progress.add_copied(others.len());
        for (path, node) in survey.crowded {
            self.blame(&Edit { before: before(&path), after: Some(node), path })?;
        }

        let allowance = self.allowance.min(self.store.free_bytes() / 2);
        let mut copier = Copier::new(&tree, self.store, allowance);
        let mut uncommitted = 0;
        for batch in batches(&files) {
            for (Wanted { path, .. }, node) in batch.iter().zip(copier.copy(batch)?) {
                // One that has gone meanwhile is for the next scan.
                let Some(node) = node else { continue };
                has_news |= self.note(path, before(path), Some(node))?;
                uncommitted += node.size;
            }
            self.progress.add_copied(batch.len());
            if uncommitted > COMMIT_BYTES || self.progress.check().is_err() {
                self.store.commit()?;
                self.progress.check()?;
                uncommitted = 0;
            }
        }
        let allowance = self.allowance - (allowance - copier.allowance);
        let differing = files.iter().map(|file| &file.path).chain(others.iter().map(|(path, _)| path));
        let known = self.bring_up_to_date(known, differing)?;
        Ok(Scanned { has_news, walk_time, allowance, unlisted: survey.unlisted, known })
    }

    /// Makes what a walk has used fit for the next, if that is quicker than to read it anew.
    fn bring_up_to_date<'p>(
        &self,
        mut known: KnownPaths,
        differing: impl Iterator<Item = &'p PathBuf>,
    ) -> Result<Option<KnownPaths>> {
        let unseen = known.iter().filter(|(_, known)| !known.is_seen.swap(false, Relaxed)).map(|(path, _)| path.into());
        let stale: Vec<PathBuf> = unseen.chain(differing.cloned()).take(MAX_STALE_PATHS).collect();
        if stale.len() == MAX_STALE_PATHS {
            return Ok(None);
        }
        for path in stale {
            match self.store.known_at(&path)? {
                Some(node) => known.insert(path.into(), Known { node, is_seen: false.into() }),
                None => known.remove(path.as_os_str()),
            };
        }
        Ok(Some(known))
    }

    fn walk(&self, tree: &Tree, known: &KnownPaths, modes: &LiftedModes) -> Result<Survey> {
        let denials = self.scope.denials()?;
        let is_quiet = self.purpose == Purpose::Before && self.blamed.is_empty();
        let rules = LeftOut {
            tree,
            scope: self.scope,
            denials: denials.now(),
            patterns: self.settings.patterns(self.workspace),
            max_file_bytes: self.settings.max_file_bytes,
            rebuilt: if is_quiet { Rebuilt::Judged } else { Rebuilt::JudgedIfNew },
            tracked: Default::default(),
            known_directories: known
                .values()
                .filter(|known| known.is_a_listed_directory())
                .map(|known| (known.node.inode, known.node.modified))
                .collect(),
        };
        let doubt = match self.purpose {
            Purpose::Before => Doubt::Unkept,
            Purpose::Meanwhile if self.scope.is_exact => Doubt::Unkept,
            Purpose::Meanwhile => Doubt::None,
            Purpose::After(began) => Doubt::MappedSince(began),
        };
        let room_for_paths = (MAX_PATHS_BYTES.min(self.settings.max_store_bytes / 8) as i64).into();
        Walk { rules: &rules, known, doubt, modes, room_for_paths, progress: self.progress }.run()
    }

    /// Parts the files that are to be read from the paths that need no reading.
    fn sort_out(&self, differing: Vec<(PathBuf, Node)>, known: &KnownPaths) -> (Vec<Wanted>, Vec<(PathBuf, Node)>) {
        let (mut files, mut others) = (Vec::new(), Vec::new());
        for (path, node) in differing {
            if !node.has_bytes() || node.omission() != Some(Omission::NoRoom) {
                others.push((path, node));
                continue;
            }
            let had_no_room = known.get(path.as_os_str()).is_some_and(|known| {
                known.node.omission() == Some(Omission::NoRoom) && known.node.has_the_stamp_of(&node)
            });
            if had_no_room && node.size > self.allowance {
                continue;
            }
            // A command can fill a directory that is left out, and then have it judged anew.
            let was_left_out = |above: &Path| known.get(above.as_os_str()).is_some_and(Known::is_a_listed_directory);
            let is_required = self.purpose == Purpose::Before
                && !had_no_room
                && self.to_blame(&path).next().is_none()
                && (known.is_empty() || !path.ancestors().any(was_left_out));
            files.push(Wanted { path, node, is_required });
        }
        // If not all fit, the small ones are kept, since those are what people write.
        if size_of(files.iter().filter(|file| !file.is_required)) > self.allowance {
            files.sort_by_key(|file| file.node.size);
        }
        // Even to find that there is no room for a file takes time, and a command can make sparse ones at no cost.
        let mut may_be_read = self.settings.max_store_bytes;
        files.retain(|Wanted { path, node, is_required }| {
            let known = known.get(path.as_os_str()).filter(|known| known.node.has_the_stamp_of(node));
            if *is_required || known.is_some_and(|known| known.node.digest().is_some()) {
                return true;
            }
            may_be_read = may_be_read.saturating_sub(node.size);
            if may_be_read == 0 {
                others.push((path.clone(), *node));
            }
            may_be_read > 0
        });
        (files, others)
    }

    fn check_room(&self, survey: &Survey, files: &[Wanted], known: &KnownPaths) -> Result<()> {
        let needed = size_of(files.iter().filter(|file| file.is_required));
        let (mut whole, limit) = (survey.kept_bytes + needed, self.settings.max_store_bytes);
        // No path is named, since an earlier call may have chosen it.
        if survey.crowded.iter().any(|(path, _)| self.to_blame(path).next().is_none()) {
            return Err(too_much("the write grants have too many files for the store".into()));
        }
        if whole > limit {
            // A command can make any number of files with the same content, which the store has only once.
            let seen = known.values().filter(|known| known.is_seen.load(Relaxed));
            let sizes: HashMap<_, _> = seen.filter_map(|known| Some((known.node.digest()?, known.node.size))).collect();
            whole = survey.kept_bytes.min(sizes.values().sum()) + needed;
        }
        if whole > limit {
            let [whole, limit] = [whole, limit].map(rough_size);
            return Err(too_much(format!("the files take {whole}, and the store may take only {limit}")));
        }
        self.store.check_disk(needed)
    }

    /// Deals with the paths that the walk did not come across, and says whether any has been removed.
    fn note_what_has_gone(&self, known: &KnownPaths, survey: &Survey) -> Result<bool> {
        let unlisted: HashMap<_, _> = survey.unlisted.iter().map(|(path, node)| (&**path, node.omission())).collect();
        let mut has_news = false;
        for (path, known) in known.iter().filter(|(_, known)| !known.is_seen.load(Relaxed)) {
            let path = Path::new(path);
            match path.ancestors().find_map(|above| *unlisted.get(above)?) {
                _ if !self.scope.covers(path) => {}
                // It may well be there, and be seen again.
                Some(Omission::Unreadable) => {}
                Some(_) => self.store.set_known(path, None)?,
                None => has_news |= self.note(path, Some(known.node), None)?,
            }
        }
        Ok(has_news)
    }

    /// Stores what a path is now, and says whether that differs from what it was.
    fn note(&self, path: &Path, before: Option<Node>, mut after: Option<Node>) -> Result<bool> {
        let differs = !is_same(before, after);
        if let Some(after) = &mut after {
            let is_suspect = self.scope.is_suspect(path);
            let is_planted = differs && (is_suspect || self.to_blame(path).any(|open| open.may_plant(path)));
            let is_brokered = self.to_blame(path).any(|open| open.scope.is_brokered(path));
            let stays_so = before.is_some_and(|it| it.is_a_commands && (it.content == after.content || is_brokered));
            after.is_a_commands = is_planted || stays_so;
        }
        if before != after {
            self.store.set_known(path, after)?;
        }
        if differs && !self.blamed.is_empty() {
            self.blame(&Edit { path: path.into(), before, after })?;
        }
        Ok(differs)
    }

    fn blame(&self, edit: &Edit) -> Result<()> {
        let blamed: Vec<_> = self.to_blame(&edit.path).collect();
        for open in &blamed {
            self.store.add_edit(open.key, edit)?;
            if blamed.len() > 1 {
                self.store.note_overlap(open.key)?;
            }
        }
        Ok(())
    }

    fn to_blame(&self, path: &Path) -> impl Iterator<Item = &OpenChange> {
        let is_restored = self.blamed.iter().any(|open| open.about.is_a_restore && open.scope.covers(path));
        self.blamed.iter().filter(move |open| open.about.is_a_restore == is_restored && open.scope.covers(path))
    }
}

fn size_of<'a>(files: impl Iterator<Item = &'a Wanted>) -> u64 {
    files.fold(0, |sum, file| sum.saturating_add(file.node.size))
}

pub(super) fn too_much(message: String) -> Problem {
    let hint = "Add to `leave_out`, or raise `max_store`, in ~/.config/touba/undo.toml. See docs/undo.md.";
    WorkspaceCode::StorageFailed.because(message, hint)
}
