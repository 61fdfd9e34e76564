//! What the interpreter says on its channel: one JSON message on each line. `runners/touba_interpreter.py` is the other side.
//!
//! A cell can write to that channel as well as the interpreter can, so these are checked as the agent's frames are.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::Broken;

/// The limit on all the rich results of one cell together.
pub const MAX_RESULT_BYTES: usize = 16 << 20;
/// A parsed value takes many times the memory of its text, so this limits a form that is not a string.
const MAX_STRUCTURED_BYTES: usize = 2 << 20;
const MAX_FORMS: usize = 32;
/// The forms that are binary, and so come in Base64.
pub const BINARY_FORMS: [&str; 2] = ["image/png", "image/jpeg"];

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Message {
    /// It has started, and waits for its first cell.
    Ready,
    /// One rich result.
    Display(Vec<(String, Box<RawValue>)>),
    Call(ToolCall),
    /// The cell has ended.
    Done(Done),
}

/// A call of one of the host's tools.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolCall {
    /// The reply carries this, so that the interpreter can pass over one that it no longer waits for.
    pub number: u64,
    pub name: String,
    pub args: Box<RawValue>,
    pub kwargs: Box<RawValue>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Done {
    /// The `repr` of the last expression.
    pub text: Option<String>,
    pub error: Option<CellError>,
    /// Whether a rich result was left out for its size.
    pub is_cut: bool,
}

/// The exception that ended a cell.
#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct CellError {
    pub name: String,
    pub message: String,
    pub traceback: String,
}

/// One value in several forms, by their MIME types. Each stays text, which takes far less memory.
pub type Bundle = BTreeMap<String, Box<RawValue>>;

/// Keeps of a rich result the forms that any client can decode.
pub fn bundle(forms: Vec<(String, Box<RawValue>)>) -> Bundle {
    let mut bundle = Bundle::new();
    for (kind, form) in forms.into_iter().take(MAX_FORMS) {
        if !form.get().starts_with('"') && form.get().len() > MAX_STRUCTURED_BYTES {
            continue;
        }
        let Ok(value) = touba_base::json::parse(form.get().as_bytes()) else { continue };
        let is_sound = match &value {
            Value::String(text) if BINARY_FORMS.contains(&kind.as_str()) => BASE64_STANDARD.decode(text).is_ok(),
            Value::String(_) => true,
            _ => kind.ends_with("json"),
        };
        if is_sound {
            bundle.insert(kind, to_raw_value(&value).expect("it has just been parsed"));
        }
    }
    bundle
}

impl ToolCall {
    pub fn size(&self) -> usize {
        self.args.get().len() + self.kwargs.get().len()
    }

    /// Whether any client can decode the arguments, as a list and an object. Check the size first.
    pub fn is_sound(&self) -> bool {
        let parse = |raw: &RawValue| touba_base::json::parse(raw.get().as_bytes());
        matches!((parse(&self.args), parse(&self.kwargs)), (Ok(Value::Array(_)), Ok(Value::Object(_))))
    }
}

/// Puts messages together from the parts in which a channel brings them.
pub struct Reader {
    max_line_bytes: usize,
    unread: Vec<u8>,
    /// So much of `unread` is known to have no line break.
    searched: usize,
}

impl Reader {
    /// `payload_bytes` is the policy's limit on the arguments of a tool.
    pub fn new(payload_bytes: usize) -> Self {
        Self { max_line_bytes: MAX_RESULT_BYTES + payload_bytes, unread: Vec::new(), searched: 0 }
    }

    /// Call this only when [`Self::next_message`] has nothing more.
    pub fn push(&mut self, bytes: &[u8]) {
        self.unread.extend(bytes);
    }

    pub fn next_message(&mut self) -> Result<Option<Message>, Broken> {
        let Some(index) = self.unread[self.searched..].iter().position(|byte| *byte == b'\n') else {
            self.searched = self.unread.len();
            return if self.searched > self.max_line_bytes { Err(Broken::Unexpected) } else { Ok(None) };
        };
        let length = std::mem::take(&mut self.searched) + index;
        let message = serde_json::from_slice(&self.unread[..length]).map_err(|_| Broken::Unexpected);
        self.unread.drain(..=length);
        self.unread.shrink_to(2 * self.unread.len());
        message.map(Some)
    }
}
