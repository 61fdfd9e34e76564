//! Where a path leads, with every link on the way.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;
use touba_base::paths::parent;

use super::system::{is_distributed, is_system};

/// The kernel's own limit on the links in one path.
pub const MAX_LINKS: usize = 40;

/// A symbolic link.
#[derive(Clone, Debug)]
pub(crate) struct Link {
    pub path: PathBuf,
    pub target: PathBuf,
}

impl Link {
    /// Whether the link stands where no handler can have put it.
    pub fn is_trusted(&self) -> bool {
        let directory = parent(&self.path);
        let only_root_writes = fs::metadata(directory).is_ok_and(|stat| stat.uid() == 0 && stat.mode() & 0o022 == 0);
        // A root caller's handlers write as root, so there the place has to vouch for the link.
        let is_system_place = ["/", "/var", "/run", "/home"].map(Path::new).contains(&directory)
            || is_distributed(directory)
            || directory.starts_with("/etc");
        only_root_writes && (!geteuid().is_root() || is_system_place)
    }
}

/// The result of following a path.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    /// The path with no link in it.
    pub real: PathBuf,
    pub metadata: Metadata,
    pub links: Vec<Link>,
    /// Directories that a `..` backed out of. They must exist for the path to work.
    pub detours: Vec<PathBuf>,
}

impl Route {
    /// The first link on the way that a handler could have planted.
    pub fn untrusted_link(&self) -> Option<&Link> {
        self.links.iter().find(|link| !link.is_trusted())
    }

    /// The directories of users' that a `..` backed out of for no reason. Such a route works only if they exist, and so
    /// can be made to tell whether they do.
    pub fn needless_detours(&self) -> impl Iterator<Item = &Path> {
        let holds_a_link = |directory: &Path| self.links.iter().any(|link| link.path.starts_with(directory));
        self.detours
            .iter()
            .map(PathBuf::as_path)
            .filter(move |directory| !is_system(directory) && !holds_a_link(directory))
    }

    /// Whether it leads to a regular file that someone may execute.
    pub fn is_program(&self) -> bool {
        self.metadata.is_file() && self.metadata.mode() & 0o111 != 0
    }
}
