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

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{File, FileTimes};
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{Mode, fstatat};
use sha2::{Digest, Sha256};
use touba_base::files::{open_directory, open_file, open_regular};
use touba_base::{Refusal, RefusalCode, Stamp};
use touba_policies::{MAX_STAGED_FILE_BYTES, Pins, Staged};

use crate::bubblewrap::unusable;
use crate::{cache, exhausted};

/// Past either bound, the trees that were used longest ago are removed.
const MAX_TREES: usize = 64;
const MAX_BYTES: u64 = 2 << 30;

pub(crate) enum Error {
    Refused(Refusal),
    /// The cache is of no use, which need not stop the call.
    Cache(io::Error),
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Cache(error)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => refusal,
            Error::Cache(error) => exhausted(error),
        }
    }
}

/// A staged tree that stays as it is while this lives.
pub(crate) struct Lease {
    pub tree: PathBuf,
    _lock: File,
}

/// Each entry has its real path, and its path beneath the tree's root.
type Content<'a> = [(&'a Path, &'a Path, &'a Staged)];

pub(crate) fn stage(
    caches: &[PathBuf],
    root: &Path,
    content: &[(PathBuf, Staged)],
    pins: &Pins,
) -> Result<Lease, Error> {
    let store = cache::open_first(caches)?.join("stage-v1");
    let (trees, index) = (store.join("trees"), store.join("index"));
    let skipped = root.join("").as_os_str().len();
    let content = content.iter().map(|(path, staged)| {
        (path.as_path(), Path::new(OsStr::from_bytes(&path.as_os_str().as_bytes()[skipped..])), staged)
    });
    let content: Vec<_> = content.collect();

    let link = index.join(fingerprint(&content, pins));
    if let Some(lease) = fs::read_link(&link).ok().and_then(|digest| reuse(&trees.join(digest), &content)) {
        return Ok(lease);
    }

    let sizes = content.iter().map(|(.., staged)| if let Staged::File(stamp) = staged { stamp.size } else { 0 });
    if sizes.sum::<u64>() > MAX_BYTES {
        let message = format!("the code beneath {} is larger than the limit of 2 GiB", root.display());
        return Err(RefusalCode::UnsupportedPolicy.because(message, "Grant its data with --read, not as code.").into());
    }
    tracing::debug!(files = content.len(), "staging");
    [&trees, &index].into_iter().try_for_each(fs::create_dir_all)?;
    let (mut draft, lock) = draft_in(&trees)?;
    let (digest, is_settled) = fill(draft.path(), &content, pins)?;
    let home = trees.join(&digest);
    let lease = reuse(&home, &content).unwrap_or_else(|| {
        // If a damaged tree of this name is still in use, the draft serves this call under its own name.
        remove_unused(&home);
        draft.disable_cleanup(true);
        let place = if fs::rename(draft.path(), &home).is_ok() { &home } else { draft.path() };
        Lease { tree: place.join("tree"), _lock: lock }
    });
    if is_settled {
        let _ = fs::remove_file(&link);
        let _ = symlink(&digest, &link);
    }
    evict(&trees, &index);
    Ok(lease)
}

fn draft_in(trees: &Path) -> io::Result<(tempfile::TempDir, File)> {
    let draft = tempfile::Builder::new().prefix("draft-").tempdir_in(trees)?;
    let lock = File::open(draft.path())?;
    lock.lock_shared()?;
    Ok((draft, lock))
}

fn reuse(home: &Path, content: &Content) -> Option<Lease> {
    let lock = open_directory(home).ok()?;
    lock.try_lock_shared().ok()?;
    // Between the open and the lock, the tree may have been removed and made again.
    if lock.metadata().ok()?.ino() != home.metadata().ok()?.ino() || !is_intact(home, content) {
        return None;
    }
    let _ = lock.set_modified(SystemTime::now());
    Some(Lease { tree: home.join("tree"), _lock: lock })
}

fn is_intact(home: &Path, content: &Content) -> bool {
    let (first, second) = content.split_at(if content.len() < 1000 { 0 } else { content.len() / 2 });
    let check = |part: &Content| part.is_empty() || is_untouched(home, part) == Some(true);
    std::thread::scope(|scope| {
        let helper = (!first.is_empty()).then(|| std::thread::Builder::new().spawn_scoped(scope, || check(first)).ok());
        check(second) && helper.flatten().map_or_else(|| check(first), |helper| helper.join().unwrap_or(false))
    })
}

/// Nobody can set a file's change time, so whatever was touched after `size` was written gives itself away.
fn is_untouched(home: &Path, content: &Content) -> Option<bool> {
    let sealed = Stamp::from(&home.join("size").metadata().ok()?).changed;
    let tree = open_directory(home.join("tree")).ok()?;
    let untouched = |directory: BorrowedFd, name: &Path| {
        let stat = fstatat(directory, name, AtFlags::AT_SYMLINK_NOFOLLOW | AtFlags::AT_EMPTY_PATH).ok()?;
        ((stat.st_ctime, stat.st_ctime_nsec) <= sealed).then_some(stat)
    };
    let mut directories = HashSet::new();
    let mut current: (&[u8], OwnedFd) = (b"", tree.try_clone().ok()?.into());
    for (_, name, staged) in content {
        let mut halves = name.as_os_str().as_bytes().rsplitn(2, |byte| *byte == b'/');
        let (file, directory) = (halves.next()?, halves.next().unwrap_or_default());
        if directory != current.0 || directories.is_empty() {
            let path = Path::new(OsStr::from_bytes(directory));
            path.ancestors()
                .take_while(|above| directories.insert(*above))
                .try_for_each(|above| untouched(tree.as_fd(), above).map(drop))?;
            current = (
                directory,
                openat(&tree, &Path::new(".").join(path), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).ok()?,
            );
        }
        let stat = untouched(current.1.as_fd(), OsStr::from_bytes(file).as_ref())?;
        if matches!(staged, Staged::File(stamp) if stamp.size != stat.st_size as u64) {
            return Some(false);
        }
    }
    Some(true)
}

/// Gives the digest, and whether the sources' stamps can be trusted to stand for it.
fn fill(draft: &Path, content: &Content, pins: &Pins) -> Result<(String, bool), Error> {
    let (tree, began) = (draft.join("tree"), SystemTime::now());
    let (mut digest, mut size, mut is_settled) = (Sha256::new(), 0, true);
    let (mut buffer, mut made) = (vec![0; 128 << 10], PathBuf::new());
    for (source, name, staged) in content {
        let path = tree.join(name);
        if let Some(directory) = path.parent().filter(|directory| *directory != made) {
            fs::create_dir_all(directory)?;
            made = directory.to_owned();
        }
        match staged {
            Staged::File(stamp) => {
                let (hash, copied) = copy(source, stamp, &path, &mut buffer)?;
                match pins.get(*source) {
                    Some(pin) if *pin != hash[..] => return Err(changed(source).into()),
                    Some(_) => {}
                    None => is_settled &= copied == *stamp && stamp.is_settled(began),
                }
                size += copied.size.next_multiple_of(4096);
                describe(
                    &mut digest,
                    name,
                    b'f',
                    &[&hash[..], &numbers(&[copied.mode.into(), copied.modified.0, copied.modified.1])].concat(),
                );
                continue;
            }
            Staged::Text(text) => fs::write(&path, text)?,
            Staged::Link(target) => symlink(target, &path)?,
            Staged::Directory => fs::create_dir_all(&path)?,
        }
        describe_staged(&mut digest, name, staged);
    }
    fs::write(draft.join("size"), size.to_string())?;
    Ok((hex::encode(digest.finalize()), is_settled))
}

/// Keeps the modification time, by which Python knows that its compiled files are current.
fn copy(source: &Path, stamp: &Stamp, path: &Path, buffer: &mut [u8]) -> Result<(Vec<u8>, Stamp), Error> {
    let unreadable = |error| Error::Refused(unusable(source, &error));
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
    output.set_permissions(fs::Permissions::from_mode(if stat.mode() & 0o111 == 0 { 0o644 } else { 0o755 }))?;
    output.set_times(FileTimes::new().set_modified(stat.modified()?))?;
    Ok((hash.finalize().to_vec(), Stamp::from(&stat)))
}

pub(crate) fn changed(source: &Path) -> Refusal {
    let message = format!("{} is not the file that was verified", source.display());
    RefusalCode::PathInvalid.because(message, "Run `touba prepare --mode check`.")
}

fn fingerprint(content: &Content, pins: &Pins) -> String {
    let mut digest = Sha256::new();
    for (source, name, staged) in content {
        match (staged, pins.get(*source)) {
            (Staged::File(stamp), Some(pin)) => {
                describe(&mut digest, name, b'p', &[&pin[..], &[u8::from(stamp.mode & 0o111 != 0)]].concat())
            }
            _ => describe_staged(&mut digest, name, staged),
        }
    }
    hex::encode(digest.finalize())
}

fn describe_staged(digest: &mut Sha256, name: &Path, staged: &Staged) {
    match staged {
        Staged::File(Stamp { device, inode, size, mode, modified, changed }) => {
            let (device, inode, size) = (*device as i64, *inode as i64, *size as i64);
            let stamp = [device, inode, size, (*mode).into(), modified.0, modified.1, changed.0, changed.1];
            describe(digest, name, b'f', &numbers(&stamp));
        }
        Staged::Text(text) => describe(digest, name, b't', text),
        Staged::Link(target) => describe(digest, name, b'l', target.as_os_str().as_bytes()),
        Staged::Directory => describe(digest, name, b'd', &[]),
    }
}

fn describe(digest: &mut Sha256, name: &Path, kind: u8, detail: &[u8]) {
    for part in [name.as_os_str().as_bytes(), &[0, kind], &detail.len().to_le_bytes(), detail] {
        digest.update(part);
    }
}

fn numbers(values: &[i64]) -> Vec<u8> {
    values.iter().map(|value| value.to_le_bytes()).collect::<Vec<_>>().into_flattened()
}

/// Also clears away the drafts of supervisors that were killed.
fn evict(trees: &Path, index: &Path) {
    let listed = |directory| fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut homes: Vec<_> =
        listed(trees).filter_map(|home| Some((home.metadata().ok()?.modified().ok()?, home))).collect();
    homes.sort_by(|a, b| b.cmp(a));
    let (mut total, mut count) = (0, 0);
    for (used, home) in &homes {
        let size: Option<u64> =
            open_file(home.join("size")).and_then(io::read_to_string).ok().and_then(|size| size.parse().ok());
        total += size.unwrap_or(0);
        // A draft is unlocked for an instant after it is made.
        let is_recent = used.elapsed().is_ok_and(|age| age < Duration::from_secs(10));
        let is_draft = home.file_name().is_some_and(|name| name.as_bytes().starts_with(b"draft-"));
        // Drafts go by their age, and take no tree's place.
        count += usize::from(!is_draft);
        if if is_draft || size.is_none() { !is_recent } else { count > MAX_TREES || total > MAX_BYTES } {
            remove_unused(home);
        }
    }
    for link in listed(index).filter(|link| fs::read_link(link).is_ok_and(|digest| !trees.join(digest).exists())) {
        let _ = fs::remove_file(link);
    }
}

fn remove_unused(home: &Path) {
    let Some(lock) = open_directory(home).ok().filter(|lock| lock.try_lock().is_ok()) else { return };
    let Ok(inode) = lock.metadata().map(|stat| stat.ino()) else { return };
    // Moved aside first, so that a new tree can take the name while this one is being emptied.
    let aside = home.with_file_name(format!("draft-removed-{inode}"));
    if home.metadata().is_ok_and(|stat| stat.ino() == inode) && fs::rename(home, &aside).is_ok() {
        let _ = fs::remove_dir_all(aside);
    }
}
