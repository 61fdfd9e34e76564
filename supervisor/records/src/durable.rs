//! Writes that are whole or absent, after a kill or a power cut too.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use tempfile::NamedTempFile;
use touba_base::{Problem, Result};

pub const PRIVATE: u32 = 0o600;
/// Less what the umask takes away.
pub const ORDINARY: u32 = 0o666;

/// A file that is on the disk, under another name. Dropping this removes it.
pub struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

impl Draft {
    /// A file that is replaced keeps its mode.
    pub fn new(path: &Path, bytes: &[u8], mode: u32) -> Result<Self> {
        let write = || -> io::Result<_> {
            let mut builder = tempfile::Builder::new();
            let mut file = builder
                .prefix(".touba-draft-")
                .permissions(Permissions::from_mode(mode))
                .tempfile_in(directory_of(path))
                // The library adds the draft's name, and with it hides the errno.
                .map_err(|error| io::Error::from(error.kind()))?;
            if let Ok(stat) = path.metadata() {
                file.as_file().set_permissions(stat.permissions())?;
            }
            file.as_file_mut().write_all(bytes).and_then(|()| file.as_file().sync_all()).map(|()| file)
        };
        write().map(|file| Self { file, path: path.into() }).map_err(|error| Problem::storage("write", path, &error))
    }

    /// Whether it lies on a file system that a restart empties.
    pub fn is_in_memory(&self) -> bool {
        const RAMFS_MAGIC: u32 = 0x8584_58f6;
        let kind = fstatfs(self.file.as_file()).map(|system| system.filesystem_type());
        kind.map_or(true, |kind| kind == TMPFS_MAGIC || kind.0 as u32 == RAMFS_MAGIC)
    }

    pub fn replace(self) -> Result<()> {
        let done = self.file.persist(&self.path).map_err(io::Error::from);
        done.and_then(|_| sync_directory_of(&self.path)).map_err(|error| Problem::storage("write", &self.path, &error))
    }

    /// Fails if the name is taken.
    pub fn create(self) -> Result<()> {
        let done = self.file.persist_noclobber(&self.path).map_err(io::Error::from);
        done.and_then(|_| sync_directory_of(&self.path)).map_err(|error| Problem::storage("create", &self.path, &error))
    }
}

pub fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A new name lasts only once its directory has been synced.
pub fn sync_directory_of(path: &Path) -> io::Result<()> {
    File::open(directory_of(path))?.sync_all()
}
