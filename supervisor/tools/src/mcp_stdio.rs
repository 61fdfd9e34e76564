//! MCP's messages on stdio. Unlike the library's reader, this one answers every line that it cannot use, and says why.

use std::collections::{HashSet, VecDeque};
use std::io::{self, BufRead};
use std::sync::Arc;

use rmcp::RoleServer;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ClientRequest, ErrorData, JsonRpcMessage, ProtocolVersion, RequestId,
    ServerJsonRpcMessage, ServerResult,
};
use rmcp::transport::Transport;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::io::{AsyncWriteExt, Stdout};
use tokio::sync::{Mutex, mpsc, watch};
use touba_base::lines::{self, Line};

const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// A batch's answers are held until it has them all.
const MAX_BATCH_MESSAGES: usize = 256;

/// A message, or the answer to something that is none.
type Parsed = Result<Box<ClientJsonRpcMessage>, Box<ServerJsonRpcMessage>>;

/// What one line of the input holds.
pub(crate) enum Received {
    Single(Parsed),
    Batch(Vec<Parsed>),
}

/// A batch whose answers have not been sent. They go out together, as one array.
#[derive(Default)]
struct Batch {
    unanswered: HashSet<RequestId>,
    answers: Vec<ServerJsonRpcMessage>,
}

/// The server's connection to its client.
pub(crate) struct Stdio {
    lines: mpsc::Receiver<Received>,
    /// Messages that have been read, and that the server has yet to take.
    queue: VecDeque<ClientJsonRpcMessage>,
    /// Of all versions of the protocol, only 2025-03-26 has batches.
    takes_batches: bool,
    batches: Vec<Batch>,
    output: Arc<Mutex<Stdout>>,
    /// Why the output takes no more. No further call is then read, since nobody would hear of its effect.
    pub failure: watch::Sender<Option<String>>,
}

impl Stdio {
    /// Starts the thread that reads stdin.
    pub fn open() -> io::Result<Self> {
        let (sender, lines) = mpsc::channel(1);
        std::thread::Builder::new().spawn(move || read_lines(io::stdin().lock(), &sender))?;
        Ok(Self {
            lines,
            queue: VecDeque::new(),
            takes_batches: false,
            batches: Vec::new(),
            output: Arc::new(Mutex::new(tokio::io::stdout())),
            failure: watch::Sender::new(None),
        })
    }

    /// Writes whole lines, with no other writer's in between.
    fn write(&self, lines: Vec<u8>) -> impl Future<Output = io::Result<()>> + Send + use<> {
        let (output, failure) = (self.output.clone(), self.failure.clone());
        async move {
            let mut output = output.lock().await;
            let mut written = output.write_all(&lines).await;
            if written.is_ok() {
                written = output.flush().await;
            }
            if let Err(error) = &written {
                failure.send_replace(Some(touba_base::text::cause(error)));
            }
            written
        }
    }

    /// Queues a line's messages for the server. Gives the lines with which it is answered at once.
    fn take(&mut self, line: Received) -> Vec<u8> {
        match line {
            Received::Single(Ok(message)) => self.enqueue(*message),
            Received::Single(Err(answer)) => return encode(&answer),
            Received::Batch(messages) if self.takes_batches => self.begin_batch(messages),
            Received::Batch(_) => return encode(&invalid("batches are taken only under MCP 2025-03-26", None)),
        }
        self.finished_batches()
    }

    fn enqueue(&mut self, message: ClientJsonRpcMessage) {
        // A request that is cancelled gets no answer, so its batch must not wait for one.
        if let JsonRpcMessage::Notification(notice) = &message
            && let ClientNotification::CancelledNotification(cancelled) = &notice.notification
            && let Some(id) = &cancelled.params.request_id
        {
            for batch in &mut self.batches {
                batch.unanswered.remove(id);
            }
        }
        self.queue.push_back(message);
    }

    fn begin_batch(&mut self, messages: Vec<Parsed>) {
        let index = self.batches.len();
        self.batches.push(Batch::default());
        for message in messages {
            match message.and_then(|message| self.check_member(message)) {
                Ok(message) => {
                    if let JsonRpcMessage::Request(request) = &*message {
                        self.batches[index].unanswered.insert(request.id.clone());
                    }
                    self.enqueue(*message);
                }
                Err(answer) => self.batches[index].answers.push(*answer),
            }
        }
    }

    /// Refuses a request that cannot be part of a batch.
    fn check_member(&self, message: Box<ClientJsonRpcMessage>) -> Parsed {
        let JsonRpcMessage::Request(request) = &*message else { return Ok(message) };
        if matches!(request.request, ClientRequest::InitializeRequest(_)) {
            return Err(invalid("`initialize` cannot be part of a batch", Some(request.id.clone())));
        }
        if self.batches.iter().any(|batch| batch.unanswered.contains(&request.id)) {
            return Err(invalid("another request has this id", Some(request.id.clone())));
        }
        Ok(message)
    }

    /// Removes the batches that wait for nothing more, and gives a line for each that has an answer.
    fn finished_batches(&mut self) -> Vec<u8> {
        let mut lines = Vec::new();
        for batch in self.batches.extract_if(.., |batch| batch.unanswered.is_empty()) {
            if !batch.answers.is_empty() {
                lines.extend(encode(&batch.answers));
            }
        }
        lines
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        if let JsonRpcMessage::Response(response) = &message
            && let ServerResult::InitializeResult(agreed) = &response.result
        {
            self.takes_batches = agreed.protocol_version == ProtocolVersion::V_2025_03_26;
        }
        let answered = match &message {
            JsonRpcMessage::Response(response) => Some(&response.id),
            JsonRpcMessage::Error(error) => error.id.as_ref(),
            JsonRpcMessage::Request(_) | JsonRpcMessage::Notification(_) => None,
        };
        if let Some(id) = answered
            && let Some(batch) = self.batches.iter_mut().find(|batch| batch.unanswered.contains(id))
        {
            batch.unanswered.remove(id);
            batch.answers.push(message);
            let lines = self.finished_batches();
            return self.write(lines);
        }
        self.write(encode(&message))
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let mut failure = self.failure.subscribe();
        while self.queue.is_empty() {
            let line = tokio::select! {
                biased;
                _ = failure.wait_for(Option::is_some) => None,
                line = self.lines.recv() => line,
            };
            let answers = self.take(line?);
            if !answers.is_empty() {
                // As a task, they are sent even if this future is dropped.
                let _ = tokio::spawn(self.write(answers)).await;
            }
        }
        self.queue.pop_front()
    }

    async fn close(&mut self) -> io::Result<()> {
        // A call that had to be cancelled must not keep the client from the other answers of its batch.
        for batch in &mut self.batches {
            batch.unanswered.clear();
        }
        let lines = self.finished_batches();
        if lines.is_empty() { Ok(()) } else { self.write(lines).await }
    }
}

/// Reads lines until the input ends or the server has gone. It reads no further while the server takes nothing.
pub(crate) fn read_lines(mut input: impl BufRead, server: &mpsc::Sender<Received>) -> io::Result<()> {
    loop {
        let received = match lines::read(&mut input, MAX_MESSAGE_BYTES)? {
            Line::End => return Ok(()),
            Line::TooLong(start) => {
                let tail = lines::skip_rest(&mut input, &start)?;
                let id = first_id(&start).or_else(|| last_id(&tail));
                let message = "the message is larger than the limit of 16 MiB. Send less in one call.";
                Received::Single(Err(invalid(message, id)))
            }
            Line::Whole(line) | Line::Unfinished(line) => match lines::trimmed(&line) {
                [] => continue,
                batch @ [b'[', ..] => parse_batch(batch),
                message => Received::Single(parse(message)),
            },
        };
        if server.blocking_send(received).is_err() {
            return Ok(());
        }
    }
}

fn parse_batch(line: &[u8]) -> Received {
    match serde_json::from_slice::<Vec<&RawValue>>(line) {
        Ok(messages) if (1..=MAX_BATCH_MESSAGES).contains(&messages.len()) => {
            Received::Batch(messages.iter().map(|message| parse(message.get().as_bytes())).collect())
        }
        Ok(_) => Received::Single(Err(invalid("a batch holds from 1 to 256 messages", None))),
        Err(error) => Received::Single(Err(malformed(&error, None))),
    }
}

fn parse(json: &[u8]) -> Parsed {
    let mut whole = touba_base::json::parse(json).map_err(|error| malformed(&error, first_id(json)))?;
    // The library would read a tool's arguments with `Value`'s own reader, which misreads one key. So they bypass it.
    let is_call = whole["method"] == "tools/call";
    let arguments = match whole.pointer_mut("/params/arguments") {
        Some(Value::Object(arguments)) if is_call => Some(std::mem::take(arguments)),
        _ => None,
    };
    let mut message: Box<ClientJsonRpcMessage> =
        serde_json::from_value(whole).map_err(|_| invalid("this is no JSON-RPC 2.0 message of MCP", first_id(json)))?;
    if let JsonRpcMessage::Request(request) = &mut *message
        && let ClientRequest::CallToolRequest(call) = &mut request.request
    {
        call.params.arguments = arguments;
    }
    Ok(message)
}

/// One line of the output.
fn encode(message: &impl serde::Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("messages have string keys");
    line.push(b'\n');
    line
}

fn invalid(flaw: &'static str, id: Option<RequestId>) -> Box<ServerJsonRpcMessage> {
    answer(ErrorData::invalid_request(flaw, None), id)
}

fn malformed(error: &serde_json::Error, id: Option<RequestId>) -> Box<ServerJsonRpcMessage> {
    answer(ErrorData::parse_error(format!("malformed JSON, or half a surrogate pair: {error}"), None), id)
}

fn answer(error: ErrorData, id: Option<RequestId>) -> Box<ServerJsonRpcMessage> {
    ServerJsonRpcMessage::error(error, id).into()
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
            *self.0 = Some(entries.next_value()?);
            Ok(())
        }
    }
    let mut id = None;
    let _ = serde_json::Deserializer::from_slice(line).deserialize_map(Search(&mut id));
    id
}

/// The id of a message from its last bytes, since some clients write the id last.
fn last_id(tail: &[u8]) -> Option<RequestId> {
    let key = br#""id":"#;
    let start = memchr::memmem::rfind(tail, key)? + key.len();
    serde_json::from_slice(tail[start..].trim_ascii().strip_suffix(b"}")?).ok()
}
