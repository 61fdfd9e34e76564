//! MCP's messages on stdio. Unlike the library's reader, this one answers every line that it cannot use, and says why.

use std::io::{self, BufRead, Read};

use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ErrorData, RequestId, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use tokio::io::{Empty, Stdout};
use tokio::sync::{mpsc, watch};

const MAX_MESSAGE_BYTES: usize = 16 << 20;
const TAIL_BYTES: usize = 512;

type Line = Result<ClientJsonRpcMessage, Box<ServerJsonRpcMessage>>;

pub(crate) struct Stdio {
    lines: mpsc::Receiver<Line>,
    output: AsyncRwTransport<RoleServer, Empty, Stdout>,
    /// Why the output takes no more. No further call is then read, since nobody would hear of its effect.
    pub failure: watch::Sender<Option<String>>,
}

impl Stdio {
    pub fn open() -> io::Result<Self> {
        let (sender, lines) = mpsc::channel(1);
        std::thread::Builder::new().spawn(move || read_lines(io::stdin().lock(), &sender))?;
        let output = AsyncRwTransport::new_server(tokio::io::empty(), tokio::io::stdout());
        Ok(Self { lines, output, failure: watch::Sender::new(None) })
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let (sent, failure) = (self.output.send(message), self.failure.clone());
        async move { sent.await.inspect_err(|error| _ = failure.send_replace(Some(touba_policies::text::cause(error)))) }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let mut failure = self.failure.subscribe();
        loop {
            let line = tokio::select! {
                biased;
                _ = failure.wait_for(Option::is_some) => None,
                line = self.lines.recv() => line,
            };
            match line? {
                Ok(message) => return Some(message),
                // As a task, it is sent even if this future is dropped.
                Err(answer) => drop(tokio::spawn(self.send(*answer)).await),
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.close().await
    }
}

pub(crate) fn read_lines(mut input: impl BufRead, lines: &mpsc::Sender<Line>) -> io::Result<()> {
    loop {
        let mut line = Vec::new();
        if input.by_ref().take(MAX_MESSAGE_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        let parsed = match line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii() {
            _ if line.len() > MAX_MESSAGE_BYTES && !line.ends_with(b"\n") => {
                let tail = tail_of_line(&mut input, &line)?;
                let message = "the message is larger than the limit of 16 MiB. Send less in one call.";
                Err(answer(ErrorData::invalid_request(message, None), first_id(&line).or_else(|| last_id(&tail))))
            }
            [] => continue,
            line => serde_json::from_slice(line).map_err(|error| {
                let error = match error.is_data() {
                    true => ErrorData::invalid_request(
                        "this is no JSON-RPC 2.0 message of MCP. Batches are not taken.",
                        None,
                    ),
                    false => ErrorData::parse_error(format!("malformed JSON, or half a surrogate pair: {error}"), None),
                };
                answer(error, first_id(line))
            }),
        };
        if lines.blocking_send(parsed).is_err() {
            return Ok(());
        }
    }
}

fn answer(error: ErrorData, id: Option<RequestId>) -> Box<ServerJsonRpcMessage> {
    ServerJsonRpcMessage::error(error, id).into()
}

/// Reads past the rest of a line, and gives its last bytes.
fn tail_of_line(input: &mut impl BufRead, start: &[u8]) -> io::Result<Vec<u8>> {
    let mut tail = start[start.len() - TAIL_BYTES..].to_vec();
    while !tail.ends_with(b"\n") && input.by_ref().take(64 << 10).read_until(b'\n', &mut tail)? > 0 {
        tail.drain(..tail.len() - TAIL_BYTES);
    }
    Ok(tail)
}

/// The id of a message, if it comes before whatever is wrong with that.
fn first_id(line: &[u8]) -> Option<RequestId> {
    struct Search<'a>(&'a mut Option<RequestId>);
    impl<'de> Visitor<'de> for Search<'_> {
        type Value = ();

        fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            out.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
            while entries.next_key::<String>()?.is_some_and(|key| key != "id") {
                entries.next_value::<IgnoredAny>()?;
            }
            entries.next_value().map(|id| *self.0 = Some(id))
        }
    }
    let mut id = None;
    let _ = serde_json::Deserializer::from_slice(line).deserialize_map(Search(&mut id));
    id
}

/// Some clients write the id last.
fn last_id(tail: &[u8]) -> Option<RequestId> {
    let start = memchr::memmem::rfind(tail, br#""id":"#)? + 5;
    serde_json::from_slice(tail[start..].trim_ascii().strip_suffix(b"}")?).ok()
}
