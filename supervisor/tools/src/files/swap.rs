//! Replaces a file in one step, unless somebody else has changed it since it was read.

use std::ffi::OsStr;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt as _, MetadataExt, PermissionsExt, fchown};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, RenameFlags, openat, renameat, renameat2};
use nix::sys::stat::{Mode, fstatat};
use nix::unistd::{UnlinkatFlags, linkat, unlinkat};
use xattr::FileExt as _;

use super::sys::FileLease;

/// A file as it was read.
pub(crate) struct FileVersion {
    pub file: File,
    pub stat: Metadata,
    pub bytes: Vec<u8>,
}

/// A name in a directory of the workspace.
pub(super) struct Slot<'a> {
    pub directory: File,
    pub name: &'a OsStr,
    /// The name that new content has on its way in. It is the same for every write to this workspace, so that the next
    /// clears away what a kill has left.
    pub draft_name: String,
}

/// New content that is on the disk. Where the file system allows, it has no name yet, and so vanishes with a kill.
pub(super) struct Replacement<'a> {
    slot: &'a Slot<'a>,
    file: File,
    is_named: bool,
}

impl FileVersion {
    fn is_unchanged(&self) -> bool {
        let mut now = vec![0; self.bytes.len()];
        let is_alike = |stat: Metadata| stat.len() == now.len() as u64 && stat.mode() == self.stat.mode();
        self.file.metadata().is_ok_and(is_alike) && self.file.read_exact_at(&mut now, 0).is_ok() && now == self.bytes
    }
}

impl Slot<'_> {
    /// Puts new content on the disk. It gets the old file's attributes or, for a new file, `mode` or else the usual
    /// one.
    pub fn draft(&self, bytes: &[u8], old: Option<&FileVersion>, mode: Option<u32>) -> io::Result<Replacement<'_>> {
        let _ = self.unlink(self.draft_name.as_ref());
        let mode = old.map(|old| old.stat.mode()).or(mode);
        let (flags, initial) = (OFlag::O_WRONLY | OFlag::O_CLOEXEC, if mode.is_some() { 0o600 } else { 0o666 });
        let open = |name: &str, more| openat(&self.directory, name, flags | more, Mode::from_bits_truncate(initial));
        let (file, is_named) = match open(".", OFlag::O_TMPFILE) {
            Err(Errno::EOPNOTSUPP) => (open(&self.draft_name, OFlag::O_CREAT | OFlag::O_EXCL)?, true),
            file => (file?, false),
        };
        let mut draft = Replacement { slot: self, file: file.into(), is_named };
        draft.file.write_all(bytes)?;
        if let Some(old) = old {
            copy_attributes(old, &draft.file);
        }
        if let Some(mode) = mode {
            // The kernel too takes the set-id bits from a file that is written.
            draft.file.set_permissions(Permissions::from_mode(mode & 0o1777))?;
        }
        draft.file.sync_all()?;
        Ok(draft)
    }

    /// Removes the file. Returns false, and does nothing, if it is no longer `old`.
    pub fn remove(&self, old: &FileVersion) -> io::Result<bool> {
        let lease = FileLease::take(&old.file);
        if lease.is_none() || !old.is_unchanged() || !self.holds(self.name, old) {
            return Ok(false);
        }
        self.unlink(self.name)?;
        Ok(true)
    }

    /// Says whether a name in the directory is the very file that was read.
    fn holds(&self, name: &OsStr, version: &FileVersion) -> bool {
        let stat = fstatat(&self.directory, name, AtFlags::AT_SYMLINK_NOFOLLOW);
        stat.is_ok_and(|stat| (stat.st_dev, stat.st_ino) == (version.stat.dev(), version.stat.ino()))
    }

    fn unlink(&self, name: &OsStr) -> nix::Result<()> {
        unlinkat(&self.directory, name, UnlinkatFlags::NoRemoveDir)
    }

    fn rename_draft(&self, flags: RenameFlags) -> nix::Result<()> {
        renameat2(&self.directory, self.draft_name.as_str(), &self.directory, self.name, flags)
    }

    /// Renames on a file system that takes no flags, where the look beforehand has to do.
    fn rename_draft_plainly(&self) -> nix::Result<()> {
        renameat(&self.directory, self.draft_name.as_str(), &self.directory, self.name)
    }
}

impl Replacement<'_> {
    /// Gives the content its name. Returns false, and does nothing, if that name has been taken.
    pub fn create(self) -> io::Result<bool> {
        let slot = self.slot;
        let is_taken = || fstatat(&slot.directory, slot.name, AtFlags::AT_SYMLINK_NOFOLLOW).is_ok();
        let named = if self.is_named { slot.rename_draft(RenameFlags::RENAME_NOREPLACE) } else { self.link(slot.name) };
        match named {
            Ok(()) => {}
            Err(Errno::EEXIST) => return Ok(false),
            Err(Errno::EINVAL) if self.is_named => {
                if is_taken() {
                    return Ok(false);
                }
                slot.rename_draft_plainly()?;
            }
            Err(errno) => return Err(errno.into()),
        }
        Ok(true)
    }

    /// Puts the content in the place of `old`. Returns false, and does nothing, if the file is no longer `old` or is
    /// open for writing: what was written next would go to the old one.
    pub fn replace(mut self, old: &FileVersion) -> io::Result<bool> {
        let slot = self.slot;
        let Some(lease) = FileLease::take(&old.file) else { return Ok(false) };
        if !old.is_unchanged() {
            return Ok(false);
        }
        if !self.is_named {
            self.link(slot.draft_name.as_ref())?;
            self.is_named = true;
        }
        if !slot.holds(slot.name, old) || !lease.is_unbroken() {
            return Ok(false);
        }
        // Unlike a rename, an exchange shows what it has displaced, and can be undone.
        match slot.rename_draft(RenameFlags::RENAME_EXCHANGE) {
            Ok(()) if slot.holds(slot.draft_name.as_ref(), old) && lease.is_unbroken() => Ok(true),
            Ok(()) => {
                slot.rename_draft(RenameFlags::RENAME_EXCHANGE)?;
                Ok(false)
            }
            Err(Errno::ENOENT) => Ok(false),
            Err(Errno::EINVAL) => {
                slot.rename_draft_plainly()?;
                Ok(true)
            }
            Err(errno) => Err(errno.into()),
        }
    }

    fn link(&self, name: &OsStr) -> nix::Result<()> {
        let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        linkat(AT_FDCWD, own.as_str(), &self.slot.directory, name, AtFlags::AT_SYMLINK_FOLLOW)
    }
}

impl Drop for Replacement<'_> {
    fn drop(&mut self) {
        if self.is_named {
            let _ = self.slot.unlink(self.slot.draft_name.as_ref());
        }
    }
}

/// Copies owner, group, access lists and labels, as far as this account may set them.
fn copy_attributes(old: &FileVersion, new: &File) {
    let _ =
        fchown(new, Some(old.stat.uid()), Some(old.stat.gid())).or_else(|_| fchown(new, None, Some(old.stat.gid())));
    // It may have come from the directory, and open the file to more people.
    let _ = new.remove_xattr("system.posix_acl_access");
    for name in old.file.list_xattr().into_iter().flatten().filter(|name| name != "security.capability") {
        if let Ok(Some(value)) = old.file.get_xattr(&name) {
            let _ = new.set_xattr(&name, &value);
        }
    }
}
