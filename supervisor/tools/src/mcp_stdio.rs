//! MCP's messages on stdio. Unlike the library's reader, this one answers every line that it cannot use, and says why.

use std::collections::{HashSet, VecDeque};
use std::io::{self, BufRead, Read};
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

const MAX_MESSAGE_BYTES: usize = 16 << 20;
const TAIL_BYTES: usize = 512;
/// A batch's answers are held until it has them all.
const MAX_BATCH_MESSAGES: usize = 256;

/// A message, or the answer to something that is none.
type Parsed = Result<Box<ClientJsonRpcMessage>, Box<ServerJsonRpcMessage>>;

pub(crate) enum Line {
    Single(Parsed),
    Batch(Vec<Parsed>),
}

/// A batch whose answers have not been sent. They go out together, as one array.
#[derive(Default)]
struct Batch {
    unanswered: HashSet<RequestId>,
    answers: Vec<ServerJsonRpcMessage>,
}

pub(crate) struct Stdio {
    lines: mpsc::Receiver<Line>,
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
            let written = async {
                output.write_all(&lines).await?;
                output.flush().await
            };
            written.await.inspect_err(|error| _ = failure.send_replace(Some(touba_base::text::cause(error))))
        }
    }

    /// Queues a line's messages for the server. Gives the lines with which it is answered at once.
    fn take(&mut self, line: Line) -> Vec<u8> {
        match line {
            Line::Single(Ok(message)) => self.enqueue(*message),
            Line::Single(Err(answer)) => return encode(&answer),
            Line::Batch(messages) if self.takes_batches => self.begin_batch(messages),
            Line::Batch(_) => return encode(&invalid("batches are taken only under MCP 2025-03-26", None)),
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
                Line::Single(Err(invalid(message, first_id(&line).or_else(|| last_id(&tail)))))
            }
            [] => continue,
            line @ [b'[', ..] => parse_batch(line),
            line => Line::Single(parse(line)),
        };
        if lines.blocking_send(parsed).is_err() {
            return Ok(());
        }
    }
}

fn parse_batch(line: &[u8]) -> Line {
    match serde_json::from_slice::<Vec<&RawValue>>(line) {
        Ok(messages) if (1..=MAX_BATCH_MESSAGES).contains(&messages.len()) => {
            Line::Batch(messages.iter().map(|message| parse(message.get().as_bytes())).collect())
        }
        Ok(_) => Line::Single(Err(invalid("a batch holds from 1 to 256 messages", None))),
        Err(error) => Line::Single(Err(malformed(&error, None))),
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
