//! The requests about files. None of them waits for a FIFO or a device.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use tokio::sync::oneshot;
use touba_base::files::open_file_with;
use touba_base::paths::parent;
use touba_frames::{Entry, FileRange, StartingFile};

/// Makes the files, and gives the real path of the working directory.
pub fn start(files: &[StartingFile]) -> io::Result<String> {
    for file in files {
        // A snapshot may have brought another sandbox's.
        let _ = fs::remove_file(file.path());
        match file {
            StartingFile::Text { path, text, is_executable } => {
                let mode = if *is_executable { 0o755 } else { 0o644 };
                create(File::options().write(true).mode(mode), path.as_ref())?.write_all(text.as_bytes())?;
            }
            StartingFile::Link { path, target } => {
                fs::create_dir_all(parent(path.as_ref()))?;
                symlink(target, path)?;
            }
        }
    }
    Ok(std::env::current_dir()?.to_string_lossy().into())
}

/// Gives the size of the file, and its bytes in the range.
pub fn read(range: &FileRange) -> io::Result<(u64, Vec<u8>)> {
    if Path::new(&range.path).is_dir() {
        return Err(Errno::EISDIR.into());
    }
    let mut file = open_file_with(File::options().read(true), &range.path)?;
    let size = file.metadata()?.len();
    file.seek(SeekFrom::Start(range.offset))?;
    let mut bytes = Vec::with_capacity(range.length.min(size as usize));
    file.take(range.length as u64).read_to_end(&mut bytes)?;
    Ok((size, bytes))
}

pub fn write(path: &Path, bytes: &[u8], appends: bool) -> io::Result<()> {
    create(File::options().write(true).append(appends).truncate(!appends), path)?.write_all(bytes)
}

/// Opens a file, and makes it and the directories above it if they are missing.
fn create(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    match open_file_with(options.create(true), path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(parent(path))?;
            open_file_with(options, path)
        }
        opened => opened,
    }
}

pub fn stat(path: &Path) -> io::Result<Entry> {
    Ok(entry(path, &path.metadata()?))
}

pub fn list(directory: &Path) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for child in fs::read_dir(directory)? {
        let path = child?.path();
        // A link may lead nowhere, and a file may have gone meanwhile.
        if let Ok(stat) = path.metadata().or_else(|_| path.symlink_metadata()) {
            entries.push(entry(&path, &stat));
        }
    }
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

fn entry(path: &Path, stat: &Metadata) -> Entry {
    Entry {
        name: path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into(),
        is_dir: stat.is_dir(),
        is_link: path.is_symlink(),
        size: stat.len(),
        mode: (stat.mode() & 0o7777) as u16,
        modified_ms: stat.mtime().saturating_mul(1000).saturating_add(stat.mtime_nsec() / 1_000_000),
    }
}

pub async fn remove(path: PathBuf) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path);
    }
    // A slip such as `remove(".")` would otherwise empty a whole workspace, and only then fail.
    if std::env::current_dir()?.starts_with(path.canonicalize()?) {
        return Err(Errno::EBUSY.into());
    }
    // A large tree takes long, and meanwhile a command may have to be killed.
    let (sender, removed) = oneshot::channel();
    let tree = path.clone();
    match std::thread::Builder::new().spawn(move || sender.send(fs::remove_dir_all(tree))) {
        Ok(_) => removed.await.map_err(io::Error::other)?,
        // The sandbox's tasks are used up.
        Err(_) => fs::remove_dir_all(path),
    }
}
