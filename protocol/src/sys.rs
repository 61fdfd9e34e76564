//! The system calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;

/// The kernel passes no more descriptors than this in one message.
pub const MAX_DESCRIPTORS: usize = 253;

/// Gives the newest Landlock ABI that the kernel has, or 0 when Landlock is not built in or not enabled.
pub fn kernel_landlock_abi() -> u32 {
    const LANDLOCK_CREATE_RULESET_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call takes a null pointer and a zero size, and touches no memory.
    let version = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            std::ptr::null::<u8>(),
            0usize,
            LANDLOCK_CREATE_RULESET_VERSION,
        )
    };
    u32::try_from(version).unwrap_or(0)
}

/// Receives one packet, and gives its length and its descriptors. It is an error if either did not fit.
///
/// When only some of the descriptors fit, the kernel still installs those. nix's wrapper does not show them, so they
/// would stay open.
pub fn receive(socket: BorrowedFd, buffer: &mut [u8], max_descriptors: usize) -> nix::Result<(usize, Vec<OwnedFd>)> {
    // SAFETY: this only computes a size.
    let control_bytes = unsafe { libc::CMSG_SPACE((max_descriptors * size_of::<RawFd>()) as u32) } as usize;
    // Words give the control messages the alignment of their headers.
    let mut control = vec![0usize; control_bytes.div_ceil(size_of::<usize>())];
    let mut data = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: the record holds only integers and pointers, which may be null.
    let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
    header.msg_iov = &raw mut data;
    header.msg_iovlen = 1;
    header.msg_control = control.as_mut_ptr().cast();
    header.msg_controllen = control_bytes as _;

    // SAFETY: both buffers outlive the call, and are as long as the header says.
    let length = Errno::result(unsafe { libc::recvmsg(socket.as_raw_fd(), &mut header, libc::MSG_CMSG_CLOEXEC) })?;
    // SAFETY: the kernel has just filled this header, and its buffers are alive.
    let descriptors = unsafe { adopt_descriptors(&header) };
    if header.msg_flags & libc::MSG_CTRUNC != 0 {
        return Err(Errno::EMFILE);
    }
    if header.msg_flags & libc::MSG_TRUNC != 0 {
        return Err(Errno::EMSGSIZE);
    }
    Ok((length as usize, descriptors))
}

/// Takes over the descriptors that came with a packet.
///
/// # Safety
///
/// `recvmsg` must have filled the header, its control buffer must be alive, and this must be called for it only once.
unsafe fn adopt_descriptors(header: &libc::msghdr) -> Vec<OwnedFd> {
    let mut descriptors = Vec::new();
    // SAFETY: each control message lies within the buffer, and its length counts only the descriptors that the kernel
    // has installed. Nothing else owns those.
    unsafe {
        let mut message = libc::CMSG_FIRSTHDR(header);
        while !message.is_null() {
            if (*message).cmsg_level == libc::SOL_SOCKET && (*message).cmsg_type == libc::SCM_RIGHTS {
                let data_bytes = (*message).cmsg_len as usize - libc::CMSG_LEN(0) as usize;
                let numbers = libc::CMSG_DATA(message).cast::<RawFd>();
                for index in 0..data_bytes / size_of::<RawFd>() {
                    descriptors.push(OwnedFd::from_raw_fd(numbers.add(index).read_unaligned()));
                }
            }
            message = libc::CMSG_NXTHDR(header, message);
        }
    }
    descriptors
}
