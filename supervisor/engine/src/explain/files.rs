//! Whether an attempt on a path is denied. The sandbox's own mounts say what is there, and the plan's rules what may be
//! done with it. What would fail outside too is no denial.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::fs::{File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::sys::stat::Mode;
use nix::sys::statvfs::{FsFlags, fstatvfs};
use touba_base::paths::real_so_far;
use touba_policies::paths::without_planted_links;
use touba_policies::{MISSING_MODULES, Resolved, preset_of};
use touba_protocol::Rights;

use super::attempt::{Access, Attempt, Task};
use super::{Denied, Need, harmless, others};

type Modules = HashMap<String, (String, PathBuf)>;

pub(super) struct Judge<'a> {
    resolved: &'a Resolved,
    modules: LazyCell<Modules, Box<dyn FnOnce() -> Modules + 'a>>,
    /// The tasks in which the C library has begun to look names up.
    looking_up: HashSet<Task>,
}

/// What a path leads to in the sandbox.
struct Inside {
    real: PathBuf,
    stat: Metadata,
    rights: Rights,
}

impl<'a> Judge<'a> {
    pub fn new(resolved: &'a Resolved) -> Self {
        Self { resolved, modules: LazyCell::new(Box::new(|| resolved.installed_modules())), looking_up: HashSet::new() }
    }

    pub fn judge(&mut self, task: Task, attempt: Attempt) -> Option<Denied> {
        let (path, was_absolute, access) = match attempt {
            Attempt::Address(address) => return others::connection(self.resolved, task, address),
            Attempt::Path { path, was_absolute, access } => (path, was_absolute, access),
        };
        if let Ok(module) = path.strip_prefix(MISSING_MODULES) {
            return self.module(task, module.to_str()?);
        } else if path == Path::new("/etc/nsswitch.conf") && self.looking_up.len() < 1 << 16 {
            self.looking_up.insert(task);
        }
        let writes = !matches!(access, Access::Look | Access::Connect | Access::Run)
            && !matches!(access, Access::Open(flags) if !opens(flags).1);
        let is_search = !writes
            && (harmless::is_always(&path) || harmless::is_a_database(&path) && self.looking_up.contains(&task));
        if is_search
            || ["/proc", "/dev"].iter().any(|own| path.starts_with(own))
            || path.iter().any(|it| it == "__pycache__")
        {
            return None;
        }
        let (inside, outside) = (self.inside(task, &path), path.metadata().ok());
        let (verb, need) = match access {
            Access::Open(flags) if flags & libc::O_PATH == 0 => self.open(task, &path, was_absolute, flags, inside)?,
            Access::Run => ("run", self.program(&path, inside)?),
            Access::Look | Access::Open(_) if inside.is_some() => return None,
            Access::Look | Access::Open(_) if self.is_on_path(&path) => ("run", self.program(&path, inside)?),
            Access::Look | Access::Open(_) => {
                let need = self.to_read(task, &path);
                let is_search = harmless::is_systems(&path) || harmless::is_an_interpreters(&path);
                outside.filter(|_| !is_search || matches!(need, Need::Package(..))).map(|_| ("see", need))?
            }
            Access::Make if inside.is_some() => return None,
            // Once it is visible, the call fails as it would outside.
            Access::Make if outside.is_some() => ("see", Need::Write(grantable(&path))),
            Access::Make | Access::Replace => ("create", self.in_parent(task, &path, Rights::WRITE)?),
            Access::Remove if inside.is_none() && path.symlink_metadata().is_err() => return None,
            Access::Remove => ("remove", self.in_parent(task, &path, Rights::WRITE)?),
            Access::Change => ("change", self.lacking(&path, inside.as_ref(), Rights::WRITE)?),
            Access::Connect => {
                let is_allowed = inside.is_some_and(|it| it.rights.contains(Rights::CONNECT));
                outside
                    .filter(|it| it.file_type().is_socket() && !is_allowed)
                    .map(|_| ("connect to", Need::Socket(grantable(&path))))?
            }
        };
        let real = real_so_far(&path);
        let remedy = match () {
            () if self.resolved.hidden().any(|hidden| real.starts_with(hidden)) => Err("a denied path hides it".into()),
            () if writes && self.resolved.protected().any(|it| real.starts_with(it)) => Err("it is protected".into()),
            () => Ok(need),
        };
        let attempt = match &remedy {
            Ok(Need::Package(name, _)) => format!("import {name}"),
            Ok(Need::Command(name, _)) => format!("run {}", name.display()),
            Ok(Need::Preset(_)) => format!("run {}", path.file_name().unwrap_or_default().display()),
            _ => format!("{verb} {}", real.display()),
        };
        Some(Denied { attempt, remedy })
    }

    fn open(
        &self,
        task: Task,
        path: &Path,
        was_absolute: bool,
        flags: i32,
        inside: Option<Inside>,
    ) -> Option<(&'static str, Need)> {
        let (verb, wanted) = match opens(flags) {
            (true, true) => ("read and write", Rights::READ | Rights::WRITE),
            (_, true) => ("write", Rights::WRITE),
            _ => ("read", Rights::READ),
        };
        let outside = path.metadata().ok();
        let stat = inside.as_ref().map(|it| &it.stat).or(outside.as_ref());
        if flags & libc::O_TMPFILE == libc::O_TMPFILE {
            return Some(("create a file in", self.lacking(path, inside.as_ref(), wanted)?));
        } else if stat.is_none() && flags & libc::O_CREAT != 0 {
            return Some(("create", self.in_parent(task, path, wanted | Rights::WRITE)?));
        } else if stat?.is_dir() {
            // A directory that only leads to grants can be listed, but shows nothing else.
            let is_whole = |it: &Inside| {
                outside.as_ref().is_none_or(|host| is_same(host, &it.stat))
                    || it.real.starts_with(self.resolved.scratch()) && it.rights.contains(Rights::WRITE)
            };
            let is_listed = inside.as_ref().is_some_and(|it| it.rights.contains(Rights::LIST) && is_whole(it));
            let is_search = harmless::is_an_interpreters(path)
                || inside.is_some() && (harmless::is_systems(path) || was_absolute && self.is_importing(task, path));
            return (verb == "read" && !is_listed && !is_search).then(|| ("list", Need::Read(grantable(path))));
        }
        match self.lacking(path, inside.as_ref(), wanted)? {
            Need::Read(_) => {
                let need = self.to_read(task, path);
                let is_search = is_interpreter(task) && harmless::is_an_interpreters(path) && was_absolute;
                (!is_search || matches!(need, Need::Package(..))).then_some((verb, need))
            }
            need => Some((verb, need)),
        }
    }

    /// What is missing of these rights, for a path that exists on one side at least.
    fn lacking(&self, path: &Path, inside: Option<&Inside>, wanted: Rights) -> Option<Need> {
        let has = inside.map(|it| it.rights).or_else(|| path.exists().then_some(Rights::NONE))?;
        let lacks = |right| wanted.contains(right) && !has.contains(right);
        match (lacks(Rights::READ), lacks(Rights::WRITE)) {
            (true, true) => Some(Need::ReadWrite(grantable(path))),
            (false, true) => Some(Need::Write(grantable(path))),
            (true, false) => Some(Need::Read(grantable(path))),
            (false, false) => None,
        }
    }

    fn in_parent(&self, task: Task, path: &Path, wanted: Rights) -> Option<Need> {
        let above = path.parent()?;
        let mut inside = self.inside(task, above);
        // A guard is a mount of its own, in a directory that may be written.
        if self.resolved.hidden().chain(self.resolved.protected()).any(|guarded| guarded == path) {
            inside = None;
        }
        self.lacking(above, inside.as_ref(), wanted).filter(|_| above.is_dir())
    }

    fn to_read(&self, task: Task, path: &Path) -> Need {
        let is_source = path.extension().is_some_and(|it| ["py", "js", "mjs", "cjs"].iter().any(|known| it == *known));
        match npm_package(path) {
            _ if !is_interpreter(task) => Need::Read(grantable(path)),
            Some((name, root)) if root.join("package.json").exists() => Need::Package(name, root),
            _ if is_source && path.is_file() => Need::Code(grantable(path)),
            _ => Need::Read(grantable(path)),
        }
    }

    fn module(&self, task: Task, name: &str) -> Option<Denied> {
        let (distribution, path) = self.modules.get(name)?;
        let remedy = Ok(Need::Package(distribution.clone(), path.clone()));
        self.inside(task, path).is_none().then(|| Denied { attempt: format!("import {name}"), remedy })
    }

    /// A search along the handler's `PATH` is also one along the caller's, where `--allow-command` looks.
    fn program(&self, path: &Path, inside: Option<Inside>) -> Option<Need> {
        let is_program = |path: &Path| path.metadata().is_ok_and(|stat| stat.is_file() && stat.mode() & 0o111 != 0);
        let name = Path::new(path.file_name()?);
        let callers = std::env::var_os("PATH").unwrap_or_default();
        let found = std::env::split_paths(&callers)
            .map(|directory| directory.join(name))
            .find(|it| it.is_absolute() && is_program(it));
        let is_searched = self.is_on_path(path) && inside.is_none();
        if inside.as_ref().is_some_and(|it| it.rights.contains(Rights::EXECUTE) || it.stat.mode() & 0o111 == 0) {
            return None;
        } else if let Some(found) = found.filter(|found| is_searched || real_so_far(found) == real_so_far(path)) {
            // It may be allowed, and lie further along.
            let is_allowed = self
                .own_path()
                .any(|it| self.resolved.rights_at(&real_so_far(&it.join(name))).contains(Rights::EXECUTE));
            let need = preset_of(name)
                .map_or_else(|| Need::Command(name.into(), real_so_far(&found)), |it| Need::Preset(it.into()));
            return (!is_searched || !is_allowed).then_some(need);
        }
        is_program(path).then(|| Need::Command(path.into(), real_so_far(path)))
    }

    fn own_path(&self) -> impl Iterator<Item = PathBuf> {
        self.resolved.environment.get("PATH").into_iter().flat_map(std::env::split_paths)
    }

    fn is_on_path(&self, path: &Path) -> bool {
        self.own_path().any(|directory| Some(directory.as_path()) == path.parent())
    }

    /// Python lists each directory of its search path, by its full name.
    fn is_importing(&self, task: Task, directory: &Path) -> bool {
        let has_code = || self.resolved.inventory().any(|file| file.starts_with(directory));
        is_interpreter(task) && (directory == self.resolved.directory || has_code())
    }

    fn inside(&self, task: Task, path: &Path) -> Option<Inside> {
        let root = open(&task.file("root"), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).ok()?;
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_IN_ROOT);
        // A rename anywhere on the host makes the kernel unsure of a `..`.
        let file = File::from(
            (0..16).map(|_| openat2(&root, path, how)).find(|it| !matches!(it, Err(nix::Error::EAGAIN)))?.ok()?,
        );
        let real = Path::new(&format!("/proc/self/fd/{}", file.as_raw_fd())).read_link().ok()?;
        let (stat, flags) = (file.metadata().ok()?, fstatvfs(&file).ok()?.flags());
        let rights = match self.resolved.rights_at(&real) {
            _ if self.resolved.hidden().any(|hidden| hidden == real) => Rights::NONE,
            rights if flags.contains(FsFlags::ST_RDONLY) && !stat.file_type().is_char_device() => {
                rights.without(Rights::WRITE)
            }
            rights => rights,
        };
        Some(Inside { real, stat, rights })
    }
}

/// Whether it reads, and whether it writes.
fn opens(flags: i32) -> (bool, bool) {
    let mode = flags & libc::O_ACCMODE;
    (mode != libc::O_WRONLY, mode != libc::O_RDONLY || flags & libc::O_TRUNC != 0)
}

fn is_same(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

fn is_interpreter(task: Task) -> bool {
    others::program_of(task).is_some_and(|name| name.starts_with("python") || name.starts_with("node"))
}

/// The name that the program used, if a grant may go through its links. Otherwise the real one.
fn grantable(path: &Path) -> PathBuf {
    let is_plain = !path.iter().any(|name| name == "..");
    if is_plain && without_planted_links(&path.join("x")).is_ok() { path.into() } else { real_so_far(path) }
}

/// The outermost, since that brings its own dependencies.
fn npm_package(path: &Path) -> Option<(String, PathBuf)> {
    let store = path.ancestors().filter(|above| above.ends_with("node_modules")).last()?;
    let rest = path.strip_prefix(store).ok()?;
    let name: PathBuf = rest.iter().take(if rest.to_str()?.starts_with('@') { 2 } else { 1 }).collect();
    Some((name.to_str().filter(|name| !name.is_empty())?.into(), store.join(name)))
}
