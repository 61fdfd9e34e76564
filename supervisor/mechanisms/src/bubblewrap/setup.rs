//! Writes bubblewrap's options for one launch, and lists what the launcher must find mounted afterwards.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::fstat;
use nix::unistd::geteuid;
use touba_base::files::{open_exactly, open_files_limit, open_regular};
use touba_base::{Problem, RefusalCode, Result, text};
use touba_protocol::{Identity, MountCheck};
use touba_resolve::View;

use super::mounts::{Mount, Staged, unstaged_mounts};
use super::stage::{Lease, StageError, changed, stage, unusable};
use crate::system::{DEVICES, TERMINALS, TTY};
use crate::{Enforcement, c_string};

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
pub struct Setup {
    pub mounts: Vec<Mount>,
    pub checks: Vec<MountCheck>,
    /// These keep the staged trees from being evicted.
    pub leases: Vec<Lease>,
    /// Each option ends with a zero byte.
    options: Vec<u8>,
    /// The files that bubblewrap is to copy.
    copied: Vec<OwnedFd>,
    guards_devices: bool,
}

/// How bubblewrap is to be started.
pub struct CommandLine {
    pub arguments: Vec<CString>,
    /// The descriptors that the arguments name by number.
    pub inherited: Vec<OwnedFd>,
    /// Whether the caller owns a device, and so could change its mode unless its mount is made read-only first.
    pub guards_devices: bool,
}

/// A setup in the making.
struct SetupBuilder<'a> {
    view: &'a View,
    caches: &'a [PathBuf],
    /// The tree that has the verified copies of those locked files that are mounted one by one.
    verified: Option<PathBuf>,
    setup: Setup,
}

impl Setup {
    /// Whether [`Self::new`] will stage files, which can take seconds.
    pub fn will_stage(view: &View, mounts: &[Mount]) -> bool {
        !view.pins.is_empty() || mounts.iter().any(|mount| matches!(mount, Mount::Stage { .. }))
    }

    /// Opens and stages what the view's `mounts` need. If no cache can be used, each file is mounted by itself.
    pub fn new(view: &View, enforcement: &Enforcement, mounts: Vec<Mount>, caches: &[PathBuf]) -> Result<Self> {
        match SetupBuilder::build(view, mounts, caches) {
            Err(StageError::Cache(error)) if !view.pins.is_empty() => {
                let cause = text::cause(&error);
                let message = format!("cannot keep verified copies of the code in Touba's cache: {cause}");
                Err(RefusalCode::Unavailable.because(message, "Free some space, or set XDG_CACHE_HOME."))
            }
            Err(StageError::Cache(error)) => {
                tracing::warn!("cannot stage files, so each is mounted by itself: {error}");
                SetupBuilder::build(view, unstaged_mounts(view, enforcement), caches).map_err(|second_error| {
                    let refusal = Problem::from(second_error);
                    let hint = format!("{} Touba's cache cannot be used ({error}): set XDG_CACHE_HOME.", refusal.hint);
                    refusal.with_hint(hint)
                })
            }
            built => built.map_err(Problem::from),
        }
    }

    /// The options travel in a file and the launcher as a descriptor, so no command line shows a path of the policy.
    pub fn command_line(&mut self, bwrap: &Path, launcher: &Path, control: OwnedFd) -> io::Result<CommandLine> {
        let options = memory_file(&self.options)?;
        let launcher = File::options().read(true).custom_flags(libc::O_PATH).open(launcher)?;
        let arguments = vec![
            c_string(bwrap),
            c_string("--args"),
            c_string(options.as_raw_fd().to_string()),
            c_string(format!("/proc/self/fd/{}", launcher.as_raw_fd())),
            c_string("--control"),
            c_string(control.as_raw_fd().to_string()),
        ];
        let mut inherited = std::mem::take(&mut self.copied);
        inherited.extend([options.into(), launcher.into(), control]);
        Ok(CommandLine { arguments, inherited, guards_devices: self.guards_devices })
    }
}

impl<'a> SetupBuilder<'a> {
    fn build(view: &'a View, mounts: Vec<Mount>, caches: &'a [PathBuf]) -> Result<Setup, StageError> {
        check_size(&mounts)?;
        let mut builder = Self { view, caches, verified: None, setup: Setup::default() };
        for word in ISOLATION.split_whitespace() {
            builder.push([word.as_ref()]);
        }
        if !view.policy.has_whole_network() {
            builder.push(["--unshare-net".as_ref()]);
        }
        builder.stage_loose_locked_files(&mounts)?;
        for mount in &mounts {
            builder.add(mount)?;
        }
        Ok(Setup { mounts, ..builder.setup })
    }

    /// Makes verified copies of the locked files that are not part of a stage already.
    fn stage_loose_locked_files(&mut self, mounts: &[Mount]) -> Result<(), StageError> {
        for (path, link_target) in self.view.locked() {
            if link_target.is_none() && !self.view.pins.contains_key(path) {
                return Err(changed(path).into());
            }
        }
        let mut files = Vec::new();
        for mount in mounts {
            let (Mount::Bind { path, .. } | Mount::Copy { path }) = mount else { continue };
            let Some(stamp) = self.view.locked_stamp(path) else { continue };
            // bubblewrap would make a missing mount point, on the host.
            if matches!(mount, Mount::Bind { nested: true, .. }) {
                open_exactly(path, OFlag::O_PATH).map_err(|error| unusable(path, &error))?;
            }
            files.push((path.clone(), Staged::File(stamp)));
        }
        if !files.is_empty() {
            let lease = stage(self.caches, Path::new("/"), &files, &self.view.pins)?;
            self.verified = Some(lease.tree.clone());
            self.setup.leases.push(lease);
        }
        Ok(())
    }

    /// The file that is to appear at a path: its verified copy if it is locked, or else itself.
    fn source_of(&self, path: &Path) -> PathBuf {
        match &self.verified {
            Some(tree) if self.view.locked_stamp(path).is_some() => tree.join(path.strip_prefix("/").unwrap_or(path)),
            _ => path.to_owned(),
        }
    }

    fn add(&mut self, mount: &Mount) -> Result<(), StageError> {
        let word = OsStr::new;
        match mount {
            Mount::Bind { path, writable, .. } => self.bind(&self.source_of(path), path, *writable)?,
            Mount::Copy { path } if self.setup.copied.len() >= max_copies() => {
                self.bind(&self.source_of(path), path, false)?
            }
            Mount::Copy { path } => {
                let file = open_regular(&self.source_of(path)).map_err(|error| unusable(path, &error))?;
                let is_program = file.metadata().map_err(Problem::exhausted)?.mode() & 0o111 != 0;
                self.copy(file, path, if is_program { "0755" } else { "0644" });
            }
            Mount::Text { path, text } => self.copy(memory_file(text).map_err(Problem::exhausted)?, path, "0644"),
            Mount::Link { path, target } => self.push([word("--symlink"), target.as_ref(), path.as_ref()]),
            Mount::Directory { path } => self.push([word("--dir"), path.as_ref()]),
            Mount::Stage { path, content, .. } => {
                let lease = stage(self.caches, path, content, &self.view.pins)?;
                self.bind(&lease.tree, path, false)?;
                self.setup.leases.push(lease);
            }
            Mount::Empty { path, .. } => self.push([word("--tmpfs"), path.as_ref()]),
            Mount::Seal { path } => {
                self.push([word("--remount-ro"), path.as_ref()]);
                self.check(MountCheck { path: c_string(path), identity: None, read_only: true });
            }
            // Devices do not work through an ordinary bind, so opening this is denied.
            Mount::Blank { path } => self.bind(Path::new("/dev/null"), path, false)?,
            Mount::Scratch { path, bytes } => {
                self.push([word("--size"), bytes.to_string().as_ref(), word("--tmpfs"), path.as_ref()]);
                self.check(MountCheck { path: c_string(path), identity: None, read_only: false });
            }
            Mount::Device { path } => {
                self.push([word("--dev-bind"), path.as_ref(), path.as_ref()]);
                self.check_device(path, path)?;
            }
            Mount::Terminals => {
                self.push(["--dev", TERMINALS, "--remount-ro", TERMINALS].map(word));
                self.check(MountCheck { path: c_string(TERMINALS), identity: None, read_only: true });
                for device in DEVICES.map(|(path, _)| path).into_iter().chain([TTY]).map(Path::new) {
                    self.check_device(device, &Path::new(TERMINALS).join(device.file_name().unwrap_or_default()))?;
                }
            }
            // Root could chmod a file in it, for every /proc on the host.
            Mount::Proc => {
                self.push(["--proc", "/proc", "--remount-ro", "/proc"].map(word));
                self.check(MountCheck { path: c_string("/proc"), identity: None, read_only: true });
            }
        }
        Ok(())
    }

    fn bind(&mut self, source: &Path, path: &Path, writable: bool) -> Result<()> {
        let stat = open_exactly(source, OFlag::O_PATH).and_then(|file| Ok(fstat(file)?));
        let identity = Identity::from(&stat.map_err(|error| unusable(source, &error))?);
        self.push([OsStr::new(if writable { "--bind" } else { "--ro-bind" }), source.as_ref(), path.as_ref()]);
        self.check(MountCheck { path: c_string(path), identity: Some(identity), read_only: !writable });
        Ok(())
    }

    /// The owner of a device could change its mode for the whole host, unless its mount is read-only.
    fn check_device(&mut self, source: &Path, path: &Path) -> Result<()> {
        let stat = source.metadata().map_err(|error| unusable(source, &error))?;
        let is_own = stat.uid() == geteuid().as_raw();
        self.setup.guards_devices |= is_own;
        let identity = Some(Identity { device: stat.dev(), inode: stat.ino() });
        self.check(MountCheck { path: c_string(path), identity, read_only: is_own });
        Ok(())
    }

    fn copy(&mut self, file: File, path: &Path, mode: &str) {
        let number = file.as_raw_fd().to_string();
        self.push(["--perms".as_ref(), mode.as_ref(), "--file".as_ref(), number.as_ref(), path.as_ref()]);
        self.setup.copied.push(file.into());
    }

    fn check(&mut self, check: MountCheck) {
        self.setup.checks.push(check);
    }

    fn push<const N: usize>(&mut self, words: [&OsStr; N]) {
        for word in words {
            self.setup.options.extend(word.as_bytes());
            self.setup.options.push(0);
        }
    }
}

/// Under a low limit on open files, the copies leave most descriptors to the rest of the launch.
fn max_copies() -> usize {
    MAX_COPIES.min(open_files_limit() as usize / 4)
}

fn check_size(mounts: &[Mount]) -> Result<()> {
    let (mut binds, mut copies) = (0, 0usize);
    for mount in mounts {
        match mount {
            Mount::Bind { .. } | Mount::Blank { .. } | Mount::Seal { .. } | Mount::Stage { .. } => binds += 1,
            Mount::Copy { .. } => copies += 1,
            _ => {}
        }
    }
    binds += copies.saturating_sub(max_copies());
    for (needed, limit, what) in
        [(binds, MAX_BINDS, "mounts"), (mounts.len(), MAX_STEPS, "mounts, links and directories")]
    {
        if needed > limit {
            let message = format!("this policy needs {needed} {what}, and the limit is {limit}");
            return Err(
                RefusalCode::UnsupportedPolicy.because(message, "Name directories in place of the files in them.")
            );
        }
    }
    Ok(())
}

fn memory_file(content: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create(c"touba", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(content)?;
    file.rewind()?;
    Ok(file)
}
