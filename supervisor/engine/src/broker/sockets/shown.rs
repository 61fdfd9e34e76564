//! Answers `getsockname` with the address that a socket was bound to, in place of the one that stands in for it.
//!
//! This enforces nothing. Servers print that address, and tests expect a certificate for 127.0.0.1 to fit it.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::redirect;
use crate::broker::listener::Answer;
use crate::sys;
use crate::task::Task;

/// Past this many, the oldest socket shows its real address, which works too.
const MAX_SOCKETS: usize = 1024;

/// The inode of each socket that is bound and not connected, with the address to show.
#[derive(Default)]
pub(super) struct ShownAddresses(Mutex<VecDeque<(u64, SocketAddr)>>);

impl ShownAddresses {
    pub fn note(&self, inode: u64, address: SocketAddr) {
        let mut sockets = self.sockets();
        sockets.truncate(MAX_SOCKETS - 1);
        sockets.push_front((inode, address));
    }

    pub fn forget(&self, inode: u64) {
        self.sockets().retain(|(known, _)| *known != inode);
    }

    pub fn answer(&self, listener: BorrowedFd, notice: &libc::seccomp_notif, inode: u64) -> Answer {
        let noted = self.sockets().iter().find(|(known, _)| *known == inode).copied();
        match noted.map(|(_, address)| write_result(listener, notice, address)) {
            Some(Ok(())) => Answer::Done,
            _ => Answer::Continue,
        }
    }

    fn sockets(&self) -> MutexGuard<'_, VecDeque<(u64, SocketAddr)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Unlike the kernel, this also writes to a private page that the caller has made read-only.
fn write_result(listener: BorrowedFd, notice: &libc::seccomp_notif, address: SocketAddr) -> io::Result<()> {
    let memory = File::options().read(true).write(true).open(Task(notice.pid as i32).file("mem"))?;
    // Had the task been killed, its id could be a host process's by now. The open file stays with one address space.
    if !sys::is_notice_pending(listener, notice.id) {
        return Err(io::ErrorKind::NotFound.into());
    }
    let [_, address_at, length_at, ..] = notice.data.args;
    let (bytes, mut room) = (redirect::bytes_of(address), [0; size_of::<libc::socklen_t>()]);
    memory.read_exact_at(&mut room, length_at)?;
    memory.write_all_at(&bytes[..bytes.len().min(u32::from_ne_bytes(room) as usize)], address_at)?;
    memory.write_all_at(&(bytes.len() as libc::socklen_t).to_ne_bytes(), length_at)
}
