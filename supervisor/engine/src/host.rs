//! This host: its Landlock ABI and Touba's helper programs.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock, OnceLock};

use touba_base::{Problem, RefusalCode, Result};
use touba_egress::Questions;
use touba_protocol::{MAX_ABI_VARIABLE, MIN_LANDLOCK_ABI};
use touba_resolve::{OwnPlaces, cache};

use crate::sys::BrokersCalls;
use crate::{Choice, Mechanism, Observer, apparmor, cgroup, remedy, sys};

const BWRAP_VARIABLE: &str = "TOUBA_BWRAP_COMMAND";
const BWRAP_NAME: &str = "bwrap";
const LAUNCHER_NAME: &str = "touba-sandbox";
const LAUNCHER_VARIABLE: &str = "TOUBA_SANDBOX_LAUNCHER";

/// Never `PATH`, which may lead into a directory that a handler has written.
const SYSTEM_DIRECTORIES: [&str; 4] = ["/usr/bin", "/bin", "/usr/local/bin", "/run/current-system/sw/bin"];

/// The way into the sandbox. Making one starts no process.
#[derive(Clone)]
pub struct Engine {
    pub(crate) landlock_abi: u32,
    pub(crate) choice: Choice,
    /// This is there exactly under the mechanism that uses it.
    pub(crate) bwrap: Option<PathBuf>,
    pub(crate) launcher: PathBuf,
    pub(crate) caches: Vec<PathBuf>,
    /// Where each call gets a cgroup, if this account has such a place.
    pub(crate) cgroups: Option<PathBuf>,
    pub(crate) observer: Option<Observer>,
    pub(crate) questions: Option<Arc<Questions>>,
    /// The lock of a recording, which each launcher that this starts is to hold.
    pub(crate) recordings_mark: Option<Arc<OwnedFd>>,
    bwrap_version: Arc<OnceLock<Option<[u32; 3]>>>,
}

impl Engine {
    pub fn new() -> Result<Self> {
        let (choice, landlock_abi) = (Choice::find()?, require_landlock(landlock_abi()?)?);
        Ok(Self {
            landlock_abi,
            choice,
            bwrap: match choice.mechanism {
                Mechanism::Bubblewrap => Some(find_bwrap()?),
                Mechanism::Landlock => require_a_broker().map(|()| None)?,
            },
            launcher: find_launcher()?,
            caches: cache::places(),
            cgroups: cgroup::delegated(),
            observer: None,
            questions: None,
            recordings_mark: None,
            bwrap_version: Arc::default(),
        })
    }

    pub fn mechanism(&self) -> Mechanism {
        self.choice.mechanism
    }

    /// Has every call that it resolves and starts report what is denied.
    pub fn observed_by(self, observer: Option<Observer>) -> Self {
        Self { observer, ..self }
    }

    /// Has every call that it resolves and starts put its questions about hosts that are not listed.
    pub fn asking(self, questions: Option<Arc<Questions>>) -> Self {
        Self { questions, ..self }
    }

    /// Asking costs a process, so a call asks only when the answer matters.
    pub fn bwrap_version(&self) -> Option<[u32; 3]> {
        *self.bwrap_version.get_or_init(|| version_of(self.bwrap.as_ref()?))
    }
}

/// Touba's own places, found without an [`Engine`], and so also on a host that cannot confine.
///
/// They include every path at which a helper program is looked for, whether or not one is there: a file that is put
/// there would later be run outside the sandbox.
pub fn own_places() -> OwnPlaces {
    let in_the_system = |name: &Path| SYSTEM_DIRECTORIES.map(|directory| Path::new(directory).join(name));
    let mut programs = vec![own_path().to_owned(), own_path().with_file_name(LAUNCHER_NAME)];
    programs.extend(in_the_system(BWRAP_NAME.as_ref()));
    programs.extend(sdks_programs());
    for variable in [BWRAP_VARIABLE, LAUNCHER_VARIABLE] {
        let Some(name) = path_in(variable) else { continue };
        if is_bare(&name) {
            programs.extend(in_the_system(&name));
        } else {
            programs.push(std::path::absolute(&name).unwrap_or(name));
        }
    }
    OwnPlaces::with(&programs, &cache::places())
}

/// Gives the programs that came with an SDK, which may have started another copy.
pub(crate) fn sdks_programs() -> Vec<PathBuf> {
    let Some(program) = touba_base::paths::absolute_variable("TOUBA_SDK_COPY") else { return Vec::new() };
    vec![program.with_file_name(LAUNCHER_NAME), program]
}

/// Where this program is installed, although an upgrade may have put another there. Empty without `/proc`.
pub fn own_path() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        let path = std::env::current_exe().unwrap_or_default();
        // So the kernel marks a file that has lost its name.
        let unmarked = path.as_os_str().as_bytes().strip_suffix(b" (deleted)");
        unmarked.map_or(path.clone(), |bytes| OsStr::from_bytes(bytes).into())
    });
    &PATH
}

/// The same, for starting it again, provided that it is still this very program.
pub fn own_program() -> Result<&'static Path> {
    let identity = |path: &Path| path.metadata().ok().map(|stat| (stat.dev(), stat.ino()));
    if identity(own_path()).is_some_and(|found| Some(found) == identity("/proc/self/exe".as_ref())) {
        return Ok(own_path());
    }
    let message = format!("{} has been replaced or removed since it was started", own_path().display());
    Err(RefusalCode::Unavailable.because(message, "Start Touba again."))
}

pub(crate) fn version_of(bwrap: &Path) -> Option<[u32; 3]> {
    let output = Command::new(bwrap).arg("--version").env_clear().stdin(Stdio::null()).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    let mut numbers =
        text.strip_prefix("bubblewrap ")?.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)])
}

pub(crate) fn landlock_abi() -> Result<u32> {
    touba_protocol::usable_landlock_abi().ok_or_else(|| {
        RefusalCode::EnvironmentInvalid
            .because(format!("{MAX_ABI_VARIABLE} is not a number"), "Give it one, or unset it.")
    })
}

pub(crate) fn require_landlock(abi: u32) -> Result<u32> {
    if abi >= MIN_LANDLOCK_ABI { Ok(abi) } else { Err(remedy::landlock(abi)) }
}

/// Refuses a host on which the broker could not stand in for namespaces.
pub(crate) fn require_a_broker() -> Result<()> {
    static HAS_THE_CALLS: LazyLock<bool> =
        LazyLock::new(|| sys::filters_allow_a_broker(BrokersCalls::WithoutNamespaces));
    let yama = std::fs::read("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let (cause, hint) = if yama.starts_with(b"2") || yama.starts_with(b"3") {
        ("kernel.yama.ptrace_scope is above 1, so Touba cannot read a handler's memory", "Use the default mechanism.")
    } else if !Path::new(&format!("/proc/self/task/{}/children", std::process::id())).exists() {
        ("/proc does not list the children of a process", "Use a kernel that has CONFIG_PROC_CHILDREN.")
    } else if proc_hides_processes() {
        (
            "/proc is or may be mounted with hidepid, which could hide a handler's processes from Touba",
            "Use the default mechanism, or a /proc without that option. In a systemd unit, leave out ProtectProc=.",
        )
    } else if !*HAS_THE_CALLS {
        (
            "a seccomp filter around Touba has a listener already, or denies what its broker needs",
            "Let the container's profile allow `seccomp` and `pidfd_open`, as Docker's default does.",
        )
    } else {
        return Ok(());
    };
    Err(RefusalCode::Unavailable.because(format!("the mechanism seccomp-landlock cannot work here: {cause}"), hint))
}

fn proc_hides_processes() -> bool {
    let mounts = std::fs::read("/proc/self/mounts").unwrap_or_default();
    let mounts = String::from_utf8_lossy(&mounts);
    // Of several mounts at one place, the last is on top.
    let on_top = mounts.lines().rev().find_map(|line| line.split_once(" /proc proc "));
    on_top.is_none_or(|(_, options)| options.contains("hidepid="))
}

pub(crate) fn find_bwrap() -> Result<PathBuf> {
    match named_by(BWRAP_VARIABLE) {
        Some(found) => found,
        None => in_system_directories(BWRAP_NAME.as_ref()).ok_or_else(remedy::bwrap_missing),
    }
    .and_then(apparmor::in_force::check_helper)
}

pub(crate) fn find_launcher() -> Result<PathBuf> {
    named_by(LAUNCHER_VARIABLE)
        .unwrap_or_else(|| {
            let beside = own_path().parent().and_then(|directory| executable(&directory.join(LAUNCHER_NAME)));
            // Looking further would let a handler that can write beside `touba` put a launcher in front.
            beside.ok_or_else(|| {
                let hint = format!(
                    "Install {LAUNCHER_NAME} in the same directory as touba, or set {LAUNCHER_VARIABLE} to its path."
                );
                RefusalCode::Unavailable.because(format!("the launcher {LAUNCHER_NAME} is missing"), hint)
            })
        })
        .and_then(apparmor::in_force::check_helper)
}

fn named_by(variable: &str) -> Option<Result<PathBuf>> {
    let name = path_in(variable)?;
    let found = if is_bare(&name) { in_system_directories(&name) } else { executable(&name) };
    Some(found.ok_or_else(|| -> Problem {
        let message = format!("{variable} names {}, which is not an executable file", name.display());
        RefusalCode::Unavailable.because(message, format!("Give {variable} a full path, or unset it."))
    }))
}

fn path_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|name| !name.is_empty()).map(PathBuf::from)
}

/// A name without a directory is looked for in the system's directories.
fn is_bare(name: &Path) -> bool {
    name.components().count() == 1
}

pub(crate) fn in_system_directories(name: &Path) -> Option<PathBuf> {
    SYSTEM_DIRECTORIES.iter().find_map(|directory| executable(&Path::new(directory).join(name)))
}

fn executable(path: &Path) -> Option<PathBuf> {
    path.metadata().ok().filter(|stat| stat.is_file() && stat.mode() & 0o111 != 0)?;
    std::path::absolute(path).ok()
}
