//! JSON-RPC 2.0, a message a line, in bounded memory.

use std::io;
use std::io::{BufRead, Write};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use touba_base::Problem;
use touba_base::lines::{self, Line};

pub const MAX_LINE_BYTES: usize = 32 << 20;
const MAX_ID_BYTES: usize = 256;

/// A request, or a notification.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Message {
    jsonrpc: String,
    /// Absent from a notification, which gets no answer.
    #[serde(default, deserialize_with = "touba_base::json::even_null")]
    pub id: Option<Box<RawValue>>,
    pub method: String,
    pub params: Option<Box<RawValue>>,
}

/// The `error` of a response.
#[derive(Debug, Serialize)]
pub struct RpcError {
    code: i32,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Value>,
}

impl RpcError {
    pub const PARSE: i32 = -32700;
    pub const INVALID_REQUEST: i32 = -32600;
    pub const UNKNOWN_METHOD: i32 = -32601;
    pub const INVALID_PARAMS: i32 = -32602;
    pub const REFUSED: i32 = -32000;
    pub const FAILED_INSIDE: i32 = -32001;
    pub const CANCELLED: i32 = -32800;

    /// A message can quote what was sent, so it is cut short.
    pub fn new(code: i32, message: impl ToString) -> Self {
        Self { code, message: message.to_string().chars().take(300).collect(), data: None }
    }

    pub fn with_data(self, data: Value) -> Self {
        Self { data: Some(data), ..self }
    }

    pub fn cancelled() -> Self {
        Self::new(Self::CANCELLED, "the request was cancelled")
    }
}

impl From<Problem> for RpcError {
    fn from(refusal: Problem) -> Self {
        Self { code: Self::REFUSED, message: refusal.to_string(), data: Some(serde_json::json!(refusal)) }
    }
}

/// A line that is no request, with its id if it has one.
pub type BadLine = (Option<Box<RawValue>>, RpcError);

fn parse(line: &[u8]) -> Result<Message, BadLine> {
    let whole: &RawValue =
        serde_json::from_slice(line).map_err(|error| (None, RpcError::new(RpcError::PARSE, error)))?;
    if !whole.get().starts_with('{') {
        let cause = "a request is one JSON object; batches are not taken";
        return Err((None, RpcError::new(RpcError::INVALID_REQUEST, cause)));
    }
    let invalid = |cause: &str| (id_of(whole), RpcError::new(RpcError::INVALID_REQUEST, cause));
    let message: Message = serde_json::from_str(whole.get()).map_err(|error| invalid(&error.to_string()))?;
    if message.jsonrpc != "2.0" {
        return Err(invalid(r#"`jsonrpc` must be "2.0""#));
    }
    if message.id.as_deref().is_some_and(|id| !is_id(id)) {
        return Err(invalid("`id` must be a number or a short string"));
    }
    Ok(message)
}

/// The id of an object that is no request, if it has one that can be sent back.
fn id_of(object: &RawValue) -> Option<Box<RawValue>> {
    #[derive(Deserialize)]
    struct OnlyId {
        id: Option<Box<RawValue>>,
    }
    let OnlyId { id } = serde_json::from_str(object.get()).ok()?;
    id.filter(|id| is_id(id))
}

/// Whether an id can be sent back. A number such as 1e999 or half a surrogate pair would make the answer unreadable.
fn is_id(id: &RawValue) -> bool {
    if id.get().len() > MAX_ID_BYTES {
        return false;
    }
    matches!(touba_base::json::parse(id.get().as_bytes()), Ok(Value::Null | Value::Number(_) | Value::String(_)))
}

/// Runs on a thread of its own until the input ends. It reads no further while the server takes nothing.
pub fn read_requests(mut input: impl BufRead, requests: &mpsc::Sender<Result<Message, BadLine>>) -> io::Result<()> {
    loop {
        let mut is_inside_a_line = false;
        let request = match lines::read(&mut input, MAX_LINE_BYTES)? {
            Line::End => return Ok(()),
            Line::TooLong(_) => {
                is_inside_a_line = true;
                Err((None, RpcError::new(RpcError::INVALID_REQUEST, "the line is longer than the limit of 32 MiB")))
            }
            Line::Whole(line) | Line::Unfinished(line) => match lines::trimmed(&line) {
                [] => continue,
                message => parse(message),
            },
        };
        if requests.blocking_send(request).is_err() {
            return Ok(());
        }
        // A line that is too long is answered first, since it may never end.
        if is_inside_a_line {
            lines::skip_rest(&mut input, &[])?;
        }
    }
}

/// Runs on a thread of its own until every sender is gone, or the output is.
pub fn write_responses(mut output: impl Write, mut responses: mpsc::Receiver<String>) -> io::Result<()> {
    while let Some(line) = responses.blocking_recv() {
        output.write_all(line.as_bytes())?;
        output.flush()?;
    }
    Ok(())
}

/// The line that answers a request. A result is given as JSON text.
pub fn response(id: Option<&RawValue>, answer: Result<String, RpcError>) -> String {
    let (key, value) = match answer {
        Ok(result) => ("result", result),
        Err(error) => ("error", json(&error)),
    };
    let id = id.map_or("null", RawValue::get);
    format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"{key}\":{value}}}\n")
}

/// The JSON text of a result.
pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("results have string keys")
}
