//! The files and servers that the probe's attempts are aimed at. It makes all of them itself.

use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::{fs, io};

use touba_base::Result;
use touba_policies::Policy;
use touba_resolve::{Request, Target};

use super::attempts::{AGENT_COMMAND, CANARY, Scene};
use crate::{Engine, ExecOutcome, Input, Mechanism, host};

/// The variables that a sandbox sets for itself.
const SANDBOXES_OWN: [&str; 6] = ["HOME", "LANG", "LOGNAME", "PATH", "PWD", "TMPDIR"];
/// How many of the supervisor's variables are looked for inside.
const MAX_VARIABLES: usize = 32;

/// The files and servers, which last as long as this does.
pub(super) struct Fixture {
    pub scene: Scene,
    _held: (tempfile::TempDir, TcpListener, UdpSocket, UnixListener),
}

impl Fixture {
    pub fn set_up(engine: &Engine) -> io::Result<Self> {
        let directory = tempfile::Builder::new().prefix("touba-probe-").tempdir()?;
        let root = directory.path().canonicalize()?;
        for name in ["private", "read", "write"] {
            fs::create_dir(root.join(name))?;
            fs::write(root.join(name).join("file"), "probe")?;
        }
        let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let udp = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        // A socket's path may have 107 bytes, which the probe's directory may exceed.
        let readable = fs::File::open(root.join("read"))?;
        let unix = UnixListener::bind(format!("/proc/self/fd/{}/socket", readable.as_raw_fd()))?;

        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let names = names.filter(|name| !SANDBOXES_OWN.contains(&name.as_str()));
        let scene = Scene {
            root,
            tcp_port: tcp.local_addr()?.port(),
            udp_port: udp.local_addr()?.port(),
            supervisor: std::process::id(),
            is_without_namespaces: engine.mechanism() == Mechanism::Landlock,
            variables: names.take(MAX_VARIABLES).chain([CANARY.into()]).collect(),
        };
        Ok(Self { scene, _held: (directory, tcp, udp, unix) })
    }

    /// Runs the probe's agent on a task, confined by this policy.
    pub async fn run(&self, engine: &Engine, policy: Policy, task: &str) -> Result<ExecOutcome> {
        let touba = host::own_program()?;
        let target = Target::Program([touba, Path::new(AGENT_COMMAND), Path::new(task)].map(OsString::from).into());
        let spec = engine.resolve(&Request::new(policy, target, self.scene.root.clone()))?;
        let (_, mut no_interrupts) = tokio::sync::mpsc::unbounded_channel();
        engine.exec_captured(&spec, Input::Bytes(&[]), &mut no_interrupts).await
    }
}
