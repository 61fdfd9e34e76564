//! Keeps among the staged trees a file that Touba has made from others, so that it is checked and evicted as they are.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use touba_base::{Problem, Result};
use touba_resolve::{Pins, cache};

use super::{Lease, STORE, Staged, Wanted, reuse, stage};

const NAME: &str = "made";

/// A file in the cache, which stays there while this lives.
pub struct MadeFile {
    pub path: PathBuf,
    _lease: Lease,
}

impl MadeFile {
    /// Gives the file that was kept under a key, if it is still there and untouched.
    pub fn find(caches: &[PathBuf], key: &str) -> Option<Self> {
        let store = cache::open_first(caches).ok()?.join(STORE);
        let digest = fs::read_link(store.join("index").join(key)).ok()?;
        let wanted = Wanted { source: NAME.as_ref(), name: NAME.as_ref(), staged: &Staged::Text(Vec::new()) };
        reuse(&store.join("trees").join(digest), &[wanted]).map(Self::in_tree)
    }

    /// `key` is a digest of all that the content was made from.
    pub fn keep(caches: &[PathBuf], key: &str, content: Vec<u8>) -> Result<Self> {
        let root = Path::new("/");
        let lease = stage(caches, root, &[(root.join(NAME), Staged::Text(content))], &Pins::default())?;
        let link = cache::open_first(caches).map_err(Problem::exhausted)?.join(STORE).join("index").join(key);
        if let Some(digest) = lease.tree.parent().and_then(Path::file_name) {
            // Without the link, the file is only made again.
            let _ = fs::remove_file(&link);
            let _ = symlink(digest, &link);
        }
        Ok(Self::in_tree(lease))
    }

    fn in_tree(lease: Lease) -> Self {
        Self { path: lease.tree.join(NAME), _lease: lease }
    }
}
