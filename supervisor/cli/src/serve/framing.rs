//! JSON-RPC 2.0, a message a line, in bounded memory.

use std::io;
use std::io::{BufRead, Read, Write};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use touba_base::Refusal;

pub const MAX_LINE_BYTES: usize = 32 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Message {
    jsonrpc: String,
    /// Absent from a notification, which gets no answer.
    #[serde(default, deserialize_with = "even_null")]
    pub id: Option<Box<RawValue>>,
    pub method: String,
    pub params: Option<Box<RawValue>>,
}

pub fn even_null<'de, D: serde::Deserializer<'de>>(reader: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(reader).map(Some)
}

#[derive(Debug, Serialize)]
pub struct RpcError {
    code: i32,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Refusal>,
}

impl RpcError {
    pub const PARSE: i32 = -32700;
    pub const INVALID_REQUEST: i32 = -32600;
    pub const UNKNOWN_METHOD: i32 = -32601;
    pub const INVALID_PARAMS: i32 = -32602;
    pub const REFUSED: i32 = -32000;
    pub const CANCELLED: i32 = -32800;

    /// A message can quote what was sent, so it is cut short.
    pub fn new(code: i32, message: impl ToString) -> Self {
        Self { code, message: message.to_string().chars().take(300).collect(), data: None }
    }
}

impl From<Refusal> for RpcError {
    fn from(refusal: Refusal) -> Self {
        Self { code: Self::REFUSED, message: refusal.to_string(), data: Some(refusal) }
    }
}

/// A line that is no request, with its id if it has one.
pub type Flaw = (Option<Box<RawValue>>, RpcError);

fn parse(line: &[u8]) -> Result<Message, Flaw> {
    #[derive(Deserialize)]
    struct OnlyId {
        id: Option<Box<RawValue>>,
    }
    let whole: &RawValue =
        serde_json::from_slice(line).map_err(|error| (None, RpcError::new(RpcError::PARSE, error)))?;
    if !whole.get().starts_with('{') {
        return Err((
            None,
            RpcError::new(RpcError::INVALID_REQUEST, "a request is one JSON object; batches are not taken"),
        ));
    }
    // It is sent back, and a number such as 1e999 or half a surrogate pair would make the answer unreadable.
    let is_id = |id: &RawValue| {
        id.get().len() <= 256
            && matches!(
                touba_base::json::parse(id.get().as_bytes()),
                Ok(Value::Null | Value::Number(_) | Value::String(_))
            )
    };
    let invalid = |flaw: String| {
        let id = serde_json::from_str::<OnlyId>(whole.get()).ok().and_then(|found| found.id).filter(|id| is_id(id));
        (id, RpcError::new(RpcError::INVALID_REQUEST, flaw))
    };
    match serde_json::from_str::<Message>(whole.get()).map_err(|error| invalid(error.to_string()))? {
        message if message.jsonrpc != "2.0" => Err(invalid(r#"`jsonrpc` must be "2.0""#.into())),
        Message { id: Some(id), .. } if !is_id(&id) => Err(invalid("`id` must be a number or a short string".into())),
        message => Ok(message),
    }
}

/// Runs on a thread of its own until the input ends. It reads no further while the server takes nothing.
pub fn read_requests(mut input: impl BufRead, requests: &mpsc::Sender<Result<Message, Flaw>>) -> io::Result<()> {
    loop {
        let mut line = Vec::new();
        if input.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        let is_too_long = line.len() > MAX_LINE_BYTES && !line.ends_with(b"\n");
        let request = match line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii() {
            _ if is_too_long => {
                Err((None, RpcError::new(RpcError::INVALID_REQUEST, "the line is longer than the limit of 32 MiB")))
            }
            [] => continue,
            line => parse(line),
        };
        drop(line);
        if requests.blocking_send(request).is_err() {
            return Ok(());
        }
        if is_too_long {
            input.skip_until(b'\n')?;
        }
    }
}

/// Runs on a thread of its own until every sender is gone, or the output is.
pub fn write_responses(mut output: impl Write, mut responses: mpsc::Receiver<String>) -> io::Result<()> {
    while let Some(line) = responses.blocking_recv() {
        output.write_all(line.as_bytes()).and_then(|()| output.flush())?;
    }
    Ok(())
}

pub fn response(id: Option<&RawValue>, result: Result<String, RpcError>) -> String {
    let (key, value) = result.map_or_else(|error| ("error", json(&error)), |result| ("result", result));
    format!("{{\"jsonrpc\":\"2.0\",\"id\":{},\"{key}\":{value}}}\n", id.map_or("null", RawValue::get))
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("results have string keys")
}
