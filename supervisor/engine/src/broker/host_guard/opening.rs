//! Answers an `open` for reading as the mounts of a sandbox would.
//!
//! Any `open` may safely go on to meet Landlock, so nothing here depends on the path staying what was read.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, SealFlag, fcntl, open};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::{Mode, fstat};
use touba_policies::Rights;
use touba_resolve::{Node, users_file};

use super::{Call, HostGuard, proc_files, shared_memory};
use crate::broker::listener::Answer;
use crate::task::{link_to, path_of_own};

/// A handler has no UDP, so this makes the C library, Go and c-ares ask over TCP.
const RESOLVER_SETTINGS: &str = "nameserver 127.0.0.1\noptions use-vc\n";

impl HostGuard {
    /// `path_index` is the argument that has the path, which the flags and the mode follow.
    pub(super) fn open(&mut self, call: &Call, path_index: usize) -> nix::Result<Answer> {
        let Ok(named) = call.path(path_index) else { return Ok(Answer::Continue) };
        let flags = OFlag::from_bits_retain(call.int(path_index + 1));
        let only_reads = !flags.intersects(OFlag::O_ACCMODE | OFlag::O_CREAT | OFlag::O_TRUNC);
        let directory = if named.is_absolute() { None } else { call.task.path_of(libc::AT_FDCWD) };
        let path: PathBuf = directory.unwrap_or_default().join(&named).components().collect();

        let supplied = if let Some(name) = shared_memory::name_in(&self.enforcement, &path) {
            Some(shared_memory::open(&self.enforcement, name, flags, call.int(path_index + 2))?)
        } else if path.starts_with("/dev") && path != Path::new("/dev/fd") && self.view.has_terminals {
            self.terminals.open(&path, flags)?
        } else if !only_reads || named.as_os_str().is_empty() {
            None
        } else if path.starts_with("/proc") || path == Path::new("/dev/fd") {
            proc_files::open_path(call, &self.family, &path, flags)?
        } else if let Some(text) = self.stand_in(&path) {
            Some(sealed_file(&text).map_err(|_| Errno::ENOMEM)?)
        } else {
            self.outside_the_rules(call, &named, flags)?
        };
        match supplied {
            Some(file) => call.send(file, flags).map(|_| Answer::Sent),
            None => Ok(Answer::Continue),
        }
    }

    /// Gives the text of a file that Touba provides in the place of a host's.
    fn stand_in(&self, path: &Path) -> Option<Vec<u8>> {
        if self.enforcement.makes_sockets() && path == Path::new("/etc/resolv.conf") {
            return Some(RESOLVER_SETTINGS.into());
        }
        let node = &self.view.tree.get(path)?.node;
        if self.enforcement.rights_at(path).contains(Rights::READ) {
            return None;
        }
        match node {
            // Programs look up the name of their machine, which here is the host's.
            Node::Text(text) if path == Path::new("/etc/hosts") => {
                let own_name = nix::sys::utsname::uname().ok()?.nodename().to_owned();
                Some([&text[..], b"127.0.0.1 ", own_name.as_encoded_bytes(), b"\n"].concat())
            }
            Node::Text(text) => Some(text.clone()),
            Node::Users => Some(users_file(self.enforcement.environment(&self.view)["HOME"].as_ref())),
            Node::Link(target) => self.view.provided(target).map(Into::into),
            _ => None,
        }
    }

    /// Says that a file is absent where Landlock would say that it is denied, since programs go on only without the former.
    fn outside_the_rules(&mut self, call: &Call, path: &Path, flags: OFlag) -> nix::Result<Option<OwnedFd>> {
        let Ok(file) = call.resolve(libc::AT_FDCWD, path, !flags.contains(OFlag::O_NOFOLLOW)) else { return Ok(None) };
        let real = path_of_own(&file)?;
        let kind = fstat(&file)?.st_mode & libc::S_IFMT;
        if kind == libc::S_IFREG && self.enforcement.is_a_brokered_library(&real) {
            // This opens the very file whose place has been checked.
            let reading = flags & (OFlag::O_DIRECTORY | OFlag::O_NONBLOCK) | OFlag::O_RDONLY | OFlag::O_CLOEXEC;
            return open(&link_to(&file), reading, Mode::empty()).map(Some);
        }
        if !self.enforcement.rights_at(&real).is_empty()
            || !real.is_absolute()
            || real.starts_with("/dev")
            || real.starts_with("/proc")
        {
            return Ok(None);
        }
        // A link has led here, as from Maven's own directory to its settings.
        if let Some(text) = self.stand_in(&real) {
            return sealed_file(&text).map(Some).map_err(|_| Errno::ENOMEM);
        }
        match kind {
            libc::S_IFDIR => self.listings.open(&self.view, &self.enforcement, &real, &file).map(Some),
            libc::S_IFLNK => Ok(None),
            _ => Err(Errno::ENOENT),
        }
    }
}

/// It is sealed because no limit would count what a handler wrote to it.
fn sealed_file(text: &[u8]) -> std::io::Result<OwnedFd> {
    let mut file = File::from(memfd_create(c"touba", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
    file.write_all(text)?;
    file.rewind()?;
    let seals = SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_SEAL;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(file.into())
}
