//! Starts bubblewrap, and lists what the launcher must find mounted afterwards.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io;
use std::io::{Seek, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::fcntl::OFlag;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::fstat;
use nix::unistd::{Pid, geteuid};
use tokio::net::unix::pipe;
use tokio::task::spawn_blocking;
use touba_base::files::{open_exactly, open_regular};
use touba_base::{Refusal, RefusalCode, text};
use touba_policies::{Mount, Pins, Resolved, Staged};
use touba_protocol::{Identity, MountCheck};

use crate::process::Process;
use crate::stage::Lease;
use crate::{Engine, Result, capture, exhausted, open_files, remedy, stage, sys};

/// Each bind makes the next one slower: 500 take about half a second, and 2,900 take fifteen.
const MAX_BINDS: usize = 500;
/// bubblewrap takes 9,000 arguments.
const MAX_STEPS: usize = 1700;
/// Each copy holds a descriptor until bubblewrap has started. Further files are bound.
const MAX_COPIES: usize = 200;

/// `--unshare-all` only tries the user namespace, and root keeps its capabilities unless they are dropped.
///
/// `--die-with-parent` is left out. It follows a thread, not the process, and if it fires early bubblewrap's child
/// waits for ever. The launcher ends the sandbox when its socket closes.
const ISOLATION: &str = "--unshare-user --unshare-pid --unshare-ipc --unshare-uts --unshare-cgroup --disable-userns \
                         --cap-drop ALL --as-pid-1 --hostname touba --chdir /";

/// A sandbox's file system, ready for bubblewrap.
#[derive(Default)]
pub(crate) struct Setup {
    pub mounts: Vec<Mount>,
    pub checks: Vec<MountCheck>,
    /// These keep the staged trees from being evicted.
    pub leases: Vec<Lease>,
    /// Each ends with a zero byte.
    options: Vec<u8>,
    inherited: Vec<OwnedFd>,
    guards_devices: bool,
}

/// The staged copies of a handler's files, which stay in the cache while this lives.
pub struct Kept {
    _leases: Vec<Lease>,
}

impl Engine {
    /// Stages now what a launch would. Locked files are checked against their pins as they are copied.
    pub fn keep(&self, resolved: &Resolved) -> Result<Kept> {
        Ok(Kept { _leases: Setup::staging_if_possible(self, resolved, resolved.mounts(true))?.leases })
    }
}

pub(crate) struct Bubblewrap {
    pub process: Process,
    /// It leads this process group.
    pub id: Pid,
    pub stderr: pipe::Receiver,
}

impl Setup {
    /// Staging can take seconds, so it gets a thread of its own.
    pub async fn new(engine: &Engine, resolved: &Arc<Resolved>) -> Result<Self> {
        let mounts = resolved.mounts(true);
        if resolved.pins.is_empty() && !mounts.iter().any(|mount| matches!(mount, Mount::Stage { .. })) {
            return Self::staging_if_possible(engine, resolved, mounts);
        }
        let (engine, resolved) = (engine.clone(), resolved.clone());
        spawn_blocking(move || Self::staging_if_possible(&engine, &resolved, mounts)).await.map_err(exhausted)?
    }

    fn staging_if_possible(engine: &Engine, resolved: &Resolved, mounts: Vec<Mount>) -> Result<Self> {
        match Self::with(engine, resolved, mounts) {
            Err(stage::Error::Cache(error)) if !resolved.pins.is_empty() => {
                let message =
                    format!("cannot keep verified copies of the code in Touba's cache: {}", text::cause(&error));
                Err(RefusalCode::Unavailable.because(message, "Free some space, or set XDG_CACHE_HOME."))
            }
            Err(stage::Error::Cache(error)) => {
                tracing::warn!("cannot stage files, so each is mounted by itself: {error}");
                Self::with(engine, resolved, resolved.mounts(false)).map_err(|fault| {
                    let refusal = Refusal::from(fault);
                    let hint = format!("{} Touba's cache cannot be used ({error}): set XDG_CACHE_HOME.", refusal.hint);
                    Refusal { hint, ..refusal }
                })
            }
            built => built.map_err(Refusal::from),
        }
    }

    fn with(engine: &Engine, resolved: &Resolved, mounts: Vec<Mount>) -> std::result::Result<Self, stage::Error> {
        check_size(&mounts)?;
        let mut setup = Self::default();
        ISOLATION.split_whitespace().for_each(|word| setup.push([word.as_ref()]));
        if !resolved.shares_network() {
            setup.push(["--unshare-net".as_ref()]);
        }
        let verified = setup.stage_loose_locked_files(engine, resolved, &mounts)?;
        let source = |path: &Path| match verified.as_ref().filter(|_| resolved.locked_stamp(path).is_some()) {
            Some(tree) => tree.join(path.strip_prefix("/").unwrap_or(path)),
            None => path.to_owned(),
        };
        mounts.iter().try_for_each(|mount| setup.add(engine, &resolved.pins, mount, &source))?;
        Ok(Self { mounts, ..setup })
    }

    /// Gives the tree that has their copies. The other locked files are part of a stage already.
    fn stage_loose_locked_files(
        &mut self,
        engine: &Engine,
        resolved: &Resolved,
        mounts: &[Mount],
    ) -> std::result::Result<Option<PathBuf>, stage::Error> {
        if let Some((path, _)) =
            resolved.locked().find(|(path, link)| link.is_none() && !resolved.pins.contains_key(*path))
        {
            return Err(stage::changed(path).into());
        }
        let mut files = Vec::new();
        for mount in mounts {
            let (Mount::Bind { path, .. } | Mount::Copy { path }) = mount else { continue };
            let Some(stamp) = resolved.locked_stamp(path) else { continue };
            // bubblewrap would make a missing mount point, on the host.
            if matches!(mount, Mount::Bind { nested: true, .. }) {
                open_exactly(path, OFlag::O_PATH).map_err(|error| unusable(path, &error))?;
            }
            files.push((path.clone(), Staged::File(stamp)));
        }
        if files.is_empty() {
            return Ok(None);
        }
        let lease = stage::stage(&engine.caches, Path::new("/"), &files, &resolved.pins)?;
        let tree = lease.tree.clone();
        self.leases.push(lease);
        Ok(Some(tree))
    }

    fn add(
        &mut self,
        engine: &Engine,
        pins: &Pins,
        mount: &Mount,
        source: &dyn Fn(&Path) -> PathBuf,
    ) -> std::result::Result<(), stage::Error> {
        let word = OsStr::new;
        match mount {
            Mount::Bind { path, writable, .. } => self.bind(&source(path), path, *writable)?,
            Mount::Copy { path } if self.inherited.len() >= max_copies() => self.bind(&source(path), path, false)?,
            Mount::Copy { path } => {
                let file = open_regular(&source(path)).map_err(|error| unusable(path, &error))?;
                let is_program = file.metadata().map_err(exhausted)?.mode() & 0o111 != 0;
                self.copy(file, path, is_program);
            }
            Mount::Text { path, text } => self.copy(memory_file(text).map_err(exhausted)?, path, false),
            Mount::Link { path, target } => self.push([word("--symlink"), target.as_ref(), path.as_ref()]),
            Mount::Directory { path } => self.push([word("--dir"), path.as_ref()]),
            Mount::Stage { path, content, .. } => {
                let lease = stage::stage(&engine.caches, path, content, pins)?;
                self.bind(&lease.tree, path, false)?;
                self.leases.push(lease);
            }
            Mount::Empty { path, .. } => self.push([word("--tmpfs"), path.as_ref()]),
            Mount::Seal { path } => {
                self.push([word("--remount-ro"), path.as_ref()]);
                self.check(path, None, true);
            }
            // Devices do not work through an ordinary bind, so opening this is denied.
            Mount::Blank { path } => self.bind(Path::new("/dev/null"), path, false)?,
            Mount::Scratch { path, bytes } => {
                self.push([word("--size"), bytes.to_string().as_ref(), word("--tmpfs"), path.as_ref()]);
                self.check(path, None, false);
            }
            Mount::Device { path } => {
                let stat = path.metadata().map_err(|error| unusable(path, &error))?;
                let is_own = stat.uid() == geteuid().as_raw();
                self.guards_devices |= is_own;
                self.push([word("--dev-bind"), path.as_ref(), path.as_ref()]);
                self.check(path, Some(Identity { device: stat.dev(), inode: stat.ino() }), is_own);
            }
            // Root could chmod a file in it, for every /proc on the host.
            Mount::Proc => {
                self.push(["--proc", "/proc", "--remount-ro", "/proc"].map(word));
                self.check(Path::new("/proc"), None, true);
            }
        }
        Ok(())
    }

    fn bind(&mut self, source: &Path, path: &Path, writable: bool) -> Result<()> {
        let stat = open_exactly(source, OFlag::O_PATH).and_then(|file| Ok(fstat(file)?));
        let identity = Identity::from(&stat.map_err(|error| unusable(source, &error))?);
        self.push([OsStr::new(if writable { "--bind" } else { "--ro-bind" }), source.as_ref(), path.as_ref()]);
        self.check(path, Some(identity), !writable);
        Ok(())
    }

    fn copy(&mut self, file: File, path: &Path, is_program: bool) {
        let (mode, number) = (if is_program { "0755" } else { "0644" }, file.as_raw_fd().to_string());
        self.push(["--perms".as_ref(), mode.as_ref(), "--file".as_ref(), number.as_ref(), path.as_ref()]);
        self.inherited.push(file.into());
    }

    fn check(&mut self, path: &Path, identity: Option<Identity>, read_only: bool) {
        self.checks.push(MountCheck { path: c_string(path), identity, read_only });
    }

    fn push<const N: usize>(&mut self, words: [&OsStr; N]) {
        for word in words {
            self.options.extend(word.as_bytes().iter().chain(&[0]));
        }
    }

    /// The options travel in a file and the launcher as a descriptor, so no command line shows a path of the policy.
    pub fn spawn(&mut self, engine: &Engine, control: OwnedFd, cgroup: Option<OwnedFd>) -> Result<Bubblewrap> {
        let options = memory_file(&self.options).map_err(exhausted)?;
        let launcher =
            File::options().read(true).custom_flags(libc::O_PATH).open(&engine.launcher).map_err(exhausted)?;
        let number = |file: &dyn AsRawFd| file.as_raw_fd().to_string();
        let words = [
            "--args",
            &number(&options),
            &format!("/proc/self/fd/{}", number(&launcher)),
            "--control",
            &number(&control),
        ];
        let arguments: Vec<_> = [c_string(&engine.bwrap)].into_iter().chain(words.map(c_string)).collect();
        let null = File::options().read(true).write(true).open("/dev/null").map_err(exhausted)?;
        let (stderr, errors) = capture::output_pipe().map_err(exhausted)?;

        let mut inherited = std::mem::take(&mut self.inherited);
        inherited.extend([options.into(), launcher.into(), control]);
        let stdio = [null.as_fd(), null.as_fd(), errors.as_fd()];
        let spawn = sys::Spawn {
            arguments: &arguments,
            stdio,
            inherited: &inherited,
            cgroup,
            guards_devices: self.guards_devices,
        };
        let started =
            spawn.start().and_then(|(id, pidfd)| Ok(Bubblewrap { process: Process::new(pidfd)?, id, stderr }));
        started.map_err(|error| match error.raw_os_error() {
            Some(libc::EPERM | libc::ENOSPC) if self.guards_devices => remedy::no_user_namespaces(false),
            Some(libc::EAGAIN | libc::EMFILE | libc::ENFILE | libc::ENOMEM) => exhausted(error),
            None => RefusalCode::Unavailable.because(text::cause(&error), "Run Touba where /proc/self can be written."),
            _ => {
                let message = format!("cannot start {}: {}", engine.bwrap.display(), text::cause(&error));
                RefusalCode::Unavailable.because(message, "Install bubblewrap again.")
            }
        })
    }
}

/// Under a low limit on open files, the copies leave most descriptors to the rest of the launch.
fn max_copies() -> usize {
    MAX_COPIES.min(open_files::limit() as usize / 4)
}

fn check_size(mounts: &[Mount]) -> Result<()> {
    let count = |wanted: fn(&&Mount) -> bool| mounts.iter().filter(wanted).count();
    let binds = count(|mount| {
        matches!(mount, Mount::Bind { .. } | Mount::Blank { .. } | Mount::Seal { .. } | Mount::Stage { .. })
    }) + count(|mount| matches!(mount, Mount::Copy { .. })).saturating_sub(max_copies());
    let (needed, limit, what) = match () {
        () if binds > MAX_BINDS => (binds, MAX_BINDS, "mounts"),
        () if mounts.len() > MAX_STEPS => (mounts.len(), MAX_STEPS, "mounts, links and directories"),
        () => return Ok(()),
    };
    let message = format!("this policy needs {needed} {what}, and the limit is {limit}");
    Err(RefusalCode::UnsupportedPolicy.because(message, "Name directories in place of the files in them."))
}

pub(crate) fn unusable(path: &Path, error: &io::Error) -> Refusal {
    if error.raw_os_error() == Some(libc::EMFILE) {
        return exhausted(nix::errno::Errno::EMFILE);
    }
    let message = format!("cannot use {}: {}", path.display(), text::cause(error));
    RefusalCode::PathInvalid.because(message, "Check your own access to it. If it was being replaced, try again.")
}

fn memory_file(content: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create(c"touba", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(content)?;
    file.rewind()?;
    Ok(file)
}

/// For text that came from the kernel or through a checked policy.
pub(crate) fn c_string(text: impl AsRef<OsStr>) -> CString {
    CString::new(text.as_ref().as_bytes()).expect("checked to hold no zero byte")
}
