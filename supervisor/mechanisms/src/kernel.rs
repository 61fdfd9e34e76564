//! What a request needs of the kernel, under either mechanism.

use touba_base::{RefusalCode, Result};
use touba_resolve::Request;

/// From this Landlock ABI on, a process can be kept from signalling those outside its own domain.
pub(crate) const SCOPES_ABI: u32 = 6;
/// From this one on, Landlock can allow one Unix socket and deny the others.
pub const SOCKETS_ABI: u32 = 9;

/// Refuses a request that this kernel could not enforce, whatever its paths are. This needs no view, so the user hears
/// of it before any flaw that is not worth mending.
pub fn check(request: &Request, landlock_abi: u32) -> Result<()> {
    if !request.policy.sandbox.local_sockets.is_empty() && landlock_abi < SOCKETS_ABI {
        return Err(RefusalCode::UnsupportedPolicy.because(
            format!("`sandbox.local_sockets` needs Landlock ABI {SOCKETS_ABI}, and this host has {landlock_abi}"),
            "Use Linux 7.1 or later. An older kernel cannot allow one socket and deny the others.",
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_older_kernel_cannot_enforce_is_refused() {
        let mut request = Request::new(Default::default(), touba_resolve::Target::Nothing, "/".into());
        assert!(check(&request, 3).is_ok());
        request.policy.sandbox.local_sockets.push("/run/a.sock".into());
        assert!(check(&request, 8).unwrap_err().message.contains("needs Landlock ABI 9"));
        assert!(check(&request, 9).is_ok());
    }
}
