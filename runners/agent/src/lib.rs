//! The handler of a lasting sandbox. It starts commands and moves files for the supervisor.
//!
//! It runs inside, under the policy, and is as untrusted as the commands: any of them could take its place. So it
//! enforces nothing. It is linked into `touba`, so that a sandbox needs no other program, not even Python.
//!
//! [`run`] reads each [`Request`] from stdin and gives it a task, which writes one reply to stdout. `files` serves those
//! about files, and `process` the rest. They share one thread, so the agent can still kill a command that has used up
//! the sandbox's tasks. This crate is internal to Touba.

mod files;
mod process;
mod stdio;
mod sys;
mod tree;

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, stdin, stdout};
use std::os::fd::AsFd;
use std::rc::Rc;

use nix::errno::Errno;
use serde::Serialize;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::Mutex;
use tokio::task::{LocalSet, spawn_local};
use touba_frames::{Frame, Request};

use self::process::Process;

/// What the tasks of all requests share.
struct Agent {
    replies: Mutex<pipe::Sender>,
    processes: RefCell<HashMap<u64, Rc<Process>>>,
}

/// Serves requests until stdin ends.
pub fn run() -> io::Result<()> {
    sys::survive_large_files()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    LocalSet::new().block_on(&runtime, async {
        let mut requests = BufReader::new(pipe::Receiver::from_owned_fd(stdin().as_fd().try_clone_to_owned()?)?);
        let replies = Mutex::new(pipe::Sender::from_owned_fd(stdout().as_fd().try_clone_to_owned()?)?);
        let agent = Rc::new(Agent { replies, processes: RefCell::default() });
        while let Ok(frame) = Frame::read(&mut requests, |_| Some(usize::MAX)).await {
            let request = frame.header().map_err(|_| io::ErrorKind::InvalidData)?;
            // Tasks begin in this order, so a request may name a process whose start has had no reply yet.
            spawn_local(agent.clone().serve(frame.id, request, frame.data));
        }
        Ok(())
    })
}

impl Agent {
    async fn serve(self: Rc<Self>, id: u64, request: Request, data: Vec<u8>) {
        let room = request.room_for_reply();
        let reply = match self.answer(id, request, data).await {
            Ok(reply) if reply.size() <= room => reply,
            Ok(_) => failure(id, libc::EOVERFLOW),
            Err(error) => failure(id, error.raw_os_error().unwrap_or(libc::EINVAL)),
        };
        // If the supervisor has gone, stdin ends too.
        let _ = self.replies.lock().await.write_all(&reply.to_bytes()).await;
    }

    async fn answer(&self, id: u64, request: Request, data: Vec<u8>) -> io::Result<Frame> {
        Ok(match request {
            Request::Start(files) => success(id, files::start(&files)?),
            Request::Spawn(number, command) => {
                let process = Process::start(command, data)?;
                let reply = success(id, process.pid);
                self.processes.borrow_mut().insert(number, process);
                reply
            }
            Request::Input { process, is_last } => success(id, self.process(process)?.write(&data, is_last).await?),
            Request::Poll(number) => {
                let (polled, output) = self.process(number)?.poll().await;
                if polled.exit.is_some() {
                    self.processes.borrow_mut().remove(&number);
                }
                success_with(id, polled, output)
            }
            Request::Signal { process, number } => success(id, self.process(process)?.signal(number)?),
            Request::Kill(number) => success(id, self.process(number)?.kill()?),
            Request::Resize(number, size) => success(id, self.process(number)?.resize(size)?),
            Request::Read(range) => {
                let (size, bytes) = files::read(&range)?;
                success_with(id, size, bytes)
            }
            Request::Write { path, appends } => success(id, files::write(path.as_ref(), &data, appends)?),
            Request::Stat(path) => success(id, files::stat(path.as_ref())?),
            Request::List(path) => success(id, files::list(path.as_ref())?),
            Request::Remove(path) => success(id, files::remove(path.into()).await?),
            Request::MakeDirectory(path) => success(id, std::fs::create_dir_all(path)?),
        })
    }

    fn process(&self, number: u64) -> io::Result<Rc<Process>> {
        self.processes.borrow().get(&number).cloned().ok_or(Errno::ESRCH.into())
    }
}

fn success(id: u64, header: impl Serialize) -> Frame {
    success_with(id, header, Vec::new())
}

fn success_with(id: u64, header: impl Serialize, data: Vec<u8>) -> Frame {
    Frame::new(id, &Ok::<_, i32>(header), data)
}

fn failure(id: u64, errno: i32) -> Frame {
    Frame::new(id, &Err::<(), _>(errno), Vec::new())
}
