//! Opens files in places where a handler may have left a link or a FIFO.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::{Mode, mkdirat};

const LEASE_ATTEMPTS: usize = 2000;

/// Gives the supervisor's soft limit on open files.
pub fn open_files_limit() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft)
}

/// Opens a real path. It fails if any part has become a link since the path was followed.
pub fn open_exactly(path: &Path, flags: OFlag) -> io::Result<OwnedFd> {
    let mode = if flags.contains(OFlag::O_CREAT) { Mode::S_IRUSR | Mode::S_IWUSR } else { Mode::empty() };
    let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC).mode(mode).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    once_unleased(|| Ok(openat2(AT_FDCWD, path, how)?))
}

/// Opens a file that may be under a lease, as a guarded `config` is for the instant in which Touba writes it. An `open`
/// that must not block fails meanwhile, and a handler that can choose that instant could so hide the file from a guard.
fn once_unleased<T>(open: impl Fn() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..LEASE_ATTEMPTS {
        match open() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => std::thread::sleep(Duration::from_millis(1)),
            opened => return opened,
        }
    }
    open()
}

/// Opens a regular file at a real path for reading. A FIFO put in its place does not block.
pub fn open_regular(path: &Path) -> io::Result<File> {
    // Merely opening a device can have effects, and a handler can leave a link to one. It cannot make or move one.
    if path.metadata().is_ok_and(|stat| !stat.is_file()) {
        return Err(irregular());
    }
    let file = File::from(open_exactly(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(irregular()) }
}

fn irregular() -> io::Error {
    io::Error::other("it is not a regular file")
}

/// Opens a regular file as `options` say, following links. It refuses a FIFO, which would block, and a device.
///
/// This is for a file that Touba finds by itself. One that the user names in a flag may be a pipe.
pub fn open_file_with(options: &mut OpenOptions, path: impl AsRef<Path>) -> io::Result<File> {
    options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    match once_unleased(|| options.open(&path)) {
        Ok(file) if file.metadata()?.is_file() => Ok(file),
        Ok(_) => Err(irregular()),
        // It is a socket, or a FIFO that nobody reads.
        Err(error) if error.raw_os_error() == Some(libc::ENXIO) => Err(irregular()),
        Err(error) => Err(error),
    }
}

/// Opens a regular file for reading, as [`open_file_with`] does.
pub fn open_file(path: impl AsRef<Path>) -> io::Result<File> {
    open_file_with(File::options().read(true), path)
}

/// Reads the whole of a regular file, which is opened as [`open_file_with`] does.
pub fn read_file(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open_file(path)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Opens a directory, to lock it or to sync it. Anything else in its place is refused, and does not block.
pub fn open_directory(path: impl AsRef<Path>) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path)
}

/// Makes a private directory in a real one, unless a directory is there, without following any link.
pub fn make_directory(above: &Path, name: &std::ffi::OsStr) -> io::Result<PathBuf> {
    match mkdirat(open_exactly(above, OFlag::O_PATH)?, name, Mode::S_IRWXU) {
        Ok(()) | Err(nix::Error::EEXIST) => {
            open_exactly(&above.join(name), OFlag::O_PATH | OFlag::O_DIRECTORY).map(|_| above.join(name))
        }
        Err(errno) => Err(errno.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A FIFO stands in for a device, since it shows when it is opened.
    #[test]
    fn what_is_no_regular_file_is_refused_without_being_opened() {
        let folder = tempfile::tempdir().unwrap();
        let fifo = folder.path().canonicalize().unwrap().join("fifo");
        nix::unistd::mkfifo(&fifo, Mode::S_IRWXU).unwrap();
        let (sender, opened) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            // This blocks until somebody opens the other end.
            scope.spawn(|| sender.send(File::options().write(true).open(&fifo).is_ok()));
            for _ in 0..20 {
                assert!(open_regular(&fifo).is_err());
                std::thread::sleep(std::time::Duration::from_millis(2));
            }
            let was_opened = opened.try_recv().is_ok();
            let _reader = open_exactly(&fifo, OFlag::O_RDONLY | OFlag::O_NONBLOCK).unwrap();
            assert!(!was_opened && opened.recv().unwrap());
        });
    }
}
