//! A directory with a project, a home and Touba's programs, all owned by the account under test.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::unistd::geteuid;

use crate::run::{self, Run};

const NOBODY: u32 = 65_534;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Host {
    pub uid: u32,
    /// `TOUBA_MAX_LANDLOCK_ABI`.
    pub abi: Option<u32>,
    pub mode: Mode,
}

/// How `Project::call` and `Project::expect` get their sandbox.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Cold,
    /// From a pool of `touba serve`.
    Warm,
    /// From a template, for Python. Any other handler is warm.
    Fork,
}

impl Host {
    /// Root and an ordinary user. Only root can be both.
    pub fn accounts() -> Vec<Self> {
        let own = geteuid().as_raw();
        [own]
            .into_iter()
            .chain((own == 0).then_some(NOBODY))
            .map(|uid| Self { uid, abi: None, mode: Mode::Cold })
            .collect()
    }
}

pub struct Project {
    pub host: Host,
    /// The working directory.
    pub dir: PathBuf,
    pub home: PathBuf,
    /// Holds the project, the home and `bin`.
    pub root: PathBuf,
    /// Set as a resource limit that nothing uses, so that every descendant of this project's commands carries it.
    mark: u64,
    _removed: tempfile::TempDir,
}

impl Project {
    pub fn new(host: Host) -> Self {
        Self::beneath(host, "/tmp")
    }

    pub fn beneath(host: Host, parent: &str) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let removed = tempfile::Builder::new().prefix("touba-test-").tempdir_in(parent).unwrap();
        let root = removed.path().canonicalize().unwrap();
        let mark = u64::from(std::process::id()) << 20 | COUNT.fetch_add(1, Ordering::Relaxed);
        let project = Self { host, dir: root.join("project"), home: root.join("home"), root, mark, _removed: removed };
        project.own(&project.root);
        for directory in ["../project", "../home", "../bin", "../tmp"] {
            fs::create_dir(project.root.join(&directory[3..])).unwrap();
            project.own(&project.path(directory));
        }
        // The checkout may be out of an ordinary user's reach.
        let built = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
        for name in ["touba", "touba-sandbox"] {
            let (source, copy) = (built.join(name), project.root.join("bin").join(name));
            assert!(source.exists(), "build the workspace first: {source:?} is missing");
            if fs::hard_link(&source, &copy).is_err() {
                assert!(Command::new("cp").args([&source, &copy]).status().unwrap().success());
            }
        }
        project
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        let name = name.as_ref();
        name.strip_prefix("..").map_or_else(|_| self.dir.join(name), |rest| self.root.join(rest))
    }

    /// The absolute path, as text.
    pub fn text(&self, name: &str) -> String {
        self.path(name).to_str().unwrap().to_owned()
    }

    /// So that no denial can come from file permissions.
    pub fn own(&self, path: &Path) {
        if self.host.uid != geteuid().as_raw() {
            lchown(path, Some(self.host.uid), Some(self.host.uid)).unwrap();
        }
    }

    pub fn mkdir(&self, name: impl AsRef<Path>) {
        let path = self.path(name);
        if !path.exists() {
            self.mkdir(path.parent().unwrap());
            fs::create_dir(&path).unwrap();
            self.own(&path);
        }
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        self.mkdir(path.parent().unwrap());
        fs::write(&path, content).unwrap();
        self.own(&path);
    }

    /// Made by another process: a file that any thread's fork still has open for writing cannot be run.
    pub fn script(&self, name: &str, content: impl AsRef<[u8]>) {
        let draft = format!("{name}.draft");
        self.write(&draft, content);
        self.bare("install", &["-m", "755", &self.text(&draft), &self.text(name)]).succeeded();
        fs::remove_file(self.path(draft)).unwrap();
    }

    pub fn link(&self, name: &str, target: impl AsRef<Path>) {
        self.mkdir(self.path(name).parent().unwrap());
        symlink(target, self.path(name)).unwrap();
        self.own(&self.path(name));
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn exists(&self, name: &str) -> bool {
        self.path(name).symlink_metadata().is_ok()
    }

    pub fn mode(&self, name: &str) -> u32 {
        self.path(name).metadata().unwrap().permissions().mode() & 0o7777
    }

    /// Every path beneath a directory, in order.
    pub fn listing(&self, name: impl AsRef<Path>) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for entry in fs::read_dir(self.path(name)).unwrap().map(Result::unwrap) {
            paths.push(entry.path());
            if entry.file_type().unwrap().is_dir() {
                paths.extend(self.listing(entry.path()));
            }
        }
        paths.sort();
        paths
    }

    /// The Landlock ABI that Touba will use.
    pub fn abi(&self) -> u64 {
        self.bare("touba-sandbox", &["--probe"]).json()["landlock_abi"].as_u64().unwrap()
    }

    /// An unconfined command, as the account under test and in a clean environment.
    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(&self.dir).env_clear();
        // The system's programs come first. The caller's own `PATH` supplies those that the system lacks.
        let path = format!("{}:/usr/bin:/bin:{}", self.text("../bin"), std::env::var("PATH").unwrap_or_default());
        command.env("PATH", path).env("HOME", &self.home).env("TMPDIR", self.path("../tmp")).env("LANG", "C.UTF-8");
        command.envs(self.host.abi.map(|abi| ("TOUBA_MAX_LANDLOCK_ABI", abi.to_string())));
        command.envs(std::env::var_os("TOUBA_BWRAP_COMMAND").map(|path| ("TOUBA_BWRAP_COMMAND", path)));
        run::prepare(&mut command, self.host.uid, self.mark);
        command
    }

    pub fn bare(&self, program: &str, arguments: &[&str]) -> Run {
        Run::of(&mut self.command(program, arguments))
    }

    pub fn touba(&self, arguments: &[&str]) -> Run {
        self.bare("touba", arguments)
    }

    /// Runs Touba with one more variable.
    pub fn touba_with(&self, (name, value): (&str, &str), arguments: &[&str]) -> Run {
        Run::of(self.command("touba", arguments).env(name, value))
    }

    /// Runs a line of shell, unconfined.
    pub fn sh(&self, line: &str) -> Run {
        self.bare("bash", &["-c", line])
    }

    /// Writes a script that does something and then runs the real bubblewrap. Gives its path.
    pub fn wrap_bwrap(&self, first: &str) -> String {
        let real = std::env::var("TOUBA_BWRAP_COMMAND").unwrap_or("bwrap".into());
        self.script("../bin/wrapped-bwrap", format!("#!/bin/sh\n{first}\nexec {real} \"$@\"\n"));
        self.text("../bin/wrapped-bwrap")
    }

    /// The ids and names of the living processes that descend from this project's commands.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let ids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let own = ids.filter_map(|id: i32| {
            let limits = fs::read_to_string(format!("/proc/{id}/limits")).ok()?;
            let mark =
                limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?.split_whitespace().next()?;
            mark.parse().ok().filter(|mark: &u64| *mark == self.mark)?;
            let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
            let (name, state) = stat.split_once('(')?.1.rsplit_once(") ")?;
            (!state.starts_with(['Z', 'X'])).then(|| (id, name.to_owned()))
        });
        own.collect()
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        for (id, _) in self.processes() {
            let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(id), nix::sys::signal::SIGKILL);
        }
    }
}
