//! Follows paths on the host one name at a time, so that every link on the way is known.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use nix::unistd::geteuid;
use touba_base::files::open_regular;
use touba_base::paths::parent;

use crate::witness;

/// Where distributions install, and nobody keeps a secret.
const DISTRIBUTED: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/nix/store", "/gnu/store"];
/// Where other software for the whole system goes.
const ADDED: [&str; 3] = ["/opt", "/snap", "/home/linuxbrew"];

/// The kernel's own limit.
pub(crate) const MAX_LINKS: usize = 40;

pub(crate) fn is_distributed(path: &Path) -> bool {
    DISTRIBUTED.iter().any(|prefix| path.starts_with(prefix)) && !path.starts_with("/usr/src")
}

pub fn is_system(path: &Path) -> bool {
    is_distributed(path) || ADDED.iter().any(|prefix| path.starts_with(prefix))
}

/// Whether a real path is, or lies in, a directory of installed Python or npm packages.
pub fn is_installed(path: &Path) -> bool {
    path.iter().any(|name| ["node_modules", "site-packages", "dist-packages"].iter().any(|known| name == *known))
}

/// The directory that a program was installed into: the one above `bin`, else its own.
pub(crate) fn installation(program: &Path) -> &Path {
    let directory = parent(program);
    let is_bin =
        directory.file_name().is_some_and(|name| ["bin", ".bin", "sbin", "libexec"].iter().any(|bin| name == *bin));
    if is_bin { parent(directory) } else { directory }
}

/// Whether a path is part of an installation. A home directory, or one above it, holds too much to be one.
pub(crate) fn is_part_of(installation: &Path, path: &Path) -> bool {
    let holds_home =
        || installation.parent().is_none() || std::env::home_dir().is_some_and(|home| home.starts_with(installation));
    path.starts_with(installation) && !holds_home()
}

/// The real path of a file that Touba is to write. It is refused if a handler could have led it elsewhere.
pub fn without_planted_links(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let route = Walker::default().follow(parent(&path))?;
    match route.untrusted_link() {
        None => Ok(route.real.join(path.file_name().unwrap_or_default())),
        Some(link) => {
            Err(io::Error::other(format!("{} is a link that a handler could have planted", link.path.display())))
        }
    }
}

/// The text of a settings file that a runtime or a package keeps.
pub(crate) fn read_text(path: &Path) -> Option<String> {
    witness::reading(path);
    let real = path.canonicalize().ok()?;
    witness::reading(&real);
    touba_base::text::read(&open_regular(&real).ok()?).ok()
}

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

/// Where a path leads, and how.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    pub real: PathBuf,
    pub metadata: Metadata,
    pub links: Vec<Link>,
    /// Directories that a `..` backed out of. They must exist for the path to work.
    pub detours: Vec<PathBuf>,
}

impl Route {
    pub fn untrusted_link(&self) -> Option<&Link> {
        self.links.iter().find(|link| !link.is_trusted())
    }
}

/// Remembers what it has seen, since most paths share most of their directories.
#[derive(Default)]
pub(crate) struct Walker {
    seen: HashMap<OsString, (Metadata, Option<PathBuf>)>,
}

impl Walker {
    /// `path` must be absolute.
    pub fn follow(&mut self, path: &Path) -> io::Result<Route> {
        let (mut real, mut links, mut detours) = (PathBuf::from("/"), Vec::new(), Vec::new());
        self.descend(path, &mut real, &mut links, &mut detours)?;
        let metadata = self.look(&real)?.0.clone();
        Ok(Route { real, metadata, links, detours })
    }

    fn descend(
        &mut self,
        path: &Path,
        real: &mut PathBuf,
        links: &mut Vec<Link>,
        detours: &mut Vec<PathBuf>,
    ) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::RootDir => real.push("/"),
                Component::ParentDir if !self.look(real)?.0.is_dir() => return Err(nix::Error::ENOTDIR.into()),
                Component::ParentDir => {
                    detours.push(real.clone());
                    real.pop();
                }
                Component::Normal(name) => {
                    real.push(name);
                    let Some(target) = self.look(real)?.1.clone() else { continue };
                    if links.len() == MAX_LINKS {
                        return Err(nix::Error::ELOOP.into());
                    }
                    links.push(Link { path: real.clone(), target: target.clone() });
                    real.pop();
                    self.descend(&target, real, links, detours)?;
                }
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
        Ok(())
    }

    fn look(&mut self, path: &Path) -> io::Result<&(Metadata, Option<PathBuf>)> {
        if !self.seen.contains_key(path.as_os_str()) {
            let metadata = fs::symlink_metadata(path);
            witness::passed(path, metadata.as_ref().ok());
            let metadata = metadata?;
            let target = if metadata.is_symlink() { Some(fs::read_link(path)?) } else { None };
            self.seen.insert(path.into(), (metadata, target));
        }
        Ok(&self.seen[path.as_os_str()])
    }
}
