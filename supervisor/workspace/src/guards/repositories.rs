//! Finds the directories of a workspace that may be repositories. A directory is listed again only if it has changed.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::unistd::{AccessFlags, access, geteuid};
use touba_base::Stamp;

use super::set_aside::reopen;

/// A directory that holds none of these is no repository, bare or not, and has no records.
const SIGNS: [&str; 3] = [".git", "HEAD", ".touba"];

/// What each directory held when it was last listed.
#[derive(Default)]
pub(super) struct Repositories(HashMap<OsString, Listing>);

struct Listing {
    /// `None` if the directory was changing too fast to vouch for.
    stamp: Option<Stamp>,
    directories: Vec<OsString>,
    has_a_sign: bool,
}

/// What one walk has found.
#[derive(Default)]
pub(super) struct Survey {
    pub repositories: Vec<PathBuf>,
    /// Directories that cannot be listed, although a command could get into them.
    pub shut: Vec<PathBuf>,
}

impl Repositories {
    /// A directory that has been shut since `began`, in seconds, is opened again: a command may hide things so.
    pub fn find(&mut self, root: &Path, began: Option<i64>) -> Survey {
        let (mut known, now) = (std::mem::take(&mut self.0), SystemTime::now());
        let (mut found, mut pending) = (Survey::default(), vec![root.to_owned()]);
        while let Some(directory) = pending.pop() {
            let Some(stat) = directory.symlink_metadata().ok().filter(|stat| stat.is_dir()) else { continue };
            let is_own = stat.uid() == geteuid().as_raw();
            let is_shut =
                if is_own { stat.mode() & 0o500 != 0o500 } else { access(&directory, AccessFlags::R_OK).is_err() };
            let is_reopened = is_shut && began.is_some_and(|began| stat.ctime() >= began) && reopen(&directory).is_ok();
            if is_shut && !is_reopened && (is_own || access(&directory, AccessFlags::X_OK).is_ok()) {
                found.shut.push(directory.clone());
            }
            let stamp = Some(Stamp::from(&stat)).filter(|stamp| stamp.is_settled(now) && !is_shut);
            let kept = known.remove(directory.as_os_str()).filter(|listing| stamp.is_some() && listing.stamp == stamp);
            let listing = kept.unwrap_or_else(|| list(&directory, stamp));
            if listing.has_a_sign && directory != root {
                found.repositories.push(directory.clone());
            }
            pending.extend(listing.directories.iter().map(|name| directory.join(name)));
            self.0.insert(directory.into(), listing);
        }
        found.repositories.sort();
        found
    }
}

fn list(directory: &Path, stamp: Option<Stamp>) -> Listing {
    let mut listing = Listing { stamp, directories: Vec::new(), has_a_sign: false };
    let Ok(entries) = fs::read_dir(directory) else { return Listing { stamp: None, ..listing } };
    for entry in entries.flatten() {
        let name = entry.file_name();
        listing.has_a_sign |= SIGNS.iter().any(|sign| name.eq_ignore_ascii_case(sign));
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            listing.directories.push(name);
        }
    }
    listing
}
