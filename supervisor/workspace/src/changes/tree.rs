//! Reaches into a tree that a handler may be changing. No link is ever followed, so no path leads anywhere else.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata, ReadDir};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::unistd::geteuid;
use touba_base::files::open_exactly;

use super::node::Node;
use crate::guards::set_mode;

/// The kernel takes no longer path at once.
const MAX_PIECE_BYTES: usize = 4000;
/// What lies deeper is left out. Each path is stored whole, so the cost grows with the square of the depth.
pub(super) const MAX_PATH_BYTES: usize = 16 << 10;

/// A directory beneath which paths are looked up. They begin with `/`, which stands for that directory.
pub struct Tree {
    top: File,
    /// The one file system that counts, if mounts are not to be entered.
    device: Option<u64>,
}

impl Tree {
    /// This host's files.
    pub(super) fn host() -> io::Result<Self> {
        Ok(Self { top: open_exactly("/".as_ref(), OFlag::O_PATH)?.into(), device: None })
    }

    /// A sandbox's scratch space. What is mounted in it is no part of it.
    pub(super) fn scratch(top: &OwnedFd) -> io::Result<Self> {
        let top = File::from(top.try_clone()?);
        Ok(Self { device: Some(top.metadata()?.dev()), top })
    }

    pub(super) fn includes(&self, stat: &Metadata) -> bool {
        self.device.is_none_or(|device| device == stat.dev())
    }

    pub(super) fn open(&self, path: &Path, flags: OFlag) -> io::Result<File> {
        let mut resolve = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS;
        resolve.set(ResolveFlag::RESOLVE_NO_XDEV, self.device.is_some());
        let open = |above: &Option<File>, piece: &[u8], flags: OFlag| {
            let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC | OFlag::O_NOFOLLOW).resolve(resolve);
            openat2(above.as_ref().unwrap_or(&self.top), OsStr::from_bytes(piece), how).map(File::from)
        };
        let mut rest = path.as_os_str().as_bytes().strip_prefix(b"/").ok_or(io::ErrorKind::InvalidInput)?;
        let mut above = None;
        while rest.len() > MAX_PIECE_BYTES {
            let cut = rest[..MAX_PIECE_BYTES].iter().rposition(|byte| *byte == b'/');
            let cut = cut.ok_or(io::ErrorKind::InvalidFilename)?;
            above = Some(open(&above, &rest[..cut], OFlag::O_PATH | OFlag::O_DIRECTORY)?);
            rest = &rest[cut + 1..];
        }
        Ok(open(&above, if rest.is_empty() { b"." } else { rest }, flags)?)
    }

    pub(super) fn directory(&self, path: &Path) -> io::Result<File> {
        self.open(path, OFlag::O_PATH | OFlag::O_DIRECTORY)
    }

    /// Describes a path, or the link at its end. Gives `None` if it is absent.
    pub(super) fn stat(&self, path: &Path) -> io::Result<Option<Metadata>> {
        match self.open(path, OFlag::O_PATH) {
            Ok(file) => file.metadata().map(Some),
            Err(error) if has_gone(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) fn has(&self, path: &Path) -> bool {
        self.open(path, OFlag::O_PATH).is_ok()
    }

    /// Lists a directory. Each entry's `metadata` is looked up in that very directory, and follows no link.
    pub(super) fn list(&self, path: &Path) -> io::Result<ReadDir> {
        let directory = self.directory(path)?;
        fs::read_dir(format!("/proc/self/fd/{}", directory.as_raw_fd()))
    }

    /// Opens a regular file for reading, even one of the user's own whose mode forbids that.
    pub(super) fn read(&self, path: &Path) -> io::Result<File> {
        let file = match self.open(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => self.read_against_its_mode(path)?,
            opened => opened?,
        };
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    fn read_against_its_mode(&self, path: &Path) -> io::Result<File> {
        let held = self.open(path, OFlag::O_PATH)?;
        let stat = held.metadata()?;
        if !stat.is_file() || set_mode(&held, stat.mode() | 0o400).is_err() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let file = File::open(format!("/proc/self/fd/{}", held.as_raw_fd()));
        set_mode(&held, stat.mode())?;
        file
    }
}

/// Whether an error means that a path no longer leads to what was seen there.
pub(super) fn has_gone(error: &io::Error) -> bool {
    let causes = [libc::ENOTDIR, libc::ELOOP, libc::ENXIO, libc::ESTALE];
    error.kind() == io::ErrorKind::NotFound || error.raw_os_error().is_some_and(|errno| causes.contains(&errno))
}

/// The user's own directories whose modes are lifted for now. Otherwise `chmod 0` would hide what a command has done.
/// Dropping this puts the modes back.
pub(super) struct LiftedModes<'a> {
    tree: &'a Tree,
    /// The permission bits that each had, and those that it was given.
    lifted: Mutex<BTreeMap<PathBuf, (u32, u32)>>,
}

impl<'a> LiftedModes<'a> {
    pub fn new(tree: &'a Tree) -> Self {
        Self { tree, lifted: Mutex::default() }
    }

    /// Gives a directory's owner these bits, if that is this account and it lacks them.
    pub fn lift(&self, path: &Path, directory: &Node, bits: u32) {
        if !lacks(directory, bits) {
            return;
        }
        let (had, given) = (directory.permissions(), directory.permissions() | bits);
        if self.tree.directory(path).and_then(|held| set_mode(&held, given)).is_ok() {
            self.lifted.lock().unwrap_or_else(PoisonError::into_inner).insert(path.into(), (had, given));
        }
    }
}

/// Whether this account owns a directory, and is kept out of it for the lack of some of these bits.
pub(super) fn lacks(directory: &Node, bits: u32) -> bool {
    directory.mode & bits != bits && directory.user == geteuid().as_raw()
}

impl Drop for LiftedModes<'_> {
    fn drop(&mut self) {
        let lifted = self.lifted.get_mut().unwrap_or_else(PoisonError::into_inner);
        for (path, (had, given)) in lifted.iter().rev() {
            let Ok(held) = self.tree.directory(path) else { continue };
            // Somebody else may have set another mode meanwhile.
            if held.metadata().is_ok_and(|stat| stat.mode() & 0o7777 == *given) {
                let _ = set_mode(&held, *had);
            }
        }
    }
}
