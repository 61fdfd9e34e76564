//! Copies bytes both ways between two connections. Between two plain sockets, a large transfer stays in the kernel.

use std::any::Any;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{LazyLock, Mutex};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
use nix::sys::socket::{setsockopt, sockopt};
use nix::unistd::pipe2;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest, copy_bidirectional_with_sizes};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Semaphore;

use crate::call::{Stream, lock};

const BUFFER_BYTES: usize = 64 << 10;
/// After a part of this size, more is likely to follow.
const BULK_BYTES: usize = 16 << 10;
const PIPE_BYTES: usize = 1 << 20;

/// An account's pipes together have a limit, past which all its new ones are tiny. So a supervisor has only a few.
static PLACES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(4));
/// Each is empty, and has its reader first.
static IDLE_PIPES: Mutex<Vec<(OwnedFd, OwnedFd)>> = Mutex::new(Vec::new());

/// A second hold on a client's connection. Without a reset, a transfer that broke off would look complete.
pub(crate) struct Resetter(TcpSocket);

impl Resetter {
    pub fn of(client: &TcpStream) -> io::Result<Self> {
        Ok(Self(TcpSocket::from_std_stream(client.as_fd().try_clone_to_owned()?.into())))
    }

    /// It takes effect when the connection is closed.
    pub fn reset_if_failed(&self, served: io::Result<()>) {
        if served.is_err() {
            let _ = self.0.set_zero_linger();
        }
    }
}

/// Sets up a connection that stays on this machine. Its bytes need no pacing, which under BBR halves their speed.
pub(crate) fn send_at_once(local: &TcpStream) {
    let _ = local.set_nodelay(true);
    let _ = setsockopt(local, sockopt::TcpCongestion, &"reno".into());
}

/// Copies until both sides have closed.
pub(crate) async fn both_ways(mut client: Box<dyn Stream>, mut server: Box<dyn Stream>) -> io::Result<()> {
    let (Some(near), Some(far)) = (as_a_socket(&mut *client), as_a_socket(&mut *server)) else {
        return copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER_BYTES, BUFFER_BYTES).await.map(drop);
    };
    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
    tokio::try_join!(one_way(from_near, to_far), one_way(from_far, to_near)).map(drop)
}

fn as_a_socket(stream: &mut dyn Stream) -> Option<&mut TcpStream> {
    (stream as &mut dyn Any).downcast_mut()
}

async fn one_way(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    loop {
        buffer.clear();
        if from.read_buf(&mut buffer).await? == 0 {
            // The other direction may still have something to deliver.
            let _ = to.shutdown().await;
            return Ok(());
        }
        to.write_all(&buffer).await?;
        if buffer.len() >= BULK_BYTES {
            while through_a_pipe(from.as_ref(), to.as_ref()).await? >= BULK_BYTES {}
        }
    }
}

/// Moves what comes next, and gives its length. That is 0 if it is left to an ordinary read, as the end is.
async fn through_a_pipe(from: &TcpStream, to: &TcpStream) -> io::Result<usize> {
    // This lets other tasks run, too.
    from.peek(&mut [0]).await?;
    let Ok(_place) = PLACES.try_acquire() else { return Ok(0) };
    let idle = lock(&IDLE_PIPES).pop();
    let Ok((reader, writer)) = idle.map_or_else(new_pipe, Ok) else { return Ok(0) };
    let length = match splice(from, None, &writer, None, PIPE_BYTES, SpliceFFlags::SPLICE_F_NONBLOCK) {
        Err(Errno::EAGAIN) => 0,
        moved => moved?,
    };
    let mut left = length;
    while left > 0 {
        let send = || Ok(splice(&reader, None, to, None, left, SpliceFFlags::SPLICE_F_NONBLOCK)?);
        left -= to.async_io(Interest::WRITABLE, send).await?;
    }
    // A pipe that may still hold somebody's bytes never gets here.
    lock(&IDLE_PIPES).push((reader, writer));
    Ok(length)
}

fn new_pipe() -> nix::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = pipe2(OFlag::O_CLOEXEC)?;
    // It works at its usual size too.
    let _ = fcntl(&writer, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES as i32));
    Ok((reader, writer))
}
