//! Keeps a store within its age and its size.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::sys::statvfs::fstatvfs;
use touba_base::files::{open_directory, open_file_with, read_file};
use touba_base::units::rough_size;
use touba_base::{Result, WorkspaceCode, byte_lock};

use super::known::range_beneath;
use super::{DATABASE, LargeFiles, Lock, Store, bytes_of, now_ms, path_at};
use crate::changes::settings::Settings;

const DAY_MS: i64 = 24 * 60 * 60 * 1000;
/// A file that holds the workspace's path. Its mtime is the time at which all that the store holds will be too old.
const LABEL: &str = "workspace";
/// A snapshot leaves this much of its disk free, or else as much as it takes.
const RESERVE_BYTES: u64 = 1 << 30;

/// Changes that may be dropped: none of a command that still runs, and no undo that is still to be finished.
const CLOSED: &str = "recording NOT IN (SELECT recording FROM changes WHERE id IS NULL) \
                      AND about ->> 'is_unfinished' IS NULL";
/// The newest command stays whatever its size, with all of its steps.
const NOT_THE_NEWEST: &str = "recording IS NOT (SELECT recording FROM changes ORDER BY id DESC LIMIT 1)";

/// Gives the workspace that a store belongs to.
pub(in crate::changes) fn workspace_of(place: &Path) -> Option<PathBuf> {
    read_file(place.join(LABEL)).ok().filter(|path| !path.is_empty()).map(|path| OsString::from_vec(path).into())
}

impl Store {
    pub fn size(&self) -> Result<u64> {
        let sql = "SELECT (page_count - freelist_count) * page_size \
                   + (SELECT ifnull(sum(size), 0) FROM contents WHERE bytes IS NULL) \
                   FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        Ok(self.value::<i64>(sql, [])?.unwrap_or(0) as u64)
    }

    /// Gives the room on the store's disk.
    pub fn free_bytes(&self) -> u64 {
        match fstatvfs(&self.directory.0) {
            // A file system without a limit reports no blocks at all.
            Ok(disk) if disk.blocks() > 0 => disk.blocks_available().saturating_mul(disk.fragment_size()),
            _ => u64::MAX,
        }
    }

    /// Refuses to fill the disk with so many more bytes.
    pub fn check_disk(&self, needed: u64) -> Result<()> {
        let free = self.free_bytes();
        if needed.saturating_add(needed.min(RESERVE_BYTES)) <= free {
            return Ok(());
        }
        let ([needed, free], place) = ([needed, free].map(rough_size), self.place.display());
        let message = format!("a copy would take {needed}, and the disk of {place} has only {free} free");
        let hint = "Free some space, run `touba changes prune --all`, or set XDG_STATE_HOME to another disk.";
        Err(WorkspaceCode::StorageFailed.because(message, hint))
    }

    /// Drops what is too old, and then the oldest until a command's share of the store is free. It commits.
    ///
    /// `workspace` is the one whose store this is. What has been used from the time `in_use` on stays.
    pub fn keep_within(&self, settings: &Settings, workspace: Option<&Path>, in_use: i64) -> Result<()> {
        let now = now_ms();
        self.drop_older(in_use.min(now - settings.max_age_ms as i64), CLOSED)?;
        let target = settings.max_store_bytes - settings.share_of_a_command();
        let is_due = (now - self.counter("collected")?).abs() > DAY_MS;
        if is_due || self.size()? > target {
            self.collect()?;
        }
        while self.size()? > target
            && let Some(time) = self.end_of_the_oldest(in_use)?
        {
            self.drop_older(time, &format!("{CLOSED} AND {NOT_THE_NEWEST}"))?;
            self.collect()?;
        }
        if is_due || self.counter("max_age")? != settings.max_age_ms as i64 {
            self.set_counter("max_age", settings.max_age_ms as i64)?;
            self.write_label(workspace, settings.max_age_ms).map_err(|error| self.failed("write to", &error))?;
            remove_the_abandoned();
        }
        self.commit()
    }

    /// Drops all that is older than a time, and frees its room.
    pub fn prune(&self, time: i64) -> Result<()> {
        self.drop_older(time, CLOSED)?;
        self.collect()
    }

    /// Gives how many changes, archived versions and snapshots there are.
    pub fn count(&self) -> Result<u64> {
        let sql = "SELECT (SELECT count(*) FROM changes) + (SELECT count(*) FROM history) \
                   + (SELECT count(*) FROM snapshots)";
        Ok(self.value::<i64>(sql, [])?.unwrap_or(0) as u64)
    }

    /// Gives a time before which about a tenth of what may be dropped lies, if anything may.
    fn end_of_the_oldest(&self, in_use: i64) -> Result<Option<i64>> {
        let sql = format!(
            "SELECT at FROM (SELECT at FROM changes WHERE {CLOSED} AND {NOT_THE_NEWEST} UNION ALL SELECT at FROM history \
             UNION ALL SELECT at FROM snapshots UNION ALL SELECT at FROM roots) WHERE at < ? ORDER BY at"
        );
        let times = self.rows(&sql, [self.in_use_from(in_use)?], |row| row.get::<_, i64>(0))?;
        Ok(times.get(times.len() / 10).map(|time| time + 1))
    }

    /// A command that still runs relies on what is known of its roots.
    fn in_use_from(&self, time: i64) -> Result<i64> {
        let mut earliest = time;
        for open in self.open_changes()? {
            for root in open.scope.roots() {
                earliest =
                    earliest.min(self.value("SELECT at FROM roots WHERE path = ?", [bytes_of(root)])?.unwrap_or(time));
            }
        }
        Ok(earliest)
    }

    fn drop_older(&self, time: i64, which_changes: &str) -> Result<()> {
        self.run(&format!("DELETE FROM changes WHERE at < ? AND {which_changes}"), [time])?;
        self.run("DELETE FROM history WHERE at < ?", [time])?;
        self.run("DELETE FROM snapshots WHERE at < ?", [time])?;
        self.run("DELETE FROM roots WHERE at < ?", [self.in_use_from(time)?]).map(drop)
    }

    /// Removes the paths and contents that nothing needs any more. It commits.
    fn collect(&self) -> Result<()> {
        let mut roots = self.rows("SELECT path FROM roots", [], |row| path_at(row, 0))?;
        // A file tool's change is short, and is not among those.
        for open in self.open_changes()? {
            roots.extend(open.scope.roots().into_iter().map(Path::to_owned));
        }
        let mut needed = Vec::new();
        for root in &roots {
            needed.push([bytes_of(root).to_vec(), [bytes_of(root), b"\0"].concat()]);
            needed.push(range_beneath(root));
        }
        needed.sort();
        self.has_changed_known.set(true);
        let mut from = Vec::new();
        for [start, end] in needed {
            self.run("DELETE FROM known WHERE path >= ? AND path < ?", [&from, &start])?;
            from = from.max(end);
        }
        self.run("DELETE FROM known WHERE path >= ?", [from])?;

        let unused = "DELETE FROM contents WHERE rowid IN (SELECT rowid FROM contents WHERE digest NOT IN (\
            SELECT substr(node, 1, 32) FROM known UNION ALL SELECT substr(node, 1, 32) FROM snapshot_paths \
            UNION ALL SELECT substr(before, 1, 32) FROM edits WHERE before IS NOT NULL \
            UNION ALL SELECT substr(after, 1, 32) FROM edits WHERE after IS NOT NULL \
            UNION ALL SELECT digest FROM history WHERE digest IS NOT NULL))";
        self.run(unused, [])?;
        self.set_counter("collected", now_ms())?;
        self.commit()?;
        let large = self.rows("SELECT digest FROM contents WHERE bytes IS NULL", [], |row| row.get(0))?;
        self.large_files().retain(&large);
        Ok(())
    }

    fn write_label(&self, workspace: Option<&Path>, max_age_ms: u64) -> io::Result<()> {
        let mut label = open_file_with(File::options().write(true).create(true), self.place.join(LABEL))?;
        label.write_all(workspace.map_or(b"", bytes_of))?;
        // The store can be used for one more day before this is written again.
        label.set_modified(SystemTime::now() + Duration::from_millis(max_age_ms + 2 * DAY_MS as u64))
    }
}

/// Empties each store that has not been used for longer than its age. Its workspace may be long gone.
fn remove_the_abandoned() {
    for place in crate::changes::all_places() {
        let expiry = place.join(LABEL).metadata().and_then(|stat| stat.modified());
        if !expiry.is_ok_and(|time| time < SystemTime::now()) {
            continue;
        }
        let Ok(directory) = open_directory(&place).map(Lock) else { continue };
        let is_recording = || byte_lock::is_locked(&directory.0, byte_lock::RECORDING, byte_lock::RANGE_LENGTH);
        // A label whose time was never set ahead belongs to a copy, or to a Touba that was killed while it wrote that.
        let is_unused = || {
            let written = place.join(DATABASE).metadata().and_then(|stat| stat.modified());
            let expiry = place.join(LABEL).metadata().and_then(|stat| stat.modified());
            matches!((written, expiry), (Ok(written), Ok(expiry)) if written + Duration::from_millis(DAY_MS as u64) < expiry)
        };
        if directory.0.try_lock().is_ok() && !is_recording() && is_unused() {
            for name in [DATABASE, &format!("{DATABASE}-journal"), LABEL] {
                let _ = fs::remove_file(place.join(name));
            }
            LargeFiles::of(&place).retain(&[]);
        }
    }
}
