//! Empty directories that stand in for a client's absent files while a call can write to their project.
//!
//! A client may obey a file the moment that it appears, and only a mount keeps a handler from making one. A mount needs
//! something to lie on. That is a directory, even in place of a file, because git passes over an empty one. The sticky
//! bit tells it from a directory of the user's.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{AccessFlags, access, geteuid};
use touba_base::files::open_exactly;
use touba_base::paths::parent;
use touba_resolve::is_placeholder;

use super::catalog::CATALOG;
use super::closed::is_inside_a_grant;
use super::janitor;
use super::marks::{Mark, PAUSE, is_replaced, remove_if_unused};
use super::set_aside::{SetAside, set_aside};

/// How long a call waits for another to finish removing.
const PATIENCE: Duration = Duration::from_secs(5);

/// The placeholders of one resolved policy. Dropping this removes those that no other call relies on.
#[derive(Debug, Default)]
pub(super) struct Placeholders {
    projects: Vec<HeldProject>,
    janitor: Option<Child>,
}

#[derive(Debug)]
struct HeldProject {
    path: PathBuf,
    supervisors_mark: OwnedFd,
    sandboxes_mark: OwnedFd,
    /// Those that this supervisor made. Some file systems keep no sticky bit.
    made: Vec<PathBuf>,
    /// The closed directories, placeholders or not. Each is held open, so that another cannot be taken for it.
    closed: Vec<(PathBuf, File)>,
}

impl Placeholders {
    /// Makes what is absent in each project, and lies in one of the write grants `roots`. An error names the path
    /// that a handler could then make instead.
    pub fn make(projects: &[PathBuf], roots: &[PathBuf]) -> Result<Self, (PathBuf, io::Error)> {
        let mut all = Self::default();
        for path in projects {
            match HeldProject::join(path) {
                Ok(project) => all.projects.push(project),
                Err(_) if !CATALOG.placeholder_places(path).iter().any(|place| can_be_made(place)) => {}
                Err(error) => return Err((path.clone(), error)),
            }
        }
        if !all.projects.is_empty() {
            all.janitor = janitor::start(projects);
        }
        for project in &mut all.projects {
            project.fill(roots)?;
        }
        Ok(all)
    }

    /// Whether no project is guarded.
    pub fn is_empty(&self) -> bool {
        self.projects.is_empty()
    }

    /// The projects whose paths now lead to another directory, such as a new clone. What is there is no handler's.
    pub fn replaced_projects(&self) -> Vec<&Path> {
        let replaced = self.projects.iter().filter(|project| is_replaced(&project.path, &project.supervisors_mark));
        replaced.map(|project| project.path.as_path()).collect()
    }

    pub fn marks(&self) -> Vec<BorrowedFd<'_>> {
        self.projects.iter().map(|project| project.sandboxes_mark.as_fd()).collect()
    }

    /// A closed directory that the host removes, as by `git clean`, loses its mount. This sets aside what has
    /// appeared there.
    pub fn sweep(&self) -> Vec<SetAside> {
        let mut found = Vec::new();
        for HeldProject { path: project, closed, supervisors_mark, .. } in &self.projects {
            if is_replaced(project, supervisors_mark) {
                continue;
            }
            for (path, held) in closed {
                if identity(path.symlink_metadata()) == identity(held.metadata()) {
                    continue;
                }
                // A link in its place would lead out of the project, and so would a path through that.
                let files = CATALOG.client_paths().map(|file| project.join(file)).filter(|file| file.starts_with(path));
                let plants: Vec<_> = if path.is_symlink() { vec![path.clone()] } else { files.collect() };
                for plant in plants.iter().filter(|plant| plant.symlink_metadata().is_ok() && !is_placeholder(plant)) {
                    found.extend(set_aside(plant));
                }
            }
        }
        found
    }
}

impl Drop for Placeholders {
    fn drop(&mut self) {
        let mut is_done = true;
        for HeldProject { path, supervisors_mark, sandboxes_mark, made, .. } in self.projects.drain(..) {
            // A child that is being started has a copy of the descriptor, so closing it would not be enough.
            Mark::Supervisor.release(&supervisors_mark);
            drop(sandboxes_mark);
            is_done &= remove_if_unused(&path, &supervisors_mark, &made);
        }
        let Some(mut janitor) = self.janitor.take() else { return };
        if is_done {
            let _ = janitor.kill();
            let _ = janitor.wait();
        } else {
            // Waiting closes its input, which sets it to work.
            let _ = std::thread::Builder::new().spawn(move || janitor.wait());
        }
    }
}

impl HeldProject {
    /// Takes both marks, and waits for whoever is removing the placeholders just now.
    fn join(path: &Path) -> io::Result<Self> {
        let (supervisors_mark, sandboxes_mark) = (Mark::Supervisor.take(path)?, Mark::Sandbox.take(path)?);
        let limit = Instant::now() + PATIENCE;
        while Mark::Removing.is_held(&supervisors_mark) {
            if Instant::now() > limit {
                return Err(io::Error::other("another process keeps a lock on it"));
            }
            sleep(PAUSE);
        }
        Ok(Self { path: path.into(), supervisors_mark, sandboxes_mark, made: Vec::new(), closed: Vec::new() })
    }

    /// Makes the absent placeholders, and holds each closed directory open.
    fn fill(&mut self, roots: &[PathBuf]) -> Result<(), (PathBuf, io::Error)> {
        for path in CATALOG.placeholder_places(&self.path).into_iter().filter(|path| is_inside_a_grant(path, roots)) {
            match make(&path) {
                Ok(()) => self.made.push(path),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                // A file or a link stands in the place of the directory above. The caller deals with that.
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOTDIR | libc::ELOOP)) => {}
                Err(_) if !can_be_made(&path) => {}
                Err(error) => return Err((path, error)),
            }
        }
        let closed = CATALOG.closed_paths().map(|name| self.path.join(name));
        for path in closed.filter(|path| is_inside_a_grant(path, roots) && path.is_dir() && !path.is_symlink()) {
            match open_exactly(&path, OFlag::O_PATH) {
                Ok(held) => self.closed.push((path, held.into())),
                Err(error) if error.raw_os_error() == Some(libc::ELOOP) => {}
                Err(error) => return Err((path, error)),
            }
        }
        Ok(())
    }
}

fn identity(stat: io::Result<Metadata>) -> Option<(u64, u64)> {
    stat.ok().map(|stat| (stat.dev(), stat.ino()))
}

fn make(path: &Path) -> io::Result<()> {
    let above = open_exactly(parent(path), OFlag::O_PATH | OFlag::O_DIRECTORY)?;
    Ok(mkdirat(above, path.file_name().unwrap_or_default(), Mode::from_bits_truncate(0o1777))?)
}

/// Whether a handler could make something at this path. The owner of a directory could change its mode first.
pub(super) fn can_be_made(path: &Path) -> bool {
    let nearest = path.ancestors().skip(1).find_map(|above| Some((above, above.metadata().ok()?)));
    let Some((directory, stat)) = nearest else { return true };
    match access(directory, AccessFlags::W_OK) {
        Err(Errno::EROFS) => false,
        Err(Errno::EACCES) => stat.uid() == geteuid().as_raw(),
        _ => true,
    }
}
