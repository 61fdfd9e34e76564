//! The parameters of `serve`'s methods.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use touba_policies::MAX_TIMEOUT_MS;
use touba_resolve::{SecretSource, Target};

use super::framing::RpcError;

/// Reads a method's parameters. To leave them out is to give an empty object.
pub fn parse<'a, T: Deserialize<'a>>(params: Option<&'a RawValue>) -> Result<T, RpcError> {
    let text = params.map_or("{}", RawValue::get);
    if !text.starts_with('{') {
        return Err(RpcError::new(RpcError::INVALID_PARAMS, "`params` must be an object"));
    }
    serde_json::from_str(text).map_err(|error| RpcError::new(RpcError::INVALID_PARAMS, error))
}

/// The parameters of `open`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OpenParams {
    pub handler: HandlerParam,
    pub policy: Option<Box<RawValue>>,
    pub secrets: Option<Secrets>,
    pub ask_hosts: Option<String>,
    #[serde(default, deserialize_with = "count")]
    pub pool: Option<usize>,
    #[serde(default)]
    pub reuse: Reuse,
    #[serde(default)]
    pub show_stderr: bool,
}

/// Reads a count. It takes `2.0` as well as `2`, since some languages write every number so.
pub fn count<'de, D: serde::Deserializer<'de>>(reader: D) -> Result<Option<usize>, D::Error> {
    let Some(number) = Option::<f64>::deserialize(reader)? else { return Ok(None) };
    match touba_base::json::whole_number(number) {
        Some(count) => Ok(Some(count as usize)),
        None => Err(serde::de::Error::custom(format!("{number} is not a whole number, 0 or more"))),
    }
}

/// Reads a time in milliseconds. A longer one than any policy allows is as good as that.
pub fn milliseconds<'de, D: serde::Deserializer<'de>>(reader: D) -> Result<Option<Duration>, D::Error> {
    Ok(count(reader)?.map(|count| Duration::from_millis((count as u64).min(MAX_TIMEOUT_MS))))
}

/// Whether each call gets a new process, or a fork of one that has loaded the handler.
#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Reuse {
    #[default]
    None,
    Fork,
}

/// The parameters of `call`, which has either the `id` of an open handler, or a `handler` and its `policy`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallParams {
    pub id: Option<String>,
    pub handler: Option<HandlerParam>,
    pub policy: Option<Box<RawValue>>,
    pub secrets: Option<Secrets>,
    pub ask_hosts: Option<String>,
    #[serde(default, deserialize_with = "touba_base::json::even_null")]
    pub input: Option<Box<RawValue>>,
    /// This takes the place of the policy's timeout.
    #[serde(default, deserialize_with = "milliseconds")]
    pub timeout_ms: Option<Duration>,
    #[serde(default)]
    pub explain: bool,
}

/// The parameters of `call` under a run plan.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlannedCallParams {
    #[serde(rename = "ref")]
    pub reference: String,
    #[serde(default, deserialize_with = "touba_base::json::even_null")]
    pub input: Option<Box<RawValue>>,
}

/// The parameters of `finish`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FinishParams {
    pub value: Option<Box<RawValue>>,
}

/// The parameters of `exec`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExecParams {
    pub argv: Vec<String>,
    pub policy: Option<Box<RawValue>>,
    pub secrets: Option<Secrets>,
    pub ask_hosts: Option<String>,
    #[serde(default)]
    pub stdin: String,
}

/// The parameters of `cancel`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CancelParams {
    pub request: serde_json::Value,
}

/// The parameters of `answer`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AnswerParams {
    pub question: u64,
    pub answer: String,
}

/// The parameters of `close`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CloseParams {
    pub id: String,
}

/// The parameters of a method that takes none.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoParams {}

/// A handler, as a client names it.
#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = r#"`handler` must be "FILE:FUNCTION", or an object with `command` and `args`"#
)]
pub enum HandlerParam {
    Function(String),
    Process {
        command: String,
        #[serde(default)]
        args: Vec<String>,
    },
}

impl HandlerParam {
    pub fn target(self) -> Target {
        match self {
            Self::Function(name) => crate::args::function_target(name.as_ref()),
            Self::Process { command, args } => program([vec![command], args].concat()),
        }
    }
}

/// The values of a policy's secrets, by name. It is untagged so that serde's error does not quote a value.
#[derive(Deserialize)]
#[serde(untagged, expecting = "`secrets` must be an object that gives each name a string, or a list of bytes")]
pub enum Secrets {
    ByName(BTreeMap<String, SecretValue>),
}

/// The value of a secret, which like any variable need not be UTF-8.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum SecretValue {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<Secrets> for SecretSource {
    fn from(Secrets::ByName(values): Secrets) -> Self {
        let entry = |(name, value)| match value {
            SecretValue::Text(text) => (name, text.into()),
            SecretValue::Bytes(bytes) => (name, OsString::from_vec(bytes)),
        };
        Self::Given(values.into_iter().map(entry).collect())
    }
}

/// The target that runs these words as a command.
pub fn program(words: Vec<String>) -> Target {
    Target::Program(words.into_iter().map(Into::into).collect())
}
