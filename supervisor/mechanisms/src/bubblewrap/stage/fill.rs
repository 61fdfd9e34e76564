//! Copies the wanted entries into a new tree.

use std::fs::{self, File, FileTimes, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest, Sha256};
use touba_base::Stamp;
use touba_base::files::open_regular;
use touba_base::paths::parent;
use touba_resolve::Pins;

use super::digest::TreeDigest;
use super::{StageError, Wanted, changed, unusable};
use crate::bubblewrap::mounts::{MAX_STAGED_FILE_BYTES, Staged};

const BLOCK_BYTES: u64 = 4096;

pub(super) struct Filled {
    pub digest: String,
    /// Whether the sources' stamps can be trusted to stand for that digest. A file that has only just been changed
    /// can change again without a new stamp.
    pub is_settled: bool,
}

pub(super) fn fill(draft: &Path, wanted: &[Wanted], pins: &Pins) -> Result<Filled, StageError> {
    let (tree, began) = (draft.join("tree"), SystemTime::now());
    let (mut digest, mut size, mut is_settled) = (TreeDigest::default(), 0, true);
    let mut buffer = vec![0; 128 << 10];
    let mut last_directory = PathBuf::new();
    for Wanted { source, name, staged } in wanted {
        let path = tree.join(name);
        if parent(&path) != last_directory {
            last_directory = parent(&path).to_owned();
            fs::create_dir_all(&last_directory)?;
        }
        match staged {
            Staged::File(stamp) => {
                let (hash, copied) = copy(source, stamp, &path, &mut buffer)?;
                match pins.get(*source) {
                    Some(pin) if *pin != hash[..] => return Err(changed(source).into()),
                    Some(_) => {}
                    None => is_settled &= copied == *stamp && stamp.is_settled(began),
                }
                size += copied.size.next_multiple_of(BLOCK_BYTES);
                digest.add_copied(name, &hash, &copied);
                continue;
            }
            Staged::Text(text) => fs::write(&path, text)?,
            Staged::Link(target) => symlink(target, &path)?,
            Staged::Directory => fs::create_dir_all(&path)?,
        }
        digest.add_staged(name, staged);
    }
    fs::write(draft.join("size"), size.to_string())?;
    Ok(Filled { digest: digest.finish(), is_settled })
}

/// Gives the hash of what it copied, and the source's stamp afterwards. The copy keeps the modification time, by which
/// Python knows that its compiled files are current.
fn copy(source: &Path, stamp: &Stamp, path: &Path, buffer: &mut [u8]) -> Result<(Vec<u8>, Stamp), StageError> {
    let unreadable = |error| StageError::Refused(unusable(source, &error));
    let mut input = open_regular(source).map_err(unreadable)?.take(MAX_STAGED_FILE_BYTES.max(stamp.size) + 1);
    let (mut output, mut hash) = (File::create_new(path)?, Sha256::new());
    while let length @ 1.. = input.read(buffer).map_err(unreadable)? {
        hash.update(&buffer[..length]);
        output.write_all(&buffer[..length])?;
    }
    if input.limit() == 0 {
        return Err(unreadable(io::Error::other("it grew while it was being staged")));
    }
    let stat = input.get_ref().metadata().map_err(unreadable)?;
    output.set_permissions(Permissions::from_mode(if stat.mode() & 0o111 == 0 { 0o644 } else { 0o755 }))?;
    output.set_times(FileTimes::new().set_modified(stat.modified()?))?;
    Ok((hash.finalize().to_vec(), Stamp::from(&stat)))
}
