//! Files that *steer*: they make git, a hook manager, an agent's client or Touba run something on the host, and lie
//! in a tree that a handler may write.
//!
//! Those that exist are mounted read-only. Nothing can be mounted on a link or on a name that is absent, so the trees
//! are looked at again when the handler has ended, and whatever has appeared is set aside. That would be too late for
//! a client, so in a project its directory is *closed*, and has a [placeholder](placeholders) if it is absent.

mod catalog;
mod closed;
mod commands;
mod harmless;
mod placeholders;
mod programs;
mod scan;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::Permissions;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, io};

use nix::fcntl::{OFlag, RenameFlags, renameat, renameat2};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use touba_base::files::open_exactly;
use touba_base::paths::{is_own, parent};

use self::scan::{Found, Visitor};

pub(crate) use self::closed::{Closing, looks_like_a_project, needs_closing};
pub use self::placeholders::{JANITOR_COMMAND, Placeholders, run_janitor};
pub(crate) use self::placeholders::{can_be_made, is_placeholder};
pub use self::scan::{SIGNS, fixed_paths};

/// Each takes a mount or two. Past this many, one that is harmless is only looked at again afterwards.
const MANY: usize = 64;

/// What steered git and Touba before a handler ran.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Steering {
    /// The real paths of the write grants. One that is granted by its own name is not guarded.
    roots: BTreeSet<OsString>,
    /// Each path, with its target if it is a link.
    present: BTreeSet<(OsString, Option<OsString>)>,
    /// The paths that settings name. The host may change its settings meanwhile, which makes nothing else a plant.
    leads: BTreeSet<OsString>,
    /// The directories in which a client may be open.
    #[serde(default)]
    projects: BTreeSet<OsString>,
    /// What is mounted read-only in those. Whatever appears there is the host's, such as a client's own settings.
    #[serde(default)]
    closed: BTreeSet<OsString>,
    /// Directories that could not be looked into. They are read-only, or a handler could open them again.
    #[serde(default)]
    unsearchable: BTreeSet<OsString>,
}

/// A file that would have steered git or Touba on the host, and that appeared while a handler ran.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct SetAside {
    pub path: String,
    /// Its new name, in the same directory. Null if it could not be renamed: remove it before you run git or Touba.
    pub renamed_to: Option<String>,
}

impl Steering {
    /// Looks at the top of each root and project, and at the `nested` directories. All are real paths. The
    /// repositories in `scratch` were made by handlers, which may remove them again for as long as they are harmless.
    pub fn note(roots: &[PathBuf], projects: &[PathBuf], nested: &[PathBuf], scratch: &BTreeSet<OsString>) -> Self {
        let steering = Self {
            roots: roots.iter().map(Into::into).collect(),
            projects: projects.iter().map(Into::into).collect(),
            closed: projects.iter().flat_map(|project| Closing::of(project, roots).closed).map(Into::into).collect(),
            ..Self::default()
        };
        let mut noting = Noting { steering, scratch };
        scan::scan(roots, projects, nested, &mut noting);
        noting.steering
    }

    /// Whether a file written at this real path would steer.
    pub fn would_steer(root: &Path, path: &Path) -> bool {
        let above: Vec<_> = path.ancestors().skip(1).take_while(|above| *above != root).map(Path::to_owned).collect();
        let mut search = Search { root, path, is_found: false };
        scan::scan(&[root.into()], &[], &above, &mut search);
        search.is_found
    }

    pub fn had(&self, path: &Path) -> bool {
        self.present.iter().any(|(known, _)| known == path)
    }

    pub fn to_protect(&self) -> impl Iterator<Item = &Path> {
        let files = self.present.iter().filter(|(_, link)| link.is_none()).map(|(path, _)| path);
        files.chain(&self.unsearchable).map(Path::new)
    }

    /// Sets aside what has appeared since. `nested` are the directories that may hold a repository by now. What was
    /// changed after `until`, in seconds since 1970, cannot be a handler's.
    pub fn sweep(&self, nested: &[PathBuf], until: Option<i64>) -> Vec<SetAside> {
        let mut sweep = Sweep { before: self, until, is_trial: false, set_aside: Vec::new() };
        let [roots, projects] = [&self.roots, &self.projects].map(|set| set.iter().map(Into::into).collect::<Vec<_>>());
        scan::scan(&roots, &projects, nested, &mut sweep);
        sweep.set_aside
    }

    /// Gives a copy that guards nothing in these directories.
    pub fn without(&self, directories: &[&Path]) -> Self {
        let mut rest = self.clone();
        for paths in [&mut rest.roots, &mut rest.projects] {
            paths.retain(|path| !directories.iter().any(|directory| Path::new(path).starts_with(directory)));
        }
        rest
    }

    /// Keeps of a path only the names that the handler cannot have chosen.
    pub fn without_payload(&self, aside: &SetAside) -> SetAside {
        let path = Path::new(&aside.path);
        let is_known = |above: &&Path| {
            [&self.roots, &self.projects, &self.leads].iter().any(|set| set.contains(above.as_os_str()))
        };
        let known = path.ancestors().find(is_known).unwrap_or(Path::new("/"));
        let rest = path.strip_prefix(known).unwrap_or(path).iter();
        let mut names: Vec<_> =
            rest.map(|name| name.to_str().filter(|name| scan::is_fixed(name)).unwrap_or("*")).collect();
        if let (Some(first), Some(last)) = (names.iter().position(|name| *name == "*"), names.last().copied()) {
            names.truncate(first.min(2));
            names.extend(["*"].into_iter().chain((last != "*").then_some(last)));
        }
        let masked = names.iter().fold(known.to_owned(), |path, name| path.join(name));
        let is_named = names.last() != Some(&"*");
        let renamed_to = aside.renamed_to.clone().map(|name| if is_named { name } else { "*.set-aside-*".into() });
        SetAside { path: masked.to_string_lossy().into(), renamed_to }
    }

    fn is_writable(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.roots.contains(above.as_os_str()))
    }

    fn guards(&self, path: &Path) -> bool {
        self.is_writable(path) && !self.roots.contains(path.as_os_str())
    }

    fn is_closed(&self, path: &Path) -> bool {
        self.closed.contains(path.as_os_str())
            || self.closed.contains(parent(path).as_os_str())
            || path.ancestors().any(|above| self.unsearchable.contains(above.as_os_str()))
    }

    fn is_harmless(&self, found: &Found) -> bool {
        is_placeholder(found.path) && fixed_paths().any(|fixed| found.path.ends_with(fixed))
            || harmless::is_harmless(found, &|path| self.is_writable(path))
    }
}

fn key(found: &Found) -> (OsString, Option<OsString>) {
    (found.path.into(), found.link.map(Into::into))
}

struct Noting<'a> {
    steering: Steering,
    scratch: &'a BTreeSet<OsString>,
}

impl Visitor for Noting<'_> {
    fn accepts(&mut self, found: &Found) -> bool {
        let (steering, above) = (&mut self.steering, parent(found.path));
        let repository = if above.ends_with(".git") { parent(above) } else { above };
        let may_wait = steering.present.len() >= MANY || self.scratch.contains(repository.as_os_str());
        if found.stat.is_some() && steering.guards(found.path) && !(may_wait && steering.is_harmless(found)) {
            steering.present.insert(key(found));
        }
        true
    }

    fn follows(&mut self, lead: &Path) -> bool {
        self.steering.leads.insert(lead.into());
        true
    }

    fn reopens(&mut self, directory: &Path) -> bool {
        // Only its owner can change a directory's mode.
        if self.steering.is_writable(directory) && is_own(directory) {
            self.steering.unsearchable.insert(directory.into());
        }
        false
    }
}

struct Search<'a> {
    root: &'a Path,
    path: &'a Path,
    is_found: bool,
}

impl Visitor for Search<'_> {
    fn accepts(&mut self, found: &Found) -> bool {
        self.is_found |= self.path.starts_with(found.path) && !self.root.starts_with(found.path);
        true
    }
}

struct Sweep<'a> {
    before: &'a Steering,
    until: Option<i64>,
    /// It only lists what it would set aside.
    is_trial: bool,
    set_aside: Vec<SetAside>,
}

impl Sweep<'_> {
    fn set_aside(&mut self, path: &Path) {
        let listed = || Some(SetAside { path: path.to_string_lossy().into(), renamed_to: None });
        self.set_aside.extend(if self.is_trial { listed() } else { set_aside(path) });
    }
}

/// `None` if the path has gone. Another call's sweep may have been quicker.
fn set_aside(path: &Path) -> Option<SetAside> {
    match rename(path).or_else(|_| reopen(parent(path)).and_then(|()| rename(path))) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        renamed => Some(SetAside { path: path.to_string_lossy().into(), renamed_to: renamed.ok() }),
    }
}

impl Visitor for Sweep<'_> {
    fn accepts(&mut self, found: &Found) -> bool {
        let (before, is_in_time) =
            (self.before, |stat: &fs::Metadata| self.until.is_none_or(|until| stat.ctime() <= until));
        let is_new =
            found.stat.is_some_and(is_in_time) && before.guards(found.path) && !before.present.contains(&key(found));
        let is_plant = is_new && !before.is_closed(found.path) && !before.is_harmless(found);
        if is_plant {
            self.set_aside(found.path);
        }
        !is_plant
    }

    /// Of a directory that has become a repository, `config` and `hooks` may be the user's old ones. So `HEAD` goes.
    fn admits(&mut self, directory: &Path) -> bool {
        let was_one = || ["config", "hooks", "commondir"].iter().any(|name| self.before.had(&directory.join(name)));
        let head = directory.join("HEAD");
        if self.is_trial || !self.before.guards(&head) || was_one() {
            return true;
        }
        let mut trial = Sweep { is_trial: true, set_aside: Vec::new(), ..*self };
        scan::scan_repository(directory, &mut trial);
        if !trial.set_aside.is_empty() {
            self.set_aside(&head);
        }
        trial.set_aside.is_empty()
    }

    fn follows(&mut self, lead: &Path) -> bool {
        self.before.leads.contains(lead.as_os_str())
    }

    fn reopens(&mut self, directory: &Path) -> bool {
        self.before.is_writable(directory) && reopen(directory).is_ok()
    }
}

/// In its own directory, where a rename takes no space and cannot cross a file system.
fn rename(path: &Path) -> io::Result<String> {
    let directory = open_exactly(parent(path), OFlag::O_PATH | OFlag::O_DIRECTORY)?;
    let name = path.file_name().unwrap_or_default();
    let stem = name.to_string_lossy();
    let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    let new = format!("{}.set-aside-{time:x}", &stem[..stem.floor_char_boundary(200)]);
    match renameat2(&directory, name, &directory, new.as_str(), RenameFlags::RENAME_NOREPLACE) {
        // Network file systems take no flags.
        Err(nix::Error::EINVAL) => renameat(&directory, name, &directory, new.as_str()),
        done => done,
    }?;
    Ok(new)
}

/// Gives a directory's owner back the rights that a handler may have taken away to hide what it planted.
pub fn reopen(directory: &Path) -> io::Result<()> {
    let directory = fs::File::from(open_exactly(directory, OFlag::O_PATH | OFlag::O_DIRECTORY)?);
    let mode = directory.metadata()?.permissions().mode();
    fs::set_permissions(format!("/proc/self/fd/{}", directory.as_raw_fd()), Permissions::from_mode(mode | 0o700))
}

impl std::fmt::Display for SetAside {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} appeared while a call could write there, and would steer git, a client or Touba. ", self.path)?;
        match &self.renamed_to {
            Some(name) => write!(out, "It was set aside as {name}. If it is yours, rename it back."),
            None => write!(out, "It could not be set aside: remove it."),
        }
    }
}
