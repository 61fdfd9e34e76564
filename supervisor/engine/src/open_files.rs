//! The limit on open files, which a handler inherits from the supervisor.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use touba_base::files::open_files_limit;
use touba_base::{RefusalCode, Result};
use touba_resolve::runners::FAULT_DESCRIPTOR;

/// A function's pipes have fixed numbers, and no descriptor can have a number as high as the limit.
const FEWEST: u64 = FAULT_DESCRIPTOR as u64 + 1;

/// Raises the soft limit to `wanted`, or as near to that as the hard limit allows. It never lowers it.
pub fn allow_open_files(wanted: u64) {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
        && soft < wanted
    {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, wanted.min(hard), hard);
    }
}

/// Refuses a launch under a limit that leaves no room for a handler's descriptors.
pub(crate) fn check() -> Result<()> {
    let limit = open_files_limit();
    if limit >= FEWEST {
        return Ok(());
    }
    let message = format!("the limit on open files (ulimit -n) is {limit}, and Touba needs at least {FEWEST}");
    Err(RefusalCode::Unavailable.because(message, "Start Touba with a higher hard limit, such as the usual 1024."))
}
