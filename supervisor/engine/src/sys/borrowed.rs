//! A child that borrows the supervisor's memory, as in `posix_spawn`. A `fork` would copy the page tables, which costs
//! a millisecond.

use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::Pid;

/// Runs `work` in a child, and returns when that has called `execve` or ended. With `CLONE_PIDFD` among the `flags`, the
/// number that comes second is a new pidfd.
///
/// # Safety
///
/// `work` may only make system calls. It must allocate nothing, and take no lock.
pub(super) unsafe fn run_in_a_child(flags: i32, mut work: &mut dyn FnMut()) -> nix::Result<(Pid, i32)> {
    extern "C" fn enter(work: *mut libc::c_void) -> i32 {
        // SAFETY: this is the pointer that is passed below, whose owner is suspended until the child execs or ends.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        1
    }
    let mut pidfd = -1;
    // The type gives the stack its alignment.
    let mut stack = Vec::<u128>::with_capacity(4096);
    let flags = flags | libc::CLONE_VM | libc::CLONE_VFORK;
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: the child has a stack of its own, and no signal handler runs in it.
    let child = Errno::result(unsafe {
        let top = stack.as_mut_ptr().add(stack.capacity());
        libc::clone(enter, top.cast(), flags, (&raw mut work).cast(), &raw mut pidfd)
    });
    mask.thread_set_mask()?;
    Ok((Pid::from_raw(child?), pidfd))
}
