//! Leases, which no safe wrapper offers.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;

use nix::errno::Errno;

/// The `libc` crate lacks this. It is the same on every processor that Touba runs on.
const F_SETSIG: i32 = 10;

/// A read lease on a file. While it lasts, whoever opens the file for writing waits, and is noticed.
pub(super) struct FileLease<'a> {
    /// `None` if the kernel gives no lease on this file.
    leased: Option<&'a File>,
}

fn control(file: &File, command: i32, argument: i32) -> nix::Result<i32> {
    // SAFETY: the descriptor is open, and each of these commands takes an integer or nothing.
    Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) })
}

impl<'a> FileLease<'a> {
    /// Takes a lease, or gives `None` if the file is open for writing. Only a file's owner gets a real one, and not on
    /// every file system.
    pub fn take(file: &'a File) -> Option<Self> {
        // The holder is told by a signal, which by default is one that kills.
        match control(file, F_SETSIG, libc::SIGURG).and_then(|_| control(file, libc::F_SETLEASE, libc::F_RDLCK)) {
            Ok(_) => Some(Self { leased: Some(file) }),
            Err(Errno::EAGAIN) if has_local_leases(file) => None,
            Err(_) => Some(Self { leased: None }),
        }
    }

    /// Says whether nobody has been seen to open the file for writing since.
    pub fn is_unbroken(&self) -> bool {
        self.leased.is_none_or(|file| control(file, libc::F_GETLEASE, 0) == Ok(libc::F_RDLCK))
    }
}

/// NFS and SMB also say EAGAIN when their server has not delegated the file.
fn has_local_leases(file: &File) -> bool {
    const REMOTE: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];
    nix::sys::statfs::fstatfs(file).is_ok_and(|system| !REMOTE.contains(&(system.filesystem_type().0 as u32)))
}

impl Drop for FileLease<'_> {
    fn drop(&mut self) {
        if let Some(file) = self.leased {
            let _ = control(file, libc::F_SETLEASE, libc::F_UNLCK);
        }
    }
}
