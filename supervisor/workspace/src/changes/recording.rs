//! Records one command, as one change or in steps.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::Arc;
use std::time::{Duration, Instant};

use touba_base::files::open_directory;
use touba_base::text::shorten;
use touba_base::{Redactor, Result, WorkspaceCode, byte_lock};
use touba_resolve::View;

use super::closing::{Mark, allowance_now, close, recover};
use super::node::{Edit, file_clock};
use super::progress::Progress;
use super::scan::{Purpose, Scan, Scanned};
use super::scope::Scope;
use super::settings::Settings;
use super::store::{About, Kind, OpenChange, Store, now_ms};
use super::summary::{ChangeSummary, merge};
use super::walk::KnownPaths;
use super::{place_of, watcher};
use crate::guards::Obeyed;

/// So many words of a command are kept.
const MAX_WORDS: usize = 64;
/// A step ends when the files have been left alone for a while, or else after this long.
const LONGEST_STEP: Duration = Duration::from_secs(30);

/// What is to be recorded.
pub struct Subject {
    about: About,
    scope: Scope,
    redactor: Redactor,
    /// Whether the caller has asked for that, so that the user's settings cannot turn it off.
    is_asked_for: bool,
    /// The write grants that the handler cannot read.
    write_only: Vec<PathBuf>,
}

impl Subject {
    /// The write grants of a handler. `command` says what that is, for a person.
    pub fn of(view: &View, command: &[OsString], is_asked_for: bool) -> Self {
        let redactor = view.secrets.redactor_of_those_set(&view.policy.secrets);
        let word = |word: &OsString| shorten(&redactor.text(&word.to_string_lossy()));
        let mut words: Vec<_> = command.iter().take(MAX_WORDS).map(word).collect();
        if command.len() > MAX_WORDS {
            words.push("…".into());
        }
        let about = About {
            kind: Kind::Command,
            command: words,
            workspace: view.base.clone().into(),
            roots: view.write_grants.iter().map(OsString::from).collect(),
            unsought_secrets: view.policy.secrets.clone(),
            ..About::default()
        };
        let write_only = view.write_grants.iter().filter(|grant| !view.may_read(grant)).cloned().collect();
        Self { about, scope: Scope::writable(view, &view.write_grants), redactor, is_asked_for, write_only }
    }

    /// The restoring of a lasting sandbox's snapshot. That can take the user's own work, so it is always recorded.
    /// `is_recorded` says whether the sandbox itself is.
    pub fn of_a_restore(view: &View, is_recorded: bool) -> Self {
        let mut subject = Self::of(view, &["(restore a snapshot)".into()], true);
        subject.about.is_a_restore = true;
        if !is_recorded {
            subject.scope.suspects = Obeyed::find(&view.write_grants, &view.base, &[]).into_paths();
        }
        subject
    }
}

/// A command that is being recorded. If this is dropped before [`Self::end`], its watcher closes the change.
pub struct Recording {
    place: PathBuf,
    number: i64,
    redactor: Redactor,
    write_only: Vec<PathBuf>,
    /// How many more bytes the command may add to the store.
    allowance: u64,
    /// When the present step was first seen to change something.
    step_began: Option<Instant>,
    /// What the store knew after the last scan, with the version of that.
    known: Option<(KnownPaths, i64)>,
    supervisors_mark: OwnedFd,
    sandboxes_mark: Arc<OwnedFd>,
    watcher: Option<Child>,
}

pub(super) fn new_recording_number() -> i64 {
    let random = u64::from_str_radix(&touba_records::random_hex::<8>(), 16).expect("that is hexadecimal");
    (random % Mark::MAX_RECORDING as u64) as i64
}

impl Recording {
    /// Takes the snapshot, which is on the disk when this returns. Gives `None` if the user has turned recording off.
    pub fn begin(
        Subject { mut about, scope, redactor, is_asked_for, write_only }: Subject,
        progress: &Progress,
    ) -> Result<Option<Self>> {
        let workspace = PathBuf::from(&about.workspace);
        let settings = Settings::load(Some(&workspace))?;
        if !is_asked_for && !settings.by_default {
            return Ok(None);
        }
        let store = Store::open(&place_of(Some(&workspace))?, progress)?;
        let running = recover(&store, progress)?;
        let in_use = now_ms();
        store.note_use_of(&scope)?;
        // What had no room earlier gets it only in a store that is half empty.
        let allowance = (settings.max_store_bytes / 2).saturating_sub(store.size()?);
        let (store, purpose) = (&store, Purpose::Before);
        let scanned = Scan {
            store,
            workspace: &workspace,
            scope: &scope,
            settings: &settings,
            purpose,
            blamed: &running,
            allowance,
            progress,
        }
        .run()?;

        let number = new_recording_number();
        let take = |mark: Mark| {
            let directory = open_directory(&store.place)?;
            byte_lock::lock(&directory, mark.offset(number))?;
            Ok(OwnedFd::from(directory))
        };
        let failed = |error| store.failed("lock", &error);
        let (supervisors_mark, sandboxes_mark) =
            (take(Mark::Supervisor).map_err(failed)?, take(Mark::Sandbox).map_err(failed)?);
        about.command_began = file_clock();
        about.began = about.command_began;
        let change = store.open_change(number, about, scope, settings)?;
        store.keep_within(&change.settings, Some(&workspace), in_use)?;
        Ok(Some(Self {
            place: store.place.clone(),
            number,
            redactor,
            write_only,
            allowance: change.settings.share_of_a_command(),
            step_began: None,
            known: scanned.known.zip(Some(store.known_version()?)),
            supervisors_mark,
            sandboxes_mark: sandboxes_mark.into(),
            watcher: watcher::start(&store.place, number),
        }))
    }

    /// The lock that says that the command may still write. Its launcher is to hold it, and no handler may get it.
    pub fn mark(&self) -> Arc<OwnedFd> {
        self.sandboxes_mark.clone()
    }

    /// Looks at the files while the command runs. If they have changed and come to rest, that becomes a change.
    ///
    /// It gives the time that a look takes when there is nothing to copy.
    pub fn step(&mut self) -> Result<Duration> {
        self.step_within(LONGEST_STEP)
    }

    /// Makes a change of all that has happened so far, even if more is happening.
    pub fn end_step(&mut self) -> Result<()> {
        self.step_within(Duration::ZERO).map(drop)
    }

    fn step_within(&mut self, longest: Duration) -> Result<Duration> {
        let (store, change, scanned) = self.scan(false)?;
        if store.has_edits(change.key)? {
            let began = self.step_began.get_or_insert_with(Instant::now);
            if !scanned.has_news || began.elapsed() >= longest {
                let about = About { began: file_clock(), ..change.about.clone() };
                close(&store, &change, &scanned.unlisted, Some(&self.redactor))?;
                store.open_change(self.number, about, change.scope, change.settings)?;
                self.step_began = None;
            }
        }
        store.commit()?;
        self.known = scanned.known.zip(Some(store.known_version()?));
        Ok(scanned.walk_time)
    }

    /// Closes the last change, and sums up all. Call this when no process of the command's is left.
    pub fn end(&mut self) -> Result<Option<ChangeSummary>> {
        let (store, change, scanned) = self.scan(true)?;
        close(&store, &change, &scanned.unlisted, Some(&self.redactor))?;
        store.commit()?;
        // To free this takes milliseconds, for which the caller need not wait.
        self.known = scanned.known.zip(Some(store.known_version()?));
        if let Some(mut watcher) = self.watcher.take() {
            let _ = watcher.kill();
            let _ = watcher.wait();
        }

        let steps = store.changes_of(self.number)?;
        let (Some(first), Some(last)) = (steps.first(), steps.last()) else { return Ok(None) };
        let edits: Vec<_> = steps.iter().map(|step| store.edits(step.key)).collect::<Result<_>>()?;
        let (edits, _) = merge(edits);
        let mut summary = ChangeSummary::of(last.id, &edits, Path::new(&change.about.workspace), &self.redactor);
        if edits.iter().any(|edit| self.could_reveal(edit)) {
            summary.drop_paths();
        }
        Ok(Some(ChangeSummary { first_id: (first.id != last.id).then(|| first.id.to_string()), ..summary }))
    }

    /// By moving a directory that it cannot list, a handler would have the names in it listed.
    fn could_reveal(&self, Edit { path, before, after }: &Edit) -> bool {
        let has_lost_its_place = before.is_some_and(|before| after.is_none_or(|after| after.inode != before.inode));
        has_lost_its_place && self.write_only.iter().any(|grant| path.starts_with(grant))
    }

    fn scan(&mut self, has_ended: bool) -> Result<(Store, OpenChange, Scanned)> {
        let lost = || {
            let message = format!("{} was emptied while the command ran", self.place.display());
            WorkspaceCode::RecordNotFound.because(message, "Remove records only while nothing runs.")
        };
        let store = Store::existing(&self.place)?.ok_or_else(lost)?;
        let progress = Progress::default();
        let running = recover(&store, &progress)?;
        let change = running.iter().find(|open| open.recording == self.number).ok_or_else(lost)?.clone();
        let purpose = if has_ended { Purpose::After(change.about.command_began) } else { Purpose::Meanwhile };
        let allowance = self.allowance.min(allowance_now(&store, &change)?);
        let version = store.known_version()?;
        let known = self.known.take().filter(|(_, its_version)| *its_version == version).map(|(known, _)| known);
        let scanned = Scan { purpose, allowance, ..Scan::of(&store, &change, &running, &progress) }.run_from(known)?;
        self.allowance -= allowance - scanned.allowance;
        Ok((store, change, scanned))
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        // A child that is being started has a copy of the descriptor, so closing it would not be enough.
        byte_lock::unlock(&self.supervisors_mark, Mark::Supervisor.offset(self.number));
        if let Some(mut watcher) = self.watcher.take() {
            // Waiting closes its input, which sets it to work.
            let _ = std::thread::Builder::new().spawn(move || watcher.wait());
        }
    }
}
