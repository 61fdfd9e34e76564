//! A directory with a project, a home and Touba's programs, all owned by the account under test.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::unistd::geteuid;

use crate::Host;
use crate::run::{self, Run};

/// Dropping it kills the processes that its commands have left, and removes its files.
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
        for name in ["project", "home", "bin", "tmp"] {
            project.mkdir(project.root.join(name));
        }
        project.install_programs();
        project
    }

    /// The checkout may be out of an ordinary user's reach, so the programs are linked or copied into `bin`.
    fn install_programs(&self) {
        // This program is `target/debug/deps/suite-…`.
        let built = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
        for name in ["touba", "touba-sandbox"] {
            let (source, copy) = (built.join(name), self.root.join("bin").join(name));
            assert!(source.exists(), "build the workspace first: {source:?} is missing");
            if fs::hard_link(&source, &copy).is_err() {
                assert!(Command::new("cp").args([&source, &copy]).status().unwrap().success());
            }
        }
    }

    /// Gives the project its own copy of `touba`. Each new link changes the shared one's ctime, and a pool whose
    /// sandboxes show that program then starts again.
    pub fn copy_touba(&self) {
        let (link, copy) = (self.text("../bin/touba"), self.text("../bin/copy"));
        assert!(Command::new("cp").args([&link, &copy]).status().unwrap().success());
        fs::rename(copy, link).unwrap();
    }

    /// Every method takes names as this does: from the working directory, with `../home` and the like beside it.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        let name = name.as_ref();
        match name.strip_prefix("..") {
            Ok(rest) => self.root.join(rest),
            Err(_) => self.dir.join(name),
        }
    }

    /// The absolute path, as text.
    pub fn text(&self, name: &str) -> String {
        self.path(name).to_str().unwrap().to_owned()
    }

    /// Gives a file to the account under test, so that no denial can come from file permissions.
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

    /// Writes an executable file. Another process makes it, because a file cannot be run while a fork of any thread
    /// of this one still has it open for writing.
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
        let entries = match fs::read_dir(self.path(name)) {
            // Without namespaces, not even its owner can list the directory that holds a call's scratch space.
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied && !self.host.has_namespaces => {
                return paths;
            }
            entries => entries.unwrap(),
        };
        for entry in entries.map(Result::unwrap) {
            paths.push(entry.path());
            if entry.file_type().unwrap().is_dir() {
                paths.extend(self.listing(entry.path()));
            }
        }
        paths.sort();
        paths
    }

    /// Every path beneath the project's root, but for the copies of Touba's own files that a killed supervisor without namespaces leaves in its cache.
    pub fn lasting_listing(&self) -> Vec<PathBuf> {
        let (mut paths, run) = (self.listing(".."), self.path("../home/.cache/touba/run"));
        // Scratch space lies in a directory `s`, and must not be left.
        paths.retain(|path| !path.starts_with(&run) || path.ends_with("s"));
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
        if !self.host.has_namespaces {
            // With so long a home, scratch space would otherwise lie outside the project.
            command.env("TOUBA_MECHANISM", "seccomp-landlock").env("XDG_CACHE_HOME", self.home.join(".cache"));
        }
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

    /// Gives the variable that makes a launch lack what isolates it: bubblewrap or, without namespaces, the launcher.
    pub fn without_isolation(&self) -> (&'static str, String) {
        if self.host.has_namespaces {
            return ("TOUBA_BWRAP_COMMAND", self.wrap_bwrap(r#"shift 2; exec "$@""#));
        }
        ("TOUBA_SANDBOX_LAUNCHER", "/bin/true".into())
    }

    /// Writes a script that does something and then runs the real bubblewrap. Gives its path.
    pub fn wrap_bwrap(&self, first: &str) -> String {
        let real = std::env::var("TOUBA_BWRAP_COMMAND").unwrap_or("bwrap".into());
        self.script("../bin/wrapped-bwrap", format!("#!/bin/sh\n{first}\nexec {real} \"$@\"\n"));
        self.text("../bin/wrapped-bwrap")
    }

    /// The ids and names of the living processes that descend from this project's commands.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let mut found = Vec::new();
        for entry in fs::read_dir("/proc").unwrap().flatten() {
            let Ok(id) = entry.file_name().to_string_lossy().parse() else { continue };
            if run::mark_of(id) == Some(self.mark)
                && let Some(name) = name_if_alive(id)
            {
                found.push((id, name));
            }
        }
        found
    }
}

/// A zombie is not alive, unless it has other threads. Those still hold its files and locks.
fn name_if_alive(id: i32) -> Option<String> {
    // The line begins `id (name) state`, and the name may hold brackets.
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    let (_, after_id) = stat.split_once('(')?;
    let (name, state) = after_id.rsplit_once(") ")?;
    let has_one_thread = state.split(' ').nth(17).is_none_or(|threads| matches!(threads, "0" | "1"));
    if state.starts_with(['Z', 'X']) && has_one_thread { None } else { Some(name.to_owned()) }
}

impl Drop for Project {
    fn drop(&mut self) {
        for (id, _) in self.processes() {
            let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(id), nix::sys::signal::SIGKILL);
        }
    }
}
