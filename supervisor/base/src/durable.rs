//! Writes that are whole or absent, even after a kill or a power cut.
//!
//! The bytes first go to a [`PendingFile`], a synced file beside its destination. A rename then gives it its real name
//! in one step.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use tempfile::NamedTempFile;

use crate::{Problem, Result};

/// The mode of a file that only its owner may read and write.
pub const PRIVATE: u32 = 0o600;
/// The usual mode of a new file, before the umask is applied.
pub const ORDINARY: u32 = 0o666;

/// A file's new content, on the disk under a temporary name. Dropping this removes that file.
pub struct PendingFile {
    file: NamedTempFile,
    path: PathBuf,
}

impl PendingFile {
    /// Writes and syncs the bytes that are meant for `path`. `mode` is for a new file: one that exists keeps its own.
    pub fn new(path: &Path, bytes: &[u8], mode: u32) -> Result<Self> {
        let file = write_beside(path, bytes, mode).map_err(|error| Problem::storage("write", path, &error))?;
        Ok(Self { file, path: path.into() })
    }

    /// Says whether it lies on a file system that a restart empties, or on one that cannot be identified.
    pub fn is_in_memory(&self) -> bool {
        const RAMFS_MAGIC: u32 = 0x8584_58f6;
        let Ok(system) = fstatfs(self.file.as_file()) else { return true };
        let kind = system.filesystem_type();
        kind == TMPFS_MAGIC || kind.0 as u32 == RAMFS_MAGIC
    }

    /// Gives it its real name, in place of any file that has it.
    pub fn replace(self) -> Result<()> {
        let failed = |error| Problem::storage("write", &self.path, &error);
        self.file.persist(&self.path).map_err(io::Error::from).map_err(failed)?;
        sync_directory_of(&self.path).map_err(failed)
    }

    /// Gives it its real name, and fails if that name is taken.
    pub fn create(self) -> Result<()> {
        let failed = |error| Problem::storage("create", &self.path, &error);
        self.file.persist_noclobber(&self.path).map_err(io::Error::from).map_err(failed)?;
        sync_directory_of(&self.path).map_err(failed)
    }
}

fn write_beside(path: &Path, bytes: &[u8], mode: u32) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new()
        .prefix(".touba-draft-")
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(directory_of(path))
        // The library adds the temporary name to the error, and with it hides the errno.
        .map_err(|error| io::Error::from(error.kind()))?;
    if let Ok(stat) = path.metadata() {
        file.as_file().set_permissions(stat.permissions())?;
    }
    file.as_file_mut().write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// Gives the directory that holds a path, which is `.` for a bare name.
pub fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Syncs the directory that holds a path. A new name outlasts a power cut only after this.
pub fn sync_directory_of(path: &Path) -> io::Result<()> {
    File::open(directory_of(path))?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn create_leaves_an_existing_file_and_replace_keeps_its_mode() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        PendingFile::new(&path, b"first", PRIVATE).unwrap().create().unwrap();

        assert!(PendingFile::new(&path, b"second", ORDINARY).unwrap().create().is_err());
        assert_eq!(fs::read(&path).unwrap(), b"first");

        PendingFile::new(&path, b"third", ORDINARY).unwrap().replace().unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"third");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, PRIVATE);
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1, "a draft was left behind");
    }
}
