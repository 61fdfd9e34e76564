//! The *janitor*: Touba started again, which removes placeholders if their supervisor is killed. If both are killed,
//! the next call in that project removes them.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;
use touba_base::files::open_exactly;

use super::marks::{PAUSE, remove_if_unused};

/// The hidden command of the calling program that must lead to [`run_janitor`].
pub const JANITOR_COMMAND: &str = "remove-placeholders";

/// How long the janitor waits for sandboxes whose supervisor has gone. They take a quarter of a second to end.
const PATIENCE: Duration = Duration::from_millis(800);

/// Starts it in a process group of its own, so that what kills the supervisor's group passes it by.
pub(super) fn start(projects: &[PathBuf]) -> Option<Child> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("touba").arg(JANITOR_COMMAND).args(projects).env_clear().current_dir("/").process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
}

/// Waits for the end of its input, which is that of its supervisor, and then removes what that has left.
pub fn run_janitor(projects: &[PathBuf]) {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    // A dying process closes its descriptors one by one, so its marks may outlast the pipe.
    sleep(10 * PAUSE);
    let limit = Instant::now() + PATIENCE;
    for project in projects {
        let Ok(directory) = open_exactly(project, OFlag::O_RDONLY | OFlag::O_DIRECTORY) else { continue };
        while !remove_if_unused(project, &directory, &[]) && Instant::now() < limit {
            sleep(PAUSE);
        }
    }
}
