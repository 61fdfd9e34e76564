//! Whether an attempt on a path is denied. The sandbox's own mounts say what is there, and the plan's rules what may be
//! done with it. What would fail outside too is no denial.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use touba_base::paths::{parent, real_so_far};
use touba_mechanisms::{Enforcement, SOCKETS_ABI};
use touba_policies::Rights;
use touba_resolve::{MISSING_MODULES, View, without_planted_links};

use super::attempt::{Access, PathAttempt, opens_to_read, opens_to_write};
use super::inside::Inside;
use super::policy_entry::PolicyEntry;
use super::programs::is_program;
use super::reporter::DeniedAttempt;
use super::{discreet, harmless, others, whole};
use crate::task::Task;

/// How many tasks are remembered to be looking names up.
const MAX_TASKS: usize = 1 << 16;

/// What was attempted, and the least that would allow it.
struct Finding {
    verb: &'static str,
    need: PolicyEntry,
    /// Whether it is part of a search, which goes on elsewhere.
    is_routine: bool,
}

fn found(verb: &'static str, need: PolicyEntry) -> Option<Finding> {
    Some(Finding { verb, need, is_routine: false })
}

/// Judges one sandbox's attempts on paths.
pub(super) struct FileJudge {
    pub view: Arc<View>,
    pub enforcement: Enforcement,
    /// Python's installed modules, each with its distribution and its path. They are listed on first use.
    modules: OnceCell<HashMap<String, (String, PathBuf)>>,
    /// The tasks in which the C library has begun to look names up.
    looking_up: HashSet<Task>,
    /// When the call began, in seconds since 1970.
    pub began: i64,
}

impl FileJudge {
    pub fn new(view: Arc<View>, enforcement: Enforcement) -> Self {
        let began = UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs() as i64);
        Self { view, enforcement, modules: OnceCell::new(), looking_up: HashSet::new(), began }
    }

    /// Gives the denial that an attempt will meet, unless it is allowed or not worth reporting.
    pub fn judge(&mut self, task: Task, attempt: &PathAttempt) -> Option<DeniedAttempt> {
        let path = attempt.path.as_path();
        if let Ok(module) = path.strip_prefix(MISSING_MODULES) {
            return self.missing_module(task, module.to_str()?);
        }
        if path == Path::new("/etc/nsswitch.conf") && self.looking_up.len() < MAX_TASKS {
            self.looking_up.insert(task);
        }
        if let Some(denied) = self.terminal(attempt) {
            return Some(denied);
        }
        if self.is_never_a_cause(task, attempt) {
            return None;
        }
        let inside = self.inside(task, path);
        if let (Access::Run, Some(inside)) = (attempt.access, &inside)
            && let Some(denied) = self.interpreter_of(task, inside)
        {
            return Some(denied);
        }
        if discreet::is_needed(&self.view) && !discreet::is_public(path) {
            return match &inside {
                Some(inside) => discreet::judge_present(&self.view, attempt, inside),
                None => discreet::judge_absent(&self.view, attempt, |path| self.inside(task, path)),
            };
        }
        let Finding { verb, need, is_routine } = self.find_need(task, attempt, inside)?;
        let real = real_so_far(path);
        let remedy = if let Some(reason) = whole::restriction(&self.view, attempt, &real) {
            Err(reason)
        } else if matches!(need, PolicyEntry::Socket(_)) && self.enforcement.landlock_abi < SOCKETS_ABI {
            Err(others::needs_a_newer_kernel(self.enforcement.landlock_abi))
        } else if self.enforcement.is_without_namespaces() && verb == "create" && parent(&real) == Path::new("/tmp") {
            Err("without namespaces, /tmp is the host's. Have the program use $TMPDIR, which is private".into())
        } else {
            Ok(whole::enough(&self.view, task, need))
        };
        let is_routine = is_routine || !attempt.access.writes() && harmless::is_mostly(path);
        let attempt = match &remedy {
            Ok(PolicyEntry::Package(name, _)) => format!("import {name}"),
            Ok(PolicyEntry::Command(name, _)) => format!("run {}", name.display()),
            Ok(PolicyEntry::Preset(_)) if verb == "run" => {
                format!("run {}", path.file_name().unwrap_or_default().display())
            }
            _ => format!("{verb} {}", real.display()),
        };
        Some(DeniedAttempt { attempt, remedy, is_routine })
    }

    /// Whether every program does well without this.
    fn is_never_a_cause(&self, task: Task, PathAttempt { path, access, .. }: &PathAttempt) -> bool {
        if path.starts_with("/proc") || path.starts_with("/dev") || harmless::is_bytecode_cache(path) {
            return true;
        }
        // No flag could name Touba's own directory, which without mounts is another for each call.
        if self.enforcement.is_without_namespaces() && path.starts_with(self.view.tree.own_directory()) {
            return true;
        }
        // The hook in Python names the very package that is missing there.
        if harmless::is_a_store_of_the_system(path) {
            return !access.writes();
        }
        let is_name_lookup = harmless::is_a_database(path) && self.looking_up.contains(&task);
        !access.writes() && *access != Access::Run && (harmless::is_always(path) || is_name_lookup)
    }

    /// Judges an attempt to make a terminal, or to open the one that controls the task.
    fn terminal(&self, PathAttempt { path, access, .. }: &PathAttempt) -> Option<DeniedAttempt> {
        if self.view.has_terminals || !matches!(access, Access::Open(_)) {
            return None;
        }
        match path.to_str()? {
            "/dev/ptmx" => Some(DeniedAttempt::new("make a terminal", Ok(PolicyEntry::Dev))),
            // Every shell tries this.
            "/dev/tty" => Some(DeniedAttempt::new("open /dev/tty", Ok(PolicyEntry::Dev)).routine()),
            _ => None,
        }
    }

    fn find_need(&self, task: Task, attempt: &PathAttempt, inside: Option<Inside>) -> Option<Finding> {
        let path = attempt.path.as_path();
        match attempt.access {
            Access::Open(flags) if flags & libc::O_PATH == 0 => self.to_open(task, attempt, flags, inside),
            Access::Look | Access::Open(_) if inside.is_some() => None,
            Access::Look | Access::Open(_) => self.to_see(task, path),
            Access::Run => found("run", self.to_run(task, path, inside)?),
            Access::Make if inside.is_some() => None,
            // Once it is visible, the call fails as it would outside.
            Access::Make if path.exists() => found("see", PolicyEntry::Write(grantable(path))),
            Access::Make | Access::Replace => found("create", self.lacking_in_parent(task, path, Rights::WRITE)?),
            Access::Remove if inside.is_none() && path.symlink_metadata().is_err() => None,
            Access::Remove => found("remove", self.lacking_in_parent(task, path, Rights::WRITE)?),
            Access::Change => found("change", lacking(path, inside.as_ref(), Rights::WRITE)?),
            Access::Connect => {
                let is_allowed = inside.is_some_and(|inside| inside.rights.contains(Rights::CONNECT))
                    || others::serves_socket(&self.view, task, path);
                let is_socket = path.metadata().is_ok_and(|stat| stat.file_type().is_socket());
                if is_socket && !is_allowed { found("connect to", PolicyEntry::Socket(grantable(path))) } else { None }
            }
        }
    }

    /// Judges a look at a path that is not there in the sandbox.
    fn to_see(&self, task: Task, path: &Path) -> Option<Finding> {
        // A script tests for a program before it runs it.
        if self.is_on_path(path) || parent(path).ends_with("bin") && !harmless::is_systems(path) && is_program(path) {
            return found("run", self.to_run(task, path, None)?);
        }
        if !path.exists() {
            return None;
        }
        let need = to_read(&self.view, task, path);
        let is_search = harmless::is_systems(path) || harmless::is_an_interpreters(path);
        Some(Finding { verb: "see", is_routine: is_search && !matches!(need, PolicyEntry::Package(..)), need })
    }

    fn to_open(&self, task: Task, attempt: &PathAttempt, flags: i32, inside: Option<Inside>) -> Option<Finding> {
        let path = attempt.path.as_path();
        let (verb, wanted) = if !opens_to_write(flags) {
            ("read", Rights::READ)
        } else if opens_to_read(flags) {
            ("read and write", Rights::READ | Rights::WRITE)
        } else {
            ("write", Rights::WRITE)
        };
        if flags & libc::O_TMPFILE == libc::O_TMPFILE {
            return found("create a file in", lacking(path, inside.as_ref(), wanted)?);
        }
        let outside = path.metadata().ok();
        let Some(stat) = inside.as_ref().map(|inside| &inside.stat).or(outside.as_ref()) else {
            if flags & libc::O_CREAT == 0 {
                return None;
            }
            return found("create", self.lacking_in_parent(task, path, wanted | Rights::WRITE)?);
        };
        if stat.is_dir() {
            if opens_to_write(flags) {
                return None;
            }
            return self.to_list(task, attempt, inside.as_ref(), outside.as_ref());
        }
        let need = lacking(path, inside.as_ref(), wanted)?;
        if !matches!(need, PolicyEntry::Read(_)) {
            return found(verb, need);
        }
        let need = to_read(&self.view, task, path);
        let is_search = attempt.was_absolute && harmless::is_an_interpreters(path) && task.is_interpreter();
        Some(Finding { verb, is_routine: is_search && !matches!(need, PolicyEntry::Package(..)), need })
    }

    fn to_list(
        &self,
        task: Task,
        PathAttempt { path, was_absolute, .. }: &PathAttempt,
        inside: Option<&Inside>,
        outside: Option<&Metadata>,
    ) -> Option<Finding> {
        let mut is_routine = harmless::is_an_interpreters(path);
        if let Some(inside) = inside {
            // A directory that only leads to grants can be listed, but shows nothing else.
            let is_whole = !self.enforcement.is_without_namespaces() || inside.is_the_hosts;
            let is_the_hosts = is_whole && outside.is_none_or(|host| is_same_file(host, &inside.stat));
            let is_scratch =
                inside.real.starts_with(self.enforcement.scratch()) && inside.rights.contains(Rights::WRITE);
            let is_listed = inside.rights.contains(Rights::LIST) && (is_the_hosts || is_scratch);
            // Programs walk up from a project, and a grant of all that lies above it is never good advice.
            let is_above = self.view.directory.starts_with(&inside.real) && self.view.directory != inside.real;
            if is_listed || is_above && self.view.tree.is_in_a_readable_tree(&self.view.directory) {
                return None;
            }
            is_routine |= harmless::is_systems(path) || (*was_absolute && self.is_importing(task, path));
        }
        Some(Finding { verb: "list", need: PolicyEntry::Read(grantable(path)), is_routine })
    }

    /// Gives what is missing of these rights on the directory that holds a path.
    fn lacking_in_parent(&self, task: Task, path: &Path, wanted: Rights) -> Option<PolicyEntry> {
        let parent = path.parent()?;
        if !parent.is_dir() {
            return None;
        }
        // A guard is a mount of its own, in a directory that may be written.
        let is_guarded = self.view.hidden().chain(self.view.protected()).any(|guarded| guarded == path);
        let inside = if is_guarded { None } else { self.inside(task, parent) };
        lacking(parent, inside.as_ref(), wanted)
    }

    /// Judges an import that Python's runner could not satisfy.
    fn missing_module(&self, task: Task, name: &str) -> Option<DeniedAttempt> {
        let (distribution, path) = self.modules.get_or_init(|| self.view.installed_modules()).get(name)?;
        if self.inside(task, path).is_some() {
            return None;
        }
        let remedy = Ok(PolicyEntry::Package(distribution.clone(), path.clone()));
        Some(DeniedAttempt::new(format!("import {name}"), remedy))
    }

    /// Python lists each directory of its search path, by its full name.
    fn is_importing(&self, task: Task, directory: &Path) -> bool {
        let has_code = || self.view.inventory().any(|file| file.starts_with(directory));
        task.is_interpreter() && (directory == self.view.directory || has_code())
    }

    pub fn inside(&self, task: Task, path: &Path) -> Option<Inside> {
        Inside::find(&self.view, &self.enforcement, task, path)
    }
}

/// Gives what is missing of these rights, for a path that exists on one side at least.
fn lacking(path: &Path, inside: Option<&Inside>, wanted: Rights) -> Option<PolicyEntry> {
    let granted = match inside {
        Some(inside) => inside.rights,
        None if path.exists() => Rights::empty(),
        None => return None,
    };
    let missing = wanted.difference(granted);
    if missing.contains(Rights::READ | Rights::WRITE) {
        Some(PolicyEntry::ReadWrite(grantable(path)))
    } else if missing.contains(Rights::WRITE) {
        Some(PolicyEntry::Write(grantable(path)))
    } else if missing.contains(Rights::READ) {
        Some(PolicyEntry::Read(grantable(path)))
    } else {
        None
    }
}

/// Gives the grant that suits a file which a task reads: for an interpreter it may be a package or code.
fn to_read(view: &View, task: Task, path: &Path) -> PolicyEntry {
    if !task.is_interpreter() {
        return PolicyEntry::Read(grantable(path));
    }
    if let Some((name, root)) = npm_package(path)
        && root.join("package.json").exists()
    {
        // `--package` looks only in the stores above the handler, and so finds no package that is installed globally.
        let start = view.entry.as_deref().unwrap_or(&view.base);
        let is_found = start.ancestors().any(|above| above.join("node_modules").join(&name) == root);
        return if is_found { PolicyEntry::Package(name, root) } else { PolicyEntry::Read(grantable(&root)) };
    }
    let extension = path.extension().unwrap_or_default();
    let is_source = ["py", "js", "mjs", "cjs", "ts", "mts", "cts"].iter().any(|known| extension == *known);
    if is_source && path.is_file() { PolicyEntry::Code(grantable(path)) } else { PolicyEntry::Read(grantable(path)) }
}

fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    a.dev() == b.dev() && a.ino() == b.ino()
}

/// Gives the name that the program used, if a grant may go through its links, and otherwise the real one.
fn grantable(path: &Path) -> PathBuf {
    let is_plain = !path.iter().any(|name| name == "..");
    if is_plain && without_planted_links(&path.join("x")).is_ok() { path.into() } else { real_so_far(path) }
}

/// Gives the name and the directory of the outermost npm package that holds a path. That brings its own dependencies.
fn npm_package(path: &Path) -> Option<(String, PathBuf)> {
    let store = path.ancestors().filter(|above| above.ends_with("node_modules")).last()?;
    let rest = path.strip_prefix(store).ok()?;
    let is_scoped = rest.to_str()?.starts_with('@');
    let name: PathBuf = rest.iter().take(if is_scoped { 2 } else { 1 }).collect();
    if name.as_os_str().is_empty() {
        return None;
    }
    Some((name.to_str()?.into(), store.join(name)))
}
