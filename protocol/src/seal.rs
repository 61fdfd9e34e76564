//! A plan in a memfd that nobody can change any more.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::codec::{self, DecodeError};
use crate::messages::Step;
use crate::plan::Plan;

/// The seals that a plan must have: against writing, growing, shrinking and resealing.
pub const SEALS: SealFlag =
    SealFlag::F_SEAL_WRITE.union(SealFlag::F_SEAL_GROW).union(SealFlag::F_SEAL_SHRINK).union(SealFlag::F_SEAL_SEAL);

/// Writes a plan into a new memfd, and seals that.
pub fn seal(plan: &Plan) -> io::Result<OwnedFd> {
    let mut file = File::from(memfd_create(c"touba-plan", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
    file.write_all(&codec::encode(plan))?;
    fcntl(&file, FcntlArg::F_ADD_SEALS(SEALS))?;
    Ok(file.into())
}

/// Reads a sealed plan. The seals are checked first, so that neither the size nor the bytes can change once seen.
pub fn open(sealed: OwnedFd) -> Result<Plan, Step> {
    let file = File::from(sealed);
    let seals = fcntl(&file, FcntlArg::F_GET_SEALS).map_err(|_| Step::PlanUnsealed)?;
    if !SealFlag::from_bits_retain(seals).contains(SEALS) {
        return Err(Step::PlanUnsealed);
    }
    let size = file.metadata().map_err(|_| Step::Receive)?.len();
    if size > codec::MAX_BYTES as u64 {
        return Err(Step::PlanTooLarge);
    }
    let mut bytes = vec![0; size as usize];
    file.read_exact_at(&mut bytes, 0).map_err(|_| Step::Receive)?;
    codec::decode(&bytes).map_err(|error| match error {
        DecodeError::Version => Step::PlanVersion,
        DecodeError::Malformed => Step::PlanMalformed,
        DecodeError::TrailingBytes => Step::PlanTrailingBytes,
    })
}
