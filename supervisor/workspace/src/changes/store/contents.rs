//! The bytes of files, each version once, by its SHA-256.
//!
//! Small ones lie in the database, where adding one costs far less than making a file. Large ones are files, which a
//! file system that can do so shares with their originals until those are written. None is ever a hard link.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;

use sha2::{Digest as _, Sha256};
use tempfile::NamedTempFile;
use touba_base::Result;
use touba_base::files::{open_directory, open_file};

use super::Store;
use crate::changes::node::Digest;
use crate::records::make_lasting_directory;

pub(in crate::changes) const MAX_INLINE_BYTES: u64 = 1 << 20;

/// The directory of a store's large files.
pub(in crate::changes) struct LargeFiles(PathBuf);

pub(in crate::changes) fn digest_of(mut source: impl Read) -> io::Result<Digest> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 256 << 10]);
    loop {
        match source.read(&mut buffer)? {
            0 => return Ok(hasher.finalize().into()),
            length => hasher.update(&buffer[..length]),
        }
    }
}

impl LargeFiles {
    pub fn has(&self, digest: &Digest) -> bool {
        self.path(digest).exists()
    }

    /// Gives the digest and the size of the copy, which unlike the source cannot change meanwhile.
    pub fn add(&self, mut source: io::Take<File>) -> io::Result<(Digest, u64)> {
        make_lasting_directory(&self.0)?;
        let mut copy = NamedTempFile::new_in(&self.0)?;
        let size = io::copy(&mut source, copy.as_file_mut())?;
        copy.rewind()?;
        let digest = digest_of(copy.as_file())?;
        copy.as_file().sync_data()?;
        copy.persist(self.path(&digest))?;
        Ok((digest, size))
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        open_directory(&self.0)?.sync_all()
    }

    /// Removes every other file, such as what a killed Touba has left.
    pub(super) fn retain(&self, digests: &[Digest]) {
        let wanted: HashSet<_> = digests.iter().map(|digest| self.path(digest)).collect();
        for path in fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path()) {
            if !wanted.contains(&path) {
                let _ = fs::remove_file(path);
            }
        }
    }

    fn path(&self, digest: &Digest) -> PathBuf {
        self.0.join(hex::encode(digest))
    }

    pub(super) fn of(place: &std::path::Path) -> Self {
        Self(place.join("large"))
    }
}

impl Store {
    pub fn large_files(&self) -> LargeFiles {
        LargeFiles::of(&self.place)
    }

    pub fn large_sizes(&self) -> Result<HashSet<u64>> {
        let sizes = self.rows("SELECT size FROM contents WHERE bytes IS NULL", [], |row| row.get::<_, i64>(0))?;
        Ok(sizes.into_iter().map(|size| size as u64).collect())
    }

    pub fn has(&self, digest: &Digest) -> Result<bool> {
        Ok(self.value::<bool>("SELECT 1 FROM contents WHERE digest = ?", [digest])?.is_some())
    }

    /// Says whether they were new.
    pub fn add_bytes(&self, digest: &Digest, bytes: &[u8]) -> Result<bool> {
        Ok(self.run("INSERT OR IGNORE INTO contents VALUES (?, ?, ?)", (digest, bytes.len() as i64, bytes))? > 0)
    }

    /// Enters one of the [`LargeFiles`], and says whether it was new.
    pub fn add_large(&self, digest: &Digest, size: u64) -> Result<bool> {
        self.has_new_large_files.set(true);
        Ok(self.run("INSERT OR IGNORE INTO contents VALUES (?, ?, NULL)", (digest, size as i64))? > 0)
    }

    pub fn read(&self, digest: &Digest) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy_out(digest, &mut bytes).map_err(|_| self.damaged())?;
        Ok(bytes)
    }

    /// Checks a content against its digest, and writes it out.
    pub fn copy_out(&self, digest: &Digest, destination: &mut impl Write) -> io::Result<()> {
        let lost = || io::Error::other("the store's copy of it is damaged");
        let found = self.value::<Option<Vec<u8>>>("SELECT bytes FROM contents WHERE digest = ?", [digest]);
        match found.map_err(|problem| io::Error::other(problem.message))?.ok_or_else(lost)? {
            Some(bytes) if Sha256::digest(&bytes)[..] == *digest => destination.write_all(&bytes),
            Some(_) => Err(lost()),
            None => {
                let mut file = open_file(self.large_files().path(digest)).map_err(|_| lost())?;
                if digest_of(&file)? != *digest {
                    return Err(lost());
                }
                file.rewind()?;
                io::copy(&mut file, destination).map(drop)
            }
        }
    }
}
