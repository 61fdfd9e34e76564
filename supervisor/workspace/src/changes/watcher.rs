//! The *watcher*: Touba started again, which closes a change at once if its supervisor is killed.
//!
//! The next use of the store would do so too, but could no longer tell the command's work from what the user did since.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use touba_base::files::open_directory;

use super::closing::{Mark, recover};
use super::progress::Progress;
use super::store::Store;

/// The hidden command of the calling program that must lead to [`run_watcher`].
pub const WATCHER_COMMAND: &str = "close-change";

/// Starts it in a process group of its own, so that what kills the supervisor's group passes it by.
pub(super) fn start(place: &Path, recording: i64) -> Option<Child> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("touba").arg(WATCHER_COMMAND).arg(place).arg(recording.to_string());
    command.env_clear().current_dir("/").process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
}

/// Waits for the end of its input, which is that of its supervisor, and then closes what that has left open.
pub fn run_watcher(place: &Path, recording: i64) {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    // A dying process closes its descriptors one by one, so its mark may outlast the pipe.
    if open_directory(place).is_ok_and(|directory| Mark::Supervisor.is_soon_free(directory, recording))
        && let Ok(Some(store)) = Store::existing(place)
    {
        let _ = recover(&store, &Progress::default());
    }
}
