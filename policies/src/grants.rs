//! The paths that a policy names for data and sockets, and the guards inside them.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use touba_base::files::make_directory;
use touba_base::paths::parent;
use touba_base::{Refusal, RefusalCode, text};
use touba_protocol::Rights;

use crate::discover::Finder;
use crate::paths::{Link, Route};
use crate::view::{Node, Origin, READ};
use crate::{Result, Sandbox, scratch};

/// From this ABI, Landlock decides which Unix sockets can be reached.
pub(crate) const SOCKETS_ABI: u32 = 9;

pub(crate) fn invalid(role: &str, path: &Path, flaw: impl AsRef<str>, hint: impl Into<String>) -> Refusal {
    RefusalCode::PathInvalid.because(format!("the {role} {} {}", path.display(), flaw.as_ref()), hint)
}

pub(crate) fn planted(role: &str, path: &Path, link: &Link, route: &Route) -> Refusal {
    let flaw = format!("goes through the link {}, which a handler could have planted", link.path.display());
    invalid(role, path, flaw, format!("If you mean {}, name that path.", route.real.display()))
}

/// The real path of a directory that the user named, unless a handler could have planted a link on the way.
pub fn real_directory(role: &str, path: &Path) -> Result<PathBuf> {
    let route = Finder::default().find_granted(role, path)?;
    route.metadata.is_dir().then_some(route.real).ok_or_else(|| invalid(role, path, "is not a directory", "Name one."))
}

impl Finder {
    /// Follows a path that the user named.
    pub fn find(&mut self, role: &str, path: &Path) -> Result<Route> {
        let route = self.walker.follow(path).map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound if path.components().any(|name| name.as_os_str() == "~") => {
                invalid(role, path, "does not exist", "Touba does not expand `~`. Write the path in full.")
            }
            std::io::ErrorKind::NotFound => {
                invalid(role, path, "does not exist", "Create it first (mkdir -p or touch), or correct the path.")
            }
            _ => {
                let flaw = format!("cannot be reached: {}", text::cause(&error));
                invalid(role, path, flaw, "Check the path, and your own access to it.")
            }
        })?;
        if scratch::is_reserved(&route.real) {
            let hint = "A sandbox has a /proc and a /dev of its own, with null, zero, full, random and urandom.";
            return Err(invalid(role, path, "is one that the sandbox provides for itself", hint));
        }
        Ok(route)
    }

    /// Follows a path that a right is given to. An earlier call may have left a link there.
    pub fn find_granted(&mut self, role: &str, path: &Path) -> Result<Route> {
        let route = self.find(role, path)?;
        match route.untrusted_link() {
            None => Ok(route),
            Some(link) => Err(planted(role, path, link, &route)),
        }
    }

    pub fn show_data(&mut self, sandbox: &Sandbox) -> Result<()> {
        sandbox.write_paths.iter().try_for_each(|path| self.grant("write path", path, Rights::WRITE))?;
        sandbox.read_paths.iter().try_for_each(|path| self.grant("read path", path, READ))
    }

    /// Gives its real path. It is made if its parent exists.
    pub fn show_state(&mut self, path: &Path) -> Result<PathBuf> {
        const ROLE: &str = "state directory";
        if let Some(name) = path.file_name().filter(|_| path.symlink_metadata().is_err()) {
            let above = self.find_granted("directory above the state directory", parent(path))?.real;
            if let Err(error) = make_directory(&above, name) {
                return Err(invalid(ROLE, path, format!("cannot be made: {}", text::cause(&error)), "Choose another."));
            }
        }
        let route = self.find_granted(ROLE, path)?;
        if !route.metadata.is_dir() || route.real.parent().is_none() {
            return Err(invalid(ROLE, path, "is not a directory of its own", "Name a new or empty directory."));
        }
        self.view.show(&route, READ | Rights::WRITE, Origin::Data);
        Ok(route.real)
    }

    fn grant(&mut self, role: &str, path: &Path, rights: Rights) -> Result<()> {
        let route = self.find_granted(role, path)?;
        crate::witness::content_is_irrelevant(&route.real, &route.metadata);
        let kind = route.metadata.file_type();
        if kind.is_socket() {
            return Err(invalid(role, path, "is a socket", "Grant it with --socket or `sandbox.local_sockets`."));
        }
        if kind.is_block_device() || kind.is_char_device() {
            return Err(invalid(role, path, "is a device", "Touba grants no devices."));
        }
        if route.real != Path::new("/") {
            self.view.show(&route, rights, Origin::Data);
            return Ok(());
        }
        // The sandbox's root stays its own, so that it has room for /proc, /dev and scratch space.
        for child in fs::read_dir("/").into_iter().flatten().flatten() {
            let found = self.walker.follow(&child.path()).ok().filter(|route| !scratch::is_reserved(&route.real));
            match found {
                Some(route) if route.links.is_empty() => self.view.show(&route, rights, Origin::Data),
                Some(route) => self.view.show_way(&route),
                None => {}
            }
        }
        Ok(())
    }

    pub fn show_sockets(&mut self, sockets: &[PathBuf], landlock_abi: u32) -> Result<()> {
        if !sockets.is_empty() && landlock_abi < SOCKETS_ABI {
            return Err(RefusalCode::UnsupportedPolicy.because(
                format!("`sandbox.local_sockets` needs Landlock ABI {SOCKETS_ABI}, and this host has {landlock_abi}"),
                "Use Linux 7.1 or later. An older kernel cannot allow one socket and deny the others.",
            ));
        }
        for path in sockets {
            let route = self.find_granted("socket", path)?;
            if !route.metadata.file_type().is_socket() {
                return Err(invalid("socket", path, "is not a socket", "Name the socket itself, while it is served."));
            }
            self.view.show(&route, Rights::CONNECT, Origin::Data);
        }
        Ok(())
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        self.view.rights_at(path).contains(Rights::WRITE)
    }

    /// Whether a grant or a preset already shows all of `path` for reading.
    pub fn is_readable_tree(&self, path: &Path) -> bool {
        let readable = |entry: &crate::view::Entry| matches!(entry.node, Node::Tree) && entry.rights.contains(READ);
        self.view.covering(path).any(|(_, entry)| readable(entry))
    }
}
