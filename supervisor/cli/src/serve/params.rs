//! The parameters of `serve`'s methods.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::value::RawValue;
use touba_base::Refusal;
use touba_policies::{Policy, Request, SecretSource, Target};

use super::framing::{RpcError, even_null};

pub fn parse<'a, T: Deserialize<'a>>(params: Option<&'a RawValue>) -> Result<T, RpcError> {
    match params.map_or("{}", RawValue::get) {
        text if text.starts_with('{') => {
            serde_json::from_str(text).map_err(|error| RpcError::new(RpcError::INVALID_PARAMS, error))
        }
        _ => Err(RpcError::new(RpcError::INVALID_PARAMS, "`params` must be an object")),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Open {
    pub handler: Handler,
    pub policy: Option<Box<RawValue>>,
    pub secrets: Option<Secrets>,
    #[serde(default, deserialize_with = "count")]
    pub pool: Option<usize>,
    #[serde(default)]
    pub reuse: Reuse,
}

/// Takes `2.0` as well as `2`, since some languages write every number so.
fn count<'de, D: serde::Deserializer<'de>>(reader: D) -> Result<Option<usize>, D::Error> {
    let Some(number) = Option::<f64>::deserialize(reader)? else { return Ok(None) };
    match touba_base::json::whole_number(number) {
        Some(count) => Ok(Some(count as usize)),
        None => Err(serde::de::Error::custom(format!("{number} is not a whole number, 0 or more"))),
    }
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Reuse {
    #[default]
    None,
    Fork,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub id: Option<String>,
    pub handler: Option<Handler>,
    pub policy: Option<Box<RawValue>>,
    pub secrets: Option<Secrets>,
    #[serde(default, deserialize_with = "even_null")]
    pub input: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlannedCall {
    #[serde(rename = "ref")]
    pub reference: String,
    #[serde(default, deserialize_with = "even_null")]
    pub input: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Finish {
    pub value: Option<Box<RawValue>>,
}

pub fn empty_input() -> Box<RawValue> {
    RawValue::from_string("{}".into()).expect("it is JSON")
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exec {
    pub argv: Vec<String>,
    pub policy: Option<Box<RawValue>>,
    pub secrets: Option<Secrets>,
    #[serde(default)]
    pub stdin: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cancel {
    pub request: serde_json::Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Close {
    pub id: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = r#"`handler` must be "FILE:FUNCTION", or an object with `command` and `args`"#
)]
pub enum Handler {
    Function(String),
    Process {
        command: String,
        #[serde(default)]
        args: Vec<String>,
    },
}

impl Handler {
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

/// A variable need not be UTF-8.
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

pub fn program(words: Vec<String>) -> Target {
    Target::Program(words.into_iter().map(Into::into).collect())
}

pub fn request(
    target: Target,
    policy: Option<&RawValue>,
    base: &Path,
    protected: &[PathBuf],
) -> Result<Request, Refusal> {
    let policy = policy.map_or_else(|| Ok(Policy::default()), |policy| Policy::parse(policy.get()))?;
    Ok(Request { protected: protected.into(), ..Request::new(policy, target, base.into()) })
}
