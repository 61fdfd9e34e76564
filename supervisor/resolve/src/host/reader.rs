//! Follows paths on the host one name at a time, so that every link on the way is known, and reads files.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, DirEntry, Metadata};
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use touba_base::files::open_regular;
use touba_base::paths::{is_own, parent};
use touba_base::{RefusalCode, Result, Stamp, text};

use super::read_log::ReadLog;
use super::route::{Link, MAX_LINKS, Route};
use super::system::is_reserved;
use crate::refusals::{invalid_path, planted_link};

/// The way in which one resolution looks at the host. The default keeps no log.
#[derive(Default)]
pub struct HostReader {
    /// What has been looked up already, since most paths share most of their directories.
    known: RefCell<HashMap<OsString, Known>>,
    log: Option<RefCell<ReadLog>>,
}

struct Known {
    metadata: Metadata,
    link_target: Option<PathBuf>,
}

/// A route that is still being followed.
struct Walk {
    real: PathBuf,
    links: Vec<Link>,
    detours: Vec<PathBuf>,
}

impl HostReader {
    /// A reader that logs all that it looks at.
    pub fn with_log() -> Self {
        Self { log: Some(RefCell::default()), ..Self::default() }
    }

    pub fn into_log(self) -> Option<ReadLog> {
        self.log.map(RefCell::into_inner)
    }

    /// Follows an absolute path.
    pub(crate) fn follow(&self, path: &Path) -> io::Result<Route> {
        let mut walk = Walk { real: "/".into(), links: Vec::new(), detours: Vec::new() };
        self.descend(path, &mut walk)?;
        let metadata = self.look(&walk.real, |known| known.metadata.clone())?;
        Ok(Route { real: walk.real, metadata, links: walk.links, detours: walk.detours })
    }

    /// Follows a path that the user named, and words the refusal if it leads nowhere. `label` says what it is.
    pub(crate) fn find(&self, label: &str, path: &Path) -> Result<Route> {
        let route = self.follow(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound if path.iter().any(|name| name == "~") => {
                invalid_path(label, path, "does not exist", "Touba does not expand `~`. Write the path in full.")
            }
            ErrorKind::NotFound => {
                invalid_path(label, path, "does not exist", "Create it first (mkdir -p or touch), or correct the path.")
            }
            _ => {
                let flaw = format!("cannot be reached: {}", text::cause(&error));
                invalid_path(label, path, flaw, "Check the path, and your own access to it.")
            }
        })?;
        if is_reserved(&route.real) {
            let hint = "A sandbox has a /proc and a /dev of its own, with null, zero, full, random and urandom.";
            return Err(invalid_path(label, path, "is one that the sandbox provides for itself", hint));
        }
        Ok(route)
    }

    /// Follows a path that a right is given to. It refuses a link that an earlier call may have left there.
    pub(crate) fn find_granted(&self, label: &str, path: &Path) -> Result<Route> {
        let route = self.find(label, path)?;
        match route.untrusted_link() {
            None => Ok(route),
            Some(link) => Err(planted_link(label, path, &link.path, &route.real)),
        }
    }

    pub(crate) fn is_program(&self, path: &Path) -> bool {
        self.follow(path).is_ok_and(|route| route.is_program())
    }

    /// What a directory holds. One that has just vanished holds nothing, and nor does one that no handler can enter.
    pub(crate) fn list(&self, directory: &Path) -> Result<Vec<DirEntry>> {
        self.note_read(directory);
        match fs::read_dir(directory).and_then(Iterator::collect) {
            Ok(entries) => Ok(entries),
            Err(error) if error.kind() == ErrorKind::NotFound || is_shut(directory) => Ok(Vec::new()),
            Err(error) => {
                let message = format!("cannot list {}: {}", directory.display(), text::cause(&error));
                let hint = "Make it readable, or name a path that does not include it.";
                Err(RefusalCode::PathInvalid.because(message, hint))
            }
        }
    }

    /// The text of a settings file that a runtime or a package keeps, if there is one.
    pub(crate) fn read_text(&self, path: &Path) -> Option<String> {
        self.note_read(path);
        let real = path.canonicalize().ok()?;
        self.note_read(&real);
        text::read(&open_regular(&real).ok()?).ok()
    }

    /// The bytes of a regular file at a real path, unless it is too large to be a settings file.
    pub fn read_bytes(&self, real: &Path) -> Option<Vec<u8>> {
        self.note_read(real);
        let mut bytes = Vec::new();
        let length = open_regular(real).ok()?.take(text::MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
        if length as u64 == text::MAX_FILE_BYTES { None } else { Some(bytes) }
    }

    /// Looks a path up afresh, without following a link at its end.
    pub fn stat(&self, path: &Path) -> io::Result<Metadata> {
        let found = fs::symlink_metadata(path);
        self.write_log(|log| log.note_lookup(path, found.as_ref().ok()));
        found
    }

    /// Logs a file or directory whose content the caller is about to read by itself.
    pub fn note_read(&self, path: &Path) {
        self.write_log(|log| log.note_read(path));
    }

    /// Logs that the caller has just made this path, if it was absent. Otherwise that would count as a change.
    pub fn note_made(&self, path: &Path) {
        self.write_log(|log| log.note_made(path));
        let _ = self.stat(path);
    }

    /// Logs that the handler will get this very version of a file.
    pub(crate) fn note_version(&self, real: &Path, stamp: Stamp) {
        self.write_log(|log| log.note_version(real, stamp));
    }

    /// Logs that a file is only written or mounted over, so that a pool is not thrown away when it changes.
    pub(crate) fn ignore_content(&self, route: &Route) {
        self.write_log(|log| log.ignore_content(&route.real, &route.metadata));
    }

    fn write_log(&self, write: impl FnOnce(&mut ReadLog)) {
        if let Some(log) = &self.log {
            write(&mut log.borrow_mut());
        }
    }

    fn descend(&self, path: &Path, walk: &mut Walk) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::RootDir => walk.real.push("/"),
                Component::ParentDir => {
                    if !self.look(&walk.real, |known| known.metadata.is_dir())? {
                        return Err(nix::Error::ENOTDIR.into());
                    }
                    walk.detours.push(walk.real.clone());
                    walk.real.pop();
                }
                Component::Normal(name) => {
                    walk.real.push(name);
                    let Some(target) = self.look(&walk.real, |known| known.link_target.clone())? else { continue };
                    if walk.links.len() == MAX_LINKS {
                        return Err(nix::Error::ELOOP.into());
                    }
                    walk.links.push(Link { path: walk.real.clone(), target: target.clone() });
                    walk.real.pop();
                    self.descend(&target, walk)?;
                }
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
        Ok(())
    }

    /// Looks a path up, unless that has been done, and gives what `take` makes of it.
    fn look<T>(&self, path: &Path, take: impl FnOnce(&Known) -> T) -> io::Result<T> {
        if let Some(known) = self.known.borrow().get(path.as_os_str()) {
            return Ok(take(known));
        }
        let metadata = self.stat(path)?;
        let link_target = if metadata.is_symlink() { Some(fs::read_link(path)?) } else { None };
        let known = Known { metadata, link_target };
        let taken = take(&known);
        self.known.borrow_mut().insert(path.into(), known);
        Ok(taken)
    }
}

/// Whether no handler can get into a directory. Its owner could change its mode, and with the right to search it, a
/// name can be opened without being listed.
fn is_shut(directory: &Path) -> bool {
    directory.exists() && !is_own(directory) && access(directory, AccessFlags::X_OK).is_err()
}

/// The real path of a directory that the user named, unless a handler could have planted a link on the way.
pub fn real_directory(label: &str, path: &Path) -> Result<PathBuf> {
    let route = HostReader::default().find_granted(label, path)?;
    if !route.metadata.is_dir() {
        return Err(invalid_path(label, path, "is not a directory", "Name one."));
    }
    Ok(route.real)
}

/// The real path of a file that Touba is to write. It is refused if a handler could have led it elsewhere.
pub fn without_planted_links(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let route = HostReader::default().follow(parent(&path))?;
    if let Some(link) = route.untrusted_link() {
        return Err(io::Error::other(format!("{} is a link that a handler could have planted", link.path.display())));
    }
    Ok(route.real.join(path.file_name().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Folder;

    #[test]
    fn a_route_has_each_link_and_each_directory_that_it_backed_out_of() {
        let folder = Folder::new();
        let file = folder.write("b/file", "");
        folder.write("a/other", "");
        let link = folder.link("link", "a/../b");
        let route = HostReader::default().follow(&link.join("file")).unwrap();
        assert_eq!((&route.real, &route.links[0].path, &route.detours), (&file, &link, &vec![folder.path("a")]));
    }

    #[test]
    fn a_loop_of_links_ends() {
        let folder = Folder::new();
        let error = HostReader::default().follow(&folder.link("loop", "loop")).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::ELOOP));
    }

    #[test]
    fn the_log_has_a_link_on_the_way() {
        let folder = Folder::new();
        folder.write("a", "");
        let (link, reader) = (folder.link("link", "a"), HostReader::with_log());
        reader.follow(&link).unwrap();
        let log = reader.into_log().unwrap();
        assert!(log.is_current());
        fs::remove_file(link).unwrap();
        assert!(!log.is_current());
    }
}
