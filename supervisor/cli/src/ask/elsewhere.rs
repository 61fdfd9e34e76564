//! `touba answer`, which takes the questions of all of an account's sandboxes, on a terminal that none of them has.
//!
//! It listens on a socket among Touba's records, which no sandbox can see. A question is one line, with the
//! destination and what wants it, and so is its answer. Whoever asks closes the connection when an answer is no longer wanted.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write, stdin};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{FlushArg, tcflush};
use touba_base::text::{printable, shorten};
use touba_base::{Problem, RefusalCode};
use touba_engine::HostAnswer;
use touba_policies::Destination;

use super::choices::Choices;
use crate::{print, status};

const MAX_LINE_BYTES: u64 = 4096;
const LOOK_MS: u8 = 100;

/// The directory of the socket.
pub struct Place(File);

impl Place {
    pub fn open() -> Result<Self, Problem> {
        let homeless = || RefusalCode::Unavailable.because("there is no place for Touba's records", "Set HOME.");
        let path = touba_resolve::records_place().ok_or_else(homeless)?.join("answers");
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&path).and_then(|()| File::open(&path));
        made.map(Self).map_err(|error| Problem::storage("make", &path, &error).recoded(RefusalCode::Unavailable))
    }

    pub fn connect(&self) -> Option<UnixStream> {
        UnixStream::connect(self.socket()).ok()
    }

    /// The real path may be too long for a socket's address.
    fn socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}/socket", self.0.as_raw_fd()).into()
    }
}

pub fn ask(
    mut connection: UnixStream,
    subject: &str,
    destination: &Destination,
    is_wanted: impl Fn() -> bool,
) -> Option<HostAnswer> {
    writeln!(connection, "{destination} {}", printable(&shorten(subject))).ok()?;
    while !has_input(&[connection.as_fd()], LOOK_MS.into())[0] {
        if !is_wanted() {
            return None;
        }
    }
    HostAnswer::named(&read_line(&connection).ok()?)
}

/// Runs `touba answer`, until its input ends.
pub fn answer() -> u8 {
    match Place::open().and_then(|place| answer_all(&place)) {
        Ok(()) => status::DONE,
        Err(problem) => print::problem(&problem, status::FAILED),
    }
}

fn answer_all(place: &Place) -> Result<(), Problem> {
    if place.0.try_lock().is_err() {
        return Err(RefusalCode::Unavailable.because("`touba answer` is already running", "Answer there, or end it."));
    }
    let _ = fs::remove_file(place.socket());
    let listener = UnixListener::bind(place.socket()).map_err(Problem::exhausted)?;
    // This has no buffer, so that `poll` tells whether there is more.
    let input = File::from(stdin().as_fd().try_clone_to_owned().map_err(Problem::exhausted)?);
    print::note("Questions about hosts appear here. Ctrl-C ends this.");
    for connection in listener.incoming().flatten() {
        if answer_one(connection, &input).is_err_and(|error| error.kind() == io::ErrorKind::UnexpectedEof) {
            break;
        }
    }
    Ok(())
}

fn answer_one(mut connection: UnixStream, mut input: &File) -> io::Result<()> {
    let question = printable(&read_line(&connection)?);
    let Some((destination, subject)) = question.split_once(' ') else { return Ok(()) };
    if input.is_terminal() {
        // What was typed so far was meant for an earlier question.
        tcflush(input, FlushArg::TCIFLUSH)?;
    }
    writeln!(io::stdout(), "{subject} wants to reach a host that is not listed.")?;
    let choices = Choices::draw();
    loop {
        write!(io::stdout(), "{}", choices.prompt(destination))?;
        io::stdout().flush()?;
        let [is_withdrawn, has_typed] = has_input(&[connection.as_fd(), input.as_fd()], PollTimeout::NONE);
        if is_withdrawn {
            return writeln!(io::stdout(), "\nIt no longer waits.");
        }
        if !has_typed {
            continue;
        }
        let (mut line, mut byte) = (Vec::new(), [0]);
        while byte != *b"\n" && (line.len() as u64) < MAX_LINE_BYTES {
            input.read_exact(&mut byte)?;
            line.push(byte[0]);
        }
        if let Some(answer) = choices.answer_in(&String::from_utf8_lossy(&line)) {
            return writeln!(connection, "{}", answer.name());
        }
    }
}

fn read_line(connection: &UnixStream) -> io::Result<String> {
    let mut line = String::new();
    BufReader::new(connection.take(MAX_LINE_BYTES)).read_line(&mut line)?;
    Ok(line.trim_end().into())
}

fn has_input<const N: usize>(files: &[BorrowedFd; N], timeout: PollTimeout) -> [bool; N] {
    let mut sources = files.map(|file| PollFd::new(file, PollFlags::POLLIN));
    let _ = poll(&mut sources, timeout);
    sources.map(|source| source.any().unwrap_or(true))
}
