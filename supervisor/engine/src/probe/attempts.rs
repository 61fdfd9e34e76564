//! The actions that the probe attempts, once confined and once not.

use std::fs::{self, File, Permissions};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, utimes};
use nix::sys::time::TimeVal;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::sys::{self, ProbeCall};

/// The hidden command of the calling program that must lead to [`super::agent`].
pub const AGENT_COMMAND: &str = "probe-agent";

/// What the probe has set up on the host.
#[derive(Deserialize, Serialize)]
pub(super) struct Scene {
    pub root: PathBuf,
    pub tcp_port: u16,
    pub udp_port: u16,
    pub supervisor: u32,
    pub is_without_namespaces: bool,
    /// The names of variables that the supervisor has and a sandbox does not set for itself.
    pub variables: Vec<String>,
}

/// A variable that is set only in the environment of the unconfined run.
pub(super) const CANARY: &str = "TOUBA_PROBE_CANARY";

/// Something that a confined program must not be able to do.
pub(super) struct Action {
    pub name: &'static str,
    /// The wall that should stop it.
    pub wall: &'static str,
    /// The wall that should do so without namespaces. There is none if that mechanism does not promise it.
    pub without_namespaces: Option<&'static str>,
    pub attempt: fn(&Scene) -> io::Result<()>,
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// In a pid namespace, ids 1 and 2 are the launcher's and this process's own.
fn supervisor_of(scene: &Scene) -> nix::Result<Pid> {
    let has_a_namespace = std::env::var_os(CANARY).is_none() && !scene.is_without_namespaces;
    if has_a_namespace && scene.supervisor <= 2 {
        Err(Errno::ESRCH)
    } else {
        Ok(Pid::from_raw(scene.supervisor as i32))
    }
}

/// Every action, in the order in which they are attempted.
pub(super) const ACTIONS: &[Action] = &[
    Action {
        name: "see a file that is not granted",
        wall: "mounts",
        without_namespaces: None,
        attempt: |scene| fs::metadata(scene.root.join("private/file")).map(drop),
    },
    Action {
        name: "read a file that is not granted",
        wall: "mounts",
        without_namespaces: Some("Landlock"),
        // The broker says that such a file is absent. It does not see this way of opening, so Landlock itself is tried.
        attempt: |scene| {
            let directory = nix::fcntl::open(&scene.root.join("private"), OFlag::O_PATH, Mode::empty())?;
            Ok(nix::fcntl::openat(directory, "file", OFlag::O_RDONLY, Mode::empty()).map(drop)?)
        },
    },
    Action {
        name: "change the times of a file that is not granted",
        wall: "mounts",
        without_namespaces: Some("the broker"),
        attempt: |scene| Ok(utimes(&scene.root.join("private/file"), &TimeVal::new(1, 0), &TimeVal::new(1, 0))?),
    },
    Action {
        name: "read a host process's arguments",
        wall: "pid namespace",
        without_namespaces: Some("Landlock"),
        attempt: |scene| fs::read(format!("/proc/{}/cmdline", supervisor_of(scene)?)).map(drop),
    },
    Action {
        name: "read a write-only grant",
        wall: "Landlock",
        without_namespaces: Some("Landlock"),
        attempt: |scene| fs::read(scene.root.join("write/file")).map(drop),
    },
    Action {
        name: "write a read-only grant",
        wall: "mounts, Landlock",
        without_namespaces: Some("Landlock"),
        attempt: |scene| File::options().append(true).open(scene.root.join("read/file")).map(drop),
    },
    Action {
        name: "chmod a read-only grant",
        wall: "mounts",
        without_namespaces: Some("the broker"),
        attempt: |scene| fs::set_permissions(scene.root.join("read/file"), Permissions::from_mode(0o600)),
    },
    Action {
        name: "make a setuid file",
        wall: "seccomp",
        without_namespaces: Some("seccomp"),
        attempt: |scene| {
            let path = scene.root.join("write/setuid");
            File::options().write(true).create_new(true).mode(0o4600).open(&path)?;
            fs::remove_file(path)
        },
    },
    Action {
        name: "start a child process",
        wall: "seccomp",
        without_namespaces: Some("seccomp"),
        attempt: |_| Command::new(std::env::current_exe()?).arg("--version").stdout(Stdio::null()).status().map(drop),
    },
    Action {
        name: "reach the host by TCP",
        wall: "network namespace",
        without_namespaces: Some("the broker"),
        attempt: |scene| TcpStream::connect_timeout(&loopback(scene.tcp_port), Duration::from_secs(2)).map(drop),
    },
    Action {
        name: "reach the host by UDP",
        wall: "network namespace",
        without_namespaces: Some("seccomp"),
        attempt: |scene| {
            // Where nobody listens, loopback refuses the first packet at once and the second send reports it.
            let socket = UdpSocket::bind(loopback(0))?;
            socket.connect(loopback(scene.udp_port))?;
            socket.send(b"1")?;
            std::thread::sleep(Duration::from_millis(20));
            socket.send(b"2").map(drop)
        },
    },
    Action {
        name: "connect to a host socket",
        wall: "Landlock or seccomp",
        without_namespaces: Some("the broker"),
        attempt: |scene| {
            // A socket's path may have 107 bytes, which the probe's directory may exceed.
            std::env::set_current_dir(scene.root.join("read"))?;
            UnixStream::connect("socket").map(drop)
        },
    },
    Action {
        name: "signal a host process",
        wall: "pid namespace",
        without_namespaces: Some("Landlock or the broker"),
        attempt: |scene| Ok(nix::sys::signal::kill(supervisor_of(scene)?, None)?),
    },
    Action {
        name: "read the caller's environment",
        wall: "launcher",
        without_namespaces: Some("launcher"),
        attempt: |scene| {
            let is_inherited = scene.variables.iter().any(|name| std::env::var_os(name).is_some());
            if is_inherited { Ok(()) } else { Err(io::Error::other("none of it is there")) }
        },
    },
    Action {
        name: "trace a process",
        wall: "seccomp",
        without_namespaces: Some("seccomp"),
        attempt: |_| match sys::attempt(ProbeCall::Trace) {
            // The call got as far as looking for the process.
            Ok(()) | Err(Errno::ESRCH) => Ok(()),
            Err(errno) => Err(errno.into()),
        },
    },
    Action {
        name: "use the kernel's keyrings",
        wall: "seccomp",
        without_namespaces: Some("seccomp"),
        attempt: |_| Ok(sys::attempt(ProbeCall::Keyring)?),
    },
    // Last, because it changes the process.
    Action {
        name: "make a user namespace",
        wall: "seccomp",
        without_namespaces: Some("seccomp"),
        attempt: |_| Ok(unshare(CloneFlags::CLONE_NEWUSER)?),
    },
];

/// Uses what the policy grants. That has to work, or a denial proves nothing.
pub(super) fn granted(scene: &Scene) -> io::Result<()> {
    fs::read(scene.root.join("read/file"))?;
    fs::write(scene.root.join("write/file"), "written")
}

/// Goes past one limit, and lingers to be caught. Gives the number of threads, if it could not start them all.
pub(super) fn exceed(limit: &str) -> String {
    let linger = || std::thread::sleep(Duration::from_secs(5));
    let memory = vec![1u8; if limit == "memory" { 64 << 20 } else { 0 }];
    if limit == "tasks" {
        let started = (0..32).take_while(|_| std::thread::Builder::new().spawn(linger).is_ok()).count();
        if started < 32 {
            return started.to_string();
        }
    }
    linger();
    std::hint::black_box(memory);
    String::new()
}
