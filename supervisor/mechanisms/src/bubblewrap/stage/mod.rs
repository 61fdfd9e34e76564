//! Copies many files into the cache once, so that one mount can show exactly those files.
//!
//! ```text
//! stage-v1/trees/DIGEST/tree     the copy; DIGEST is the SHA-256 of its names, modes, times and bytes
//! stage-v1/trees/DIGEST/size     its size in bytes, written last
//! stage-v1/index/FINGERPRINT     a link to DIGEST; FINGERPRINT covers each source's inode, size and times
//! ```
//!
//! Every call looks at every source, so a changed file has another fingerprint, and at every copy, so a damaged
//! tree is made again. A tree in use holds a shared lock, and removing one takes an exclusive lock.
//!
//! A locked file enters the fingerprint by its SHA-256, and is checked against that as it is copied. So its tree is
//! still found when the source has changed since it was verified.

mod digest;
mod evict;
mod fill;
mod intact;
mod made;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use touba_base::files::open_directory;
use touba_base::{Problem, RefusalCode, text};
use touba_resolve::{Pins, cache};

use self::evict::{DRAFT_PREFIX, MAX_BYTES, evict, remove_unused};
pub use self::made::MadeFile;
use super::mounts::Staged;

const STORE: &str = "stage-v1";

/// Why files could not be staged.
pub(super) enum StageError {
    Refused(Problem),
    /// The cache is of no use, which need not stop the call.
    Cache(io::Error),
}

impl From<Problem> for StageError {
    fn from(refusal: Problem) -> Self {
        Self::Refused(refusal)
    }
}

impl From<io::Error> for StageError {
    fn from(error: io::Error) -> Self {
        Self::Cache(error)
    }
}

impl From<StageError> for Problem {
    fn from(error: StageError) -> Self {
        match error {
            StageError::Refused(refusal) => refusal,
            StageError::Cache(error) => Self::exhausted(error),
        }
    }
}

/// A staged tree that stays as it is while this lives.
pub struct Lease {
    pub(super) tree: PathBuf,
    _lock: File,
}

/// One entry of the tree that is wanted.
struct Wanted<'a> {
    /// Its real path on the host.
    source: &'a Path,
    /// Its path beneath the tree's root.
    name: &'a Path,
    staged: &'a Staged,
}

/// Gives a tree that has exactly this content, which lies beneath `root`. It is made only if the cache has none.
pub(super) fn stage(
    caches: &[PathBuf],
    root: &Path,
    content: &[(PathBuf, Staged)],
    pins: &Pins,
) -> Result<Lease, StageError> {
    let store = cache::open_first(caches)?.join(STORE);
    let (trees, index) = (store.join("trees"), store.join("index"));
    // `strip_prefix` compares name by name, which is slow for 50,000 files.
    let root_length = root.join("").as_os_str().len();
    let mut wanted = Vec::with_capacity(content.len());
    for (source, staged) in content {
        let name = Path::new(OsStr::from_bytes(&source.as_os_str().as_bytes()[root_length..]));
        wanted.push(Wanted { source, name, staged });
    }

    let link = index.join(digest::fingerprint(&wanted, pins));
    if let Ok(digest) = fs::read_link(&link)
        && let Some(lease) = reuse(&trees.join(digest), &wanted)
    {
        return Ok(lease);
    }

    refuse_too_large(root, &wanted)?;
    tracing::debug!(files = wanted.len(), "staging");
    fs::create_dir_all(&trees)?;
    fs::create_dir_all(&index)?;
    let mut draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempdir_in(&trees)?;
    let lock = File::open(draft.path())?;
    lock.lock_shared()?;
    let filled = fill::fill(draft.path(), &wanted, pins)?;
    let home = trees.join(&filled.digest);
    let lease = reuse(&home, &wanted).unwrap_or_else(|| {
        // If a damaged tree of this name is still in use, the draft serves this call under its own name.
        remove_unused(&home);
        draft.disable_cleanup(true);
        let place = if fs::rename(draft.path(), &home).is_ok() { &home } else { draft.path() };
        Lease { tree: place.join("tree"), _lock: lock }
    });
    if filled.is_settled {
        let _ = fs::remove_file(&link);
        let _ = symlink(&filled.digest, &link);
    }
    evict(&trees, &index);
    Ok(lease)
}

fn refuse_too_large(root: &Path, wanted: &[Wanted]) -> Result<(), Problem> {
    let sizes = wanted.iter().map(|entry| if let Staged::File(stamp) = entry.staged { stamp.size } else { 0 });
    if sizes.sum::<u64>() > MAX_BYTES {
        let message = format!("the code beneath {} is larger than the limit of 2 GiB", root.display());
        return Err(RefusalCode::UnsupportedPolicy.because(message, "Grant its data with --read, not as code."));
    }
    Ok(())
}

/// Leases a tree that the cache has, if it is still what was put there.
fn reuse(home: &Path, wanted: &[Wanted]) -> Option<Lease> {
    let lock = open_directory(home).ok()?;
    lock.try_lock_shared().ok()?;
    // Between the open and the lock, the tree may have been removed and made again.
    if lock.metadata().ok()?.ino() != home.metadata().ok()?.ino() || !intact::is_intact(home, wanted) {
        return None;
    }
    // Eviction goes by this time.
    let _ = lock.set_modified(SystemTime::now());
    Some(Lease { tree: home.join("tree"), _lock: lock })
}

/// Refuses a locked file that is not what its pin says.
pub(crate) fn changed(source: &Path) -> Problem {
    let message = format!("{} is not the file that was verified", source.display());
    RefusalCode::PathInvalid.because(message, "Run `touba prepare --mode check`.")
}

/// Refuses a file that was there when the policy was resolved, and cannot be opened now.
pub(crate) fn unusable(path: &Path, error: &io::Error) -> Problem {
    if error.raw_os_error() == Some(libc::EMFILE) {
        return Problem::exhausted(nix::errno::Errno::EMFILE);
    }
    let message = format!("cannot use {}: {}", path.display(), text::cause(error));
    RefusalCode::PathInvalid.because(message, "Check your own access to it. If it was being replaced, try again.")
}
