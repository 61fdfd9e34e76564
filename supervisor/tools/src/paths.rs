//! Paths in a workspace. The kernel resolves each beneath the workspace's descriptor, and refuses any way out.
//!
//! The rules are then applied to the name that the kernel arrived at, and the file is opened by that name with no
//! link allowed. So a link that is swapped in meanwhile leads nowhere.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2, readlinkat};
use touba_base::files::open_exactly;
use touba_base::paths::real_so_far;
use touba_base::{Problem, Result, ToolCode, WorkspaceCode, text};
use touba_resolve::{CurrentDenials, Denials, OwnPlaces};
use touba_workspace::guards::{GuardedFiles, fixed_paths};

use crate::near_name::escaped;
use crate::quoted;

const MAX_PATH_BYTES: usize = 4095;
const MAX_LINKS: usize = 40;
/// Where a project keeps its runs' inputs and results, which no tool may see.
pub(crate) const RUN_RECORDS: &str = ".touba/runs";
pub(crate) const DRAFT_PREFIX: &str = ".touba-draft-";

/// A workspace's directory, and the rules for what may be read and written beneath it.
pub(crate) struct WorkspacePaths {
    /// The workspace's real path.
    pub root: PathBuf,
    /// Its path as the person wrote it, which a model may repeat.
    alias: PathBuf,
    directory: File,
    denials: Denials,
    /// The settings' `protect_paths`.
    pub read_only: Denials,
    /// Touba's programs and settings, as real paths.
    protected: Vec<PathBuf>,
    /// Names from the workspace that are not protected after all, because it is a person who writes.
    pub released: &'static [&'static str],
}

/// Where a path leads.
pub(crate) struct Location {
    /// The path from the workspace, with no link in it. It is empty for the workspace itself.
    pub path: PathBuf,
    /// `None` if nothing is there.
    pub stat: Option<Metadata>,
}

impl WorkspacePaths {
    pub fn open(root: PathBuf, alias: PathBuf, denied: &[PathBuf], own: OwnPlaces) -> Result<Self> {
        let directory = open_exactly(&root, OFlag::O_PATH | OFlag::O_DIRECTORY).map_err(|error| {
            let message = format!("cannot open the workspace {}: {}", root.display(), text::cause(&error));
            WorkspaceCode::Invalid.because(message, "Check that path, and your own access to it.")
        })?;
        let is_near = |path: &PathBuf| path.starts_with(&root) || root.starts_with(path);
        let near = |paths: Vec<PathBuf>| paths.into_iter().map(|path| real_so_far(&path)).filter(is_near);
        let hidden = near(own.hidden).chain([root.join(RUN_RECORDS)]);
        let denials = Denials::new(denied.iter().cloned().chain(hidden).collect())?;
        let protected = near(own.files).chain(near(own.settings)).collect();
        Ok(Self {
            root,
            alias,
            directory: directory.into(),
            denials,
            read_only: Denials::default(),
            protected,
            released: &[],
        })
    }

    /// Checks that the workspace is still at its path, by which commands are granted it.
    pub fn check_unmoved(&self) -> Result<()> {
        let identity = |stat: io::Result<Metadata>| stat.ok().map(|stat| (stat.dev(), stat.ino()));
        if identity(self.root.symlink_metadata()) == identity(self.directory.metadata()) {
            return Ok(());
        }
        let message = format!("the workspace {} was moved or replaced", self.root.display());
        Err(WorkspaceCode::Invalid.because(message, "Ask the user to start Touba again."))
    }

    pub fn denied(&self) -> CurrentDenials<'_> {
        self.denials.now()
    }

    /// Finds where a path leads, and checks that it may be read. Nothing need be there.
    pub fn locate(&self, asked: &str) -> Result<Location> {
        if asked.is_empty() || asked.contains('\0') || asked.len() > MAX_PATH_BYTES {
            let message = format!("the path {} is empty, too long or holds a zero byte", quoted(asked));
            return Err(
                ToolCode::InputInvalid.because(message, r#"Give a path from the workspace, or "." for itself."#)
            );
        }
        self.check_unmoved()?;
        let denied = self.denied();
        let allow = |path: &Path| {
            let full = self.root.join(path);
            let is_denied_file = |above: &Path| above.symlink_metadata().is_ok_and(|stat| denied.is(&stat));
            if denied.covers(&full) || full.ancestors().take(path.iter().count() + 1).any(is_denied_file) {
                let message = format!("{} is hidden by the workspace's settings", quoted(asked));
                return Err(WorkspaceCode::PathDenied
                    .because(message, "No tool can reach it. Go on without it, or ask the user."));
            }
            Ok(())
        };
        let failed = |errno: Errno| unusable(asked.as_ref(), &errno.into());

        // The kernel follows the directories. The last name is followed here, since an editor may replace that file at
        // any moment, and the name of a descriptor goes with the file.
        let mut path = self.respelt(asked.as_ref());
        let mut is_directory = names_a_directory(asked.as_ref());
        for _ in 0..MAX_LINKS {
            if denied.covers(&self.root.join(&path)) {
                allow(&path)?;
            }
            let (real, flaw) = self.resolve_directories(&path).map_err(failed)?;
            allow(&real)?;
            let found = match flaw {
                Some(errno) => Err(errno),
                None => self.open_exactly(&real, OFlag::O_PATH | OFlag::O_NOFOLLOW),
            };
            let file = match found {
                Err(Errno::ENOENT) if !is_directory && !real.components().any(|name| name == Component::ParentDir) => {
                    return Ok(Location { path: real, stat: None });
                }
                found => found.map_err(failed)?,
            };
            let stat = file.metadata().map_err(|error| unusable(asked.as_ref(), &error))?;
            if !stat.is_symlink() {
                if is_directory && !stat.is_dir() {
                    return Err(failed(Errno::ENOTDIR));
                }
                return Ok(Location { path: real, stat: Some(stat) });
            }
            let target = PathBuf::from(readlinkat(&file, "").map_err(failed)?);
            is_directory |= names_a_directory(&target);
            path = self.respelt(&real.with_file_name("").join(target));
        }
        Err(ToolCode::FileUnusable.because(format!("{} is a loop of links", quoted(asked)), "Name the file itself."))
    }

    /// The directory entry that a path names: its directories are followed, and its last name is not. This applies no
    /// rule, so it serves only to compare with what [`Self::locate`] gave.
    pub fn entry_named(&self, asked: &str) -> Result<PathBuf> {
        match self.resolve_directories(&self.respelt(asked.as_ref())) {
            Ok((entry, _)) => Ok(entry),
            Err(errno) => Err(unusable(asked.as_ref(), &errno.into())),
        }
    }

    /// Locates a path at which something must exist.
    pub fn locate_existing(&self, asked: &str) -> Result<(PathBuf, Metadata)> {
        let Location { path, stat } = self.locate(asked)?;
        match stat {
            Some(stat) => Ok((path, stat)),
            None => Err(self.not_found(asked, &path)),
        }
    }

    /// The error for a located path at which nothing exists.
    pub fn not_found(&self, asked: &str, path: &Path) -> Problem {
        let problem = unusable(asked.as_ref(), &Errno::ENOENT.into());
        match self.near_name(path) {
            Some(near) => problem.with_hint(format!("A name that looks alike exists. Copy it: {}.", escaped(&near))),
            None => problem,
        }
    }

    /// Locates a path, and checks that it may be written too.
    pub fn locate_writable(&self, asked: &str) -> Result<Location> {
        let place = self.locate(asked)?;
        if self.released.iter().any(|name| place.path == Path::new(name)) {
            return Ok(place);
        }
        let full = self.root.join(&place.path);
        let read_only = self.read_only.now();
        let is_protected_file = |above: &Path| above.symlink_metadata().is_ok_and(|stat| read_only.is(&stat));
        let spellings = [&full, &self.root.join(self.respelt(asked.as_ref()))];
        if spellings.iter().any(|path| read_only.covers(path)) || full.ancestors().any(is_protected_file) {
            let message = format!("{} is read-only by the workspace's settings", quoted(asked));
            return Err(WorkspaceCode::PathProtected.because(message, "Go on without changing it, or ask the user."));
        }
        // With a `HEAD`, any directory becomes a repository. On some file systems, case makes no difference.
        let lower = PathBuf::from(place.path.as_os_str().to_ascii_lowercase());
        let is_reserved = |name: &std::ffi::OsStr| {
            name == ".git" || name == ".touba" || name.as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes())
        };
        if lower.iter().any(is_reserved)
            || place.path.ends_with("HEAD")
            || fixed_paths().any(|fixed| lower.starts_with(fixed.as_os_str().to_ascii_lowercase()))
            || self.protected.iter().any(|own| full.starts_with(own))
            || GuardedFiles::would_include(&self.root, &full)
        {
            let message =
                format!("{} would steer git, a client or Touba outside the sandbox, so it is protected", quoted(asked));
            let hint = if lower.iter().any(|name| name == ".git") {
                "Ask the user to change it. To commit, run git with execute_process."
            } else {
                "Ask the user to change it."
            };
            return Err(WorkspaceCode::PathProtected.because(message, hint));
        }
        Ok(place)
    }

    /// Opens a path that has been located.
    pub fn open_exactly(&self, path: &Path, flags: OFlag) -> nix::Result<File> {
        self.open_beneath(path, flags, ResolveFlag::RESOLVE_NO_SYMLINKS)
    }

    /// Opens a regular file that has been located. A FIFO put in its place does not block.
    pub fn open_regular(&self, path: &Path) -> io::Result<(File, Metadata)> {
        let file = self.open_exactly(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)?;
        let stat = file.metadata()?;
        regular(&stat)?;
        Ok((file, stat))
    }

    /// Makes a full path to something in the workspace relative, since it is only another spelling. Any other stays as
    /// it is, and is refused later.
    fn respelt(&self, path: &Path) -> PathBuf {
        let rest = [&self.root, &self.alias].into_iter().find_map(|root| path.strip_prefix(root).ok());
        rest.unwrap_or(path).components().filter(|name| *name != Component::CurDir).collect()
    }

    /// Resolves all but the last name, as far as that goes. Also gives the reason if it did not go all the way.
    fn resolve_directories(&self, path: &Path) -> nix::Result<(PathBuf, Option<Errno>)> {
        let mut flaw = None;
        for above in path.ancestors().skip(usize::from(path.file_name().is_some())) {
            match self.real_directory(above) {
                Ok(real) => {
                    return Ok((real.join(path.strip_prefix(above).unwrap_or(path)).components().collect(), flaw));
                }
                Err(Errno::EXDEV) => break,
                Err(errno) => flaw = flaw.or(Some(errno)),
            }
        }
        Err(Errno::EXDEV)
    }

    fn real_directory(&self, path: &Path) -> nix::Result<PathBuf> {
        let directory =
            self.open_beneath(path, OFlag::O_PATH | OFlag::O_DIRECTORY, ResolveFlag::RESOLVE_NO_MAGICLINKS)?;
        let name =
            fs::read_link(format!("/proc/self/fd/{}", directory.as_raw_fd())).map_err(|_| Errno::ENAMETOOLONG)?;
        // The name of one that has just been removed has a remark at its end.
        if name.as_os_str().as_encoded_bytes().ends_with(b" (deleted)") && name.symlink_metadata().is_err() {
            return Err(Errno::ENOENT);
        }
        name.strip_prefix(&self.root).map(Path::to_owned).map_err(|_| Errno::EXDEV)
    }

    fn open_beneath(&self, path: &Path, flags: OFlag, resolve: ResolveFlag) -> nix::Result<File> {
        let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(resolve | ResolveFlag::RESOLVE_BENEATH);
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        // A rename anywhere on the host makes the kernel unsure of a `..`.
        for _ in 0..64 {
            match openat2(&self.directory, path, how) {
                Err(Errno::EAGAIN) => continue,
                opened => return opened.map(File::from),
            }
        }
        Err(Errno::EAGAIN)
    }
}

/// Says whether a path ends in `/` or `/.`. `Path` forgets such an ending, and the kernel does not.
fn names_a_directory(path: &Path) -> bool {
    let text = path.as_os_str().as_encoded_bytes();
    text.ends_with(b"/") || text.ends_with(b"/.")
}

/// Fails unless this is a regular file.
pub(crate) fn regular(stat: &Metadata) -> io::Result<()> {
    match stat.file_type() {
        kind if kind.is_file() => Ok(()),
        kind if kind.is_dir() => Err(Errno::EISDIR.into()),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

/// Says what a failure with a workspace's path means for the caller.
pub(crate) fn unusable(path: &Path, error: &io::Error) -> Problem {
    let name = quoted(if path.as_os_str().is_empty() { Path::new(".") } else { path });
    let failed = |hint| ToolCode::FileUnusable.because(format!("cannot use {name}: {}", text::cause(error)), hint);
    match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EXDEV) => WorkspaceCode::PathOutside.because(
            format!("{name} leads outside the workspace"),
            "Give a path from the workspace, such as src/main.rs. No link may lead out of it, even on the way.",
        ),
        Some(Errno::ENOENT) => ToolCode::FileNotFound.because(
            format!("{name} does not exist"),
            "Paths start at the workspace. List a directory with ls, or find a symbol with ast_inspect.",
        ),
        Some(Errno::ELOOP) => failed("It has a loop of links, or became a link just now. Name the file itself."),
        Some(Errno::EISDIR) => failed("Name a file in it. List it with ls, or its symbols with ast_inspect."),
        Some(Errno::ENOSPC | Errno::EDQUOT) => failed("The disk is full. The file is as it was. Tell the user."),
        _ => failed("Check the path, and the file's type and permissions."),
    }
}
