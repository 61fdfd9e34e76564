//! Empty directories that stand in for a client's absent files while a call can write to their project.
//!
//! A client may obey a file the moment that it appears, and only a mount keeps a handler from making one. A mount needs
//! something to lie on. That is a directory, even in place of a file, because git passes over an empty one. The sticky
//! bit tells it from a directory of the user's.
//!
//! Removing a placeholder lifts the mounts on it in every sandbox, whichever supervisor started that. So all who rely on
//! a project's placeholders hold a *mark*, a read lock on one byte of its directory, and the last removes them. Both
//! sides mark first and look second, so at least one sees the other. A mark vanishes with its holder.
//!
//! A *janitor*, which is Touba started again, removes them if their supervisor is killed. If both are, the next call in
//! that project does.

use std::fs::{File, Metadata, Permissions};
use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};
use std::{fs, io};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::{Mode, fstat, mkdirat};
use nix::unistd::{AccessFlags, UnlinkatFlags, access, geteuid, unlinkat};
use touba_base::files::open_exactly;
use touba_base::paths::parent;

use super::SetAside;
use super::catalog::CATALOG;
use super::closed::is_inside_a_grant;

/// The hidden command of the calling program that must lead to [`run_janitor`].
pub const JANITOR_COMMAND: &str = "remove-placeholders";

/// How long a call waits for another to finish removing.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long the janitor waits for sandboxes whose supervisor has gone. They take a quarter of a second to end.
const JANITORS_PATIENCE: Duration = Duration::from_millis(800);
const PAUSE: Duration = Duration::from_millis(2);

/// Each is the offset of its byte. The engine's claims on directories use lower ones.
#[derive(Clone, Copy)]
#[repr(i64)]
enum Mark {
    /// A supervisor relies on the placeholders, and will see to their removal.
    Supervisor = 3 << 60,
    /// A launcher holds this one, since a sandbox outlives a killed supervisor by a moment.
    Sandbox,
    Removing,
}

/// The placeholders of one resolved policy. Dropping this removes those that no other call relies on.
#[derive(Debug, Default)]
pub struct Placeholders {
    projects: Vec<Project>,
    janitor: Option<Child>,
}

#[derive(Debug)]
struct Project {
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
    pub(crate) fn make(projects: &[PathBuf], roots: &[PathBuf]) -> Result<Self, (PathBuf, io::Error)> {
        let mut all = Self::default();
        for path in projects {
            match Project::join(path) {
                Ok(project) => all.projects.push(project),
                Err(_) if !places(path).iter().any(|place| can_be_made(place)) => {}
                Err(error) => return Err((path.clone(), error)),
            }
        }
        if !all.projects.is_empty() {
            all.janitor = start_janitor(projects);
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

    /// A launcher holds these descriptors until its sandbox is empty. No handler may get one.
    pub fn marks(&self) -> Vec<BorrowedFd<'_>> {
        self.projects.iter().map(|project| project.sandboxes_mark.as_fd()).collect()
    }

    /// A closed directory that the host removes, as by `git clean`, loses its mount. This sets aside what has
    /// appeared there.
    pub fn sweep(&self) -> Vec<SetAside> {
        let mut set_aside = Vec::new();
        for Project { path: project, closed, supervisors_mark, .. } in &self.projects {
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
                    set_aside.extend(super::set_aside(plant));
                }
            }
        }
        set_aside
    }
}

impl Drop for Placeholders {
    fn drop(&mut self) {
        let mut is_done = true;
        for Project { path, supervisors_mark, sandboxes_mark, made, .. } in self.projects.drain(..) {
            // A child that is being started has a copy of the descriptor, so closing it would not be enough.
            let _ = lock(&supervisors_mark, Mark::Supervisor, libc::F_UNLCK);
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

impl Project {
    fn join(path: &Path) -> io::Result<Self> {
        let (supervisors_mark, sandboxes_mark) = (mark(path, Mark::Supervisor)?, mark(path, Mark::Sandbox)?);
        let limit = Instant::now() + PATIENCE;
        while is_marked(&supervisors_mark, Mark::Removing) {
            if Instant::now() > limit {
                return Err(io::Error::other("another process keeps a lock on it"));
            }
            sleep(PAUSE);
        }
        Ok(Self { path: path.into(), supervisors_mark, sandboxes_mark, made: Vec::new(), closed: Vec::new() })
    }

    fn fill(&mut self, roots: &[PathBuf]) -> Result<(), (PathBuf, io::Error)> {
        for path in places(&self.path).into_iter().filter(|path| is_inside_a_grant(path, roots)) {
            match make(&path) {
                Ok(()) => self.made.push(path),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                // A file or a link stands in the place of the directory above. The caller deals with that.
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOTDIR | libc::ELOOP)) => {}
                Err(_) if !can_be_made(&path) => {}
                Err(error) => return Err((path, error)),
            }
        }
        let closed = CATALOG.closed().into_iter().map(|(name, _)| self.path.join(name));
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

/// Where a project may have placeholders. A directory comes before what it holds.
fn places(project: &Path) -> Vec<PathBuf> {
    let closed = CATALOG.closed().into_iter().filter(|(_, has_placeholder)| *has_placeholder);
    let names = closed.flat_map(|(path, _)| path.ancestors()).filter(|name| !name.as_os_str().is_empty());
    let mut places: Vec<_> = names.map(|name| project.join(name)).collect();
    places.sort();
    places.dedup();
    places
}

fn identity(stat: io::Result<Metadata>) -> Option<(u64, u64)> {
    stat.ok().map(|stat| (stat.dev(), stat.ino()))
}

/// A path that cannot be looked at does not count: a handler may have closed a directory above it.
fn is_replaced(project: &Path, held: &OwnedFd) -> bool {
    let (now, then) = (identity(project.symlink_metadata()), fstat(held).ok().map(|stat| (stat.st_dev, stat.st_ino)));
    now.is_some() && now != then
}

fn is_sticky_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|stat| stat.is_dir() && stat.mode() & libc::S_ISVTX != 0)
}

pub(crate) fn is_placeholder(path: &Path) -> bool {
    is_sticky_directory(path) && fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
}

fn make(path: &Path) -> io::Result<()> {
    let above = open_exactly(parent(path), OFlag::O_PATH | OFlag::O_DIRECTORY)?;
    Ok(mkdirat(above, path.file_name().unwrap_or_default(), Mode::from_bits_truncate(0o1777))?)
}

/// Whether a handler could make something at this path. The owner of a directory could change its mode first.
pub(crate) fn can_be_made(path: &Path) -> bool {
    let nearest = path.ancestors().skip(1).find_map(|above| Some((above, above.metadata().ok()?)));
    let Some((directory, stat)) = nearest else { return true };
    match access(directory, AccessFlags::W_OK) {
        Err(Errno::EROFS) => false,
        Err(Errno::EACCES) => stat.uid() == geteuid().as_raw(),
        _ => true,
    }
}

/// False if it has to be tried again, because a sandbox that has no supervisor any more still relies on them.
fn remove_if_unused(project: &Path, directory: &OwnedFd, made: &[PathBuf]) -> bool {
    // If the project has been cloned anew, what has its path is another directory, whose marks this cannot see.
    if is_replaced(project, directory) {
        return true;
    }
    if lock(directory, Mark::Removing, libc::F_RDLCK).is_err() {
        return false;
    }
    let is_done = if is_marked(directory, Mark::Supervisor) {
        true
    } else if is_marked(directory, Mark::Sandbox) {
        false
    } else {
        for path in places(project).iter().rev() {
            if is_sticky_directory(path) || made.contains(path) {
                let _ = remove(path);
            }
        }
        true
    };
    let _ = lock(directory, Mark::Removing, libc::F_UNLCK);
    is_done
}

fn remove(path: &Path) -> io::Result<()> {
    let above = File::from(open_exactly(parent(path), OFlag::O_PATH | OFlag::O_DIRECTORY)?);
    let attempt = || unlinkat(&above, path.file_name().unwrap_or_default(), UnlinkatFlags::RemoveDir);
    let mut removed = attempt();
    // A handler may have taken away the right to write there.
    if removed == Err(Errno::EACCES) {
        let mode = above.metadata()?.mode();
        set_mode(&above, mode | 0o300)?;
        removed = attempt();
        set_mode(&above, mode)?;
    }
    // One in which the user, a client or a file tool has put something becomes an ordinary directory.
    if matches!(removed, Err(Errno::ENOTEMPTY | Errno::EEXIST)) {
        let directory = File::from(open_exactly(path, OFlag::O_PATH | OFlag::O_DIRECTORY)?);
        return set_mode(&directory, directory.metadata()?.mode() & !libc::S_ISVTX);
    }
    Ok(removed?)
}

fn set_mode(directory: &File, mode: u32) -> io::Result<()> {
    fs::set_permissions(format!("/proc/self/fd/{}", directory.as_raw_fd()), Permissions::from_mode(mode))
}

fn mark(project: &Path, mark: Mark) -> io::Result<OwnedFd> {
    let directory = open_exactly(project, OFlag::O_RDONLY | OFlag::O_DIRECTORY)?;
    lock(&directory, mark, libc::F_RDLCK)?;
    Ok(directory)
}

fn lock(directory: &OwnedFd, mark: Mark, kind: i32) -> nix::Result<()> {
    fcntl(directory, FcntlArg::F_OFD_SETLK(&byte(mark, kind))).map(drop)
}

/// Whether anyone holds this mark, other than through this descriptor.
fn is_marked(directory: &OwnedFd, mark: Mark) -> bool {
    let mut query = byte(mark, libc::F_WRLCK);
    fcntl(directory, FcntlArg::F_OFD_GETLK(&mut query)).is_err() || query.l_type != libc::F_UNLCK as i16
}

fn byte(mark: Mark, kind: i32) -> libc::flock {
    libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start: mark as i64, l_len: 1, l_pid: 0 }
}

/// It has a process group of its own, so that what kills the supervisor's group passes it by.
fn start_janitor(projects: &[PathBuf]) -> Option<Child> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("touba").arg(JANITOR_COMMAND).args(projects).env_clear().current_dir("/").process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
}

/// Waits for the end of its input, which is that of its supervisor, and then removes what that has left.
pub fn run_janitor(projects: &[PathBuf]) {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    // A dying process closes its descriptors one by one, so its marks may outlast the pipe.
    sleep(10 * PAUSE);
    let limit = Instant::now() + JANITORS_PATIENCE;
    for project in projects {
        let Ok(directory) = open_exactly(project, OFlag::O_RDONLY | OFlag::O_DIRECTORY) else { continue };
        while !remove_if_unused(project, &directory, &[]) && Instant::now() < limit {
            sleep(PAUSE);
        }
    }
}
