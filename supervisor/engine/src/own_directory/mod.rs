//! What stands in for `/.touba` and for the scratch mount, where there are no mounts: directories in Touba's cache.
//!
//! ```text
//! run/ID.lock       locked by the supervisor for as long as it uses the rest
//! run/ID/           cannot be listed or watched, not even by its owner
//! run/ID/SECRET/    the files that Touba provides for one resolution
//! run/ID/SECRET/    the scratch space of one launch
//! ```
//!
//! Landlock does not govern `stat`. So it is the secret names that keep a call from looking for another's files.

mod removal;
mod scratch;

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Once;

use touba_base::paths::{absolute_variable, parent};
use touba_base::{RefusalCode, Result, text};
use touba_resolve::{Node, View, cache};

use self::removal::remove_tree;
pub(crate) use self::scratch::Scratch;

const LOCK_EXTENSION: &str = "lock";
/// A cache with a longer path is the last choice, unless the operator has named it. `TMPDIR` adds 29 bytes and Chromium 46, of the 107 that the path of a
/// Unix socket may have.
const LONGEST_CACHE_PATH: usize = 32;

/// The directory of one resolution. Dropping this removes it.
#[derive(Debug)]
pub(crate) struct OwnDirectory {
    pub files: PathBuf,
    _lock: File,
}

impl OwnDirectory {
    pub fn make(caches: &[PathBuf]) -> Result<Self> {
        let mut caches = caches.to_vec();
        if absolute_variable("XDG_CACHE_HOME").is_none() {
            caches.sort_by_key(|cache| cache.as_os_str().len() > LONGEST_CACHE_PATH);
        }
        cache::open_first(&caches).and_then(|cache| Self::make_in(&cache.join("run"))).map_err(|error| {
            let message = format!("cannot make scratch space in Touba's cache: {}", text::cause(&error));
            RefusalCode::Unavailable
                .because(message, "Set XDG_CACHE_HOME to a directory where you can write and run files.")
        })
    }

    fn make_in(place: &Path) -> io::Result<Self> {
        static SWEEP: Once = Once::new();
        fs::create_dir_all(place)?;
        SWEEP.call_once(|| remove_abandoned(place));
        loop {
            let outer = place.join(random_name::<5>()?);
            let lock = File::create_new(outer.with_extension(LOCK_EXTENSION))?;
            lock.lock()?;
            // Another supervisor may have taken the file for an abandoned one before it was locked.
            if lock.metadata()?.nlink() > 0 {
                let own = Self { files: outer.join(random_name::<12>()?), _lock: lock };
                DirBuilder::new().mode(0o300).create(&outer)?;
                fs::create_dir(&own.files)?;
                return Ok(own);
            }
        }
    }

    /// Writes the files that a view has here.
    pub fn provide(&self, view: &View) -> io::Result<()> {
        for (path, entry) in view.tree.beneath(&self.files) {
            if let Node::Text(text) = &entry.node {
                fs::create_dir_all(parent(path))?;
                fs::write(path, text)?;
            }
        }
        Ok(())
    }
}

impl Drop for OwnDirectory {
    fn drop(&mut self) {
        remove_with_its_lock(parent(&self.files));
    }
}

/// Removes what supervisors have left that were killed.
fn remove_abandoned(place: &Path) {
    for path in fs::read_dir(place).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.extension() == Some(LOCK_EXTENSION.as_ref())
            && let Ok(lock) = File::open(&path)
            && lock.try_lock().is_ok()
        {
            remove_with_its_lock(&path.with_extension(""));
        }
    }
}

fn remove_with_its_lock(outer: &Path) {
    if remove_tree(outer) {
        let _ = fs::remove_file(outer.with_extension(LOCK_EXTENSION));
    }
}

/// Each character has six random bits. The names are short because a Unix socket's whole path must be.
pub(crate) fn random_name<const LENGTH: usize>() -> io::Result<String> {
    const CHARACTERS: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
    let mut bytes = [0; LENGTH];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes.iter().map(|byte| char::from(CHARACTERS[usize::from(byte % 64)])).collect())
}
