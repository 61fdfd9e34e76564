//! Puts a profile's files into an agent's `HOME`, where an earlier run may have planted any link.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};
use touba_base::files::open_exactly;
use touba_base::paths::parent;
use touba_base::{Result, text};

use crate::refusals::invalid_path;

/// `home` is a real path, and `name` a plain one beneath it. Whatever the agent has put in the way stays as it is.
pub(super) fn write_if_absent(home: &Path, name: &Path, content: &str) -> Result<()> {
    let Err(error) = write_new(home, name, content) else { return Ok(()) };
    if matches!(error.raw_os_error(), Some(libc::EEXIST | libc::ENOTDIR | libc::ELOOP)) {
        return Ok(());
    }
    let flaw = format!("cannot be written: {}", text::cause(&error));
    Err(invalid_path("agent's file", &home.join(name), flaw, "Restore your access to it, or give --state."))
}

fn write_new(home: &Path, name: &Path, content: &str) -> io::Result<()> {
    let as_a_directory = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let mut directory = open_exactly(home, as_a_directory)?;
    for step in parent(name) {
        match mkdirat(&directory, step, Mode::S_IRWXU) {
            Ok(()) | Err(Errno::EEXIST) => directory = openat(&directory, step, as_a_directory, Mode::empty())?,
            Err(errno) => return Err(errno.into()),
        }
    }
    let as_new = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let file = openat(&directory, name.file_name().unwrap_or_default(), as_new, Mode::S_IRUSR | Mode::S_IWUSR)?;
    File::from(file).write_all(content.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn nothing_is_replaced_and_no_link_is_followed() {
        let folder = Folder::new();
        folder.write("home/kept", "the agent's");
        folder.write("outside/other", "");
        folder.link("home/directory", "../outside");
        folder.link("home/file", "../outside/file");
        for name in ["top", "a/b/new", "kept", "directory/file", "file"] {
            write_if_absent(&folder.path("home"), name.as_ref(), "first").unwrap();
        }
        let read = |name| std::fs::read_to_string(folder.path(name)).unwrap();
        assert_eq!(["home/top", "home/a/b/new", "home/kept"].map(read), ["first", "first", "the agent's"]);
        assert!(!folder.path("outside/file").exists());
    }
}
