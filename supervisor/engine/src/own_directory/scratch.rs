//! The scratch space of one launch. It is a plain directory, so its size has to be watched.
//!
//! Walking it is slow. So the supervisor only adds up how much its file system grows, and walks when that could be too
//! much.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::sys::statvfs::statvfs;
use nix::unistd::Pid;
use tokio::task::spawn_blocking;
use touba_mechanisms::{Enforcement, landlock};
use touba_protocol::family;

use super::removal::remove_tree;
use super::{OwnDirectory, random_name};
use crate::SandboxSpec;

/// What an empty file counts as.
const INODE_BYTES: u64 = 1024;
/// About the fastest that a file can be written.
const BYTES_A_MILLISECOND: u64 = 4 << 20;

/// Dropping this removes the directory.
pub(crate) struct Scratch {
    pub directory: PathBuf,
    /// The enforcement that has its paths.
    pub enforcement: Enforcement,
    limit: u64,
    /// The size that the last walk found, and all that the file system has grown since.
    estimate: AtomicU64,
    file_systems_bytes: AtomicU64,
    _above: Arc<OwnDirectory>,
}

impl Scratch {
    pub fn make(own: &Arc<OwnDirectory>, SandboxSpec { view, enforcement, .. }: &SandboxSpec) -> io::Result<Self> {
        let directory = own.files.with_file_name(random_name::<12>()?);
        fs::create_dir(&directory)?;
        let scratch = Self {
            enforcement: landlock::with_scratch_in(enforcement, &directory),
            limit: view.bounds.temp_bytes,
            estimate: 0.into(),
            file_systems_bytes: used_on_the_file_system(&directory).into(),
            directory,
            _above: own.clone(),
        };
        for path in landlock::scratch_directories(&scratch.enforcement) {
            fs::create_dir(path)?;
        }
        for link in view.lasting.scratch_directories.iter().filter(|path| path.starts_with(&own.files)) {
            let target = scratch.enforcement.scratch().join(link.file_name().unwrap_or_default());
            fs::create_dir(&target)?;
            symlink(target, link)?;
        }
        Ok(scratch)
    }

    /// Removes it now. Call this once no process of its launch is left.
    pub async fn remove(&self) {
        // The launcher has usually done so.
        if self.directory.exists() {
            let directory = self.directory.clone();
            let _ = spawn_blocking(move || remove_tree(&directory)).await;
        }
    }

    /// Returns once it holds too much, or something that cannot be measured.
    pub async fn until_too_large(&self, launcher: Pid) {
        loop {
            let room = self.limit.saturating_sub(self.estimate.load(Relaxed));
            tokio::time::sleep(Duration::from_millis((room / BYTES_A_MILLISECOND).clamp(5, 250))).await;
            let now = used_on_the_file_system(&self.directory);
            let growth = now.saturating_sub(self.file_systems_bytes.swap(now, Relaxed));
            if self.estimate.fetch_add(growth, Relaxed) + growth <= self.limit {
                continue;
            }
            let directory = self.directory.clone();
            match spawn_blocking(move || measure(&directory, launcher)).await {
                Ok(Ok(size)) if size <= self.limit => self.estimate.store(size, Relaxed),
                _ => return,
            }
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove_tree(&self.directory);
    }
}

fn used_on_the_file_system(path: &Path) -> u64 {
    let Ok(space) = statvfs(path) else { return 0 };
    let data_bytes = space.blocks().saturating_sub(space.blocks_free()) * space.fragment_size();
    data_bytes + space.files().saturating_sub(space.files_free()) * INODE_BYTES
}

/// Adds up the files in a directory, and those that were there and that the call still has open.
fn measure(top: &Path, launcher: Pid) -> io::Result<u64> {
    let size_of =
        |stat: &Metadata| (stat.blocks() * 512 + INODE_BYTES) / if stat.is_dir() { 1 } else { stat.nlink().max(1) };
    let (mut size, mut unvisited) = (0, vec![top.to_owned()]);
    while let Some(directory) = unvisited.pop() {
        let entries = match fs::read_dir(directory) {
            Err(error) if is_passed_over(&error) => continue,
            entries => entries?,
        };
        for entry in entries.map_while(Result::ok) {
            let stat = match entry.metadata() {
                Err(error) if is_passed_over(&error) => continue,
                stat => stat?,
            };
            size += size_of(&stat);
            unvisited.extend(stat.is_dir().then(|| entry.path()));
        }
    }
    let mut nameless = std::collections::HashMap::new();
    for process in family::descendants(launcher) {
        for descriptor in fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten() {
            if descriptor.path().read_link().is_ok_and(|path| path.starts_with(top))
                && let Ok(stat) = descriptor.path().metadata()
                && stat.nlink() == 0
            {
                nameless.insert(stat.ino(), size_of(&stat));
            }
        }
    }
    Ok(size + nameless.values().sum::<u64>())
}

/// Files come and go during a walk, and test suites leave directories that nobody may read.
fn is_passed_over(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied)
}
