//! The parameters of the `sandbox.…` methods. Bytes travel in Base64.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use touba_engine::lasting::{Spawn, TerminalSize, ToolReply, Wiring};

use crate::serve::framing::RpcError;
use crate::serve::params::{Secrets, count, milliseconds};

/// The parameters of `sandbox.open`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Open {
    pub policy: Option<Box<RawValue>>,
    pub secrets: Option<Secrets>,
    pub ask_hosts: Option<String>,
    pub workspace: Option<PathBuf>,
    /// The caller's own Python, for a sandbox that gets none from its policy or its workspace.
    pub python: Option<PathBuf>,
    #[serde(default)]
    pub explain: bool,
    /// The id of a snapshot whose files it is to start with.
    pub snapshot: Option<String>,
}

/// The parameters of `sandbox.publish`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Publish {
    pub id: String,
    pub port: u16,
    pub host_port: Option<u16>,
}

/// The parameters of `sandbox.restore`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Restore {
    pub id: String,
    pub snapshot: String,
}

/// The parameters of `sandbox.exec` and `sandbox.spawn`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Command {
    pub id: String,
    command: CommandLine,
    cwd: Option<String>,
    env: Option<BTreeMap<String, String>>,
    #[serde(default)]
    pub stdin: Bytes,
    #[serde(default, deserialize_with = "milliseconds")]
    pub timeout_ms: Option<Duration>,
    pub pty: Option<TerminalSize>,
    /// Whether the client will read all of the output as it comes, or none. The default is that it may.
    pub stream: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`command` must be a string for sh, or a list of a program and its arguments")]
enum CommandLine {
    Shell(String),
    Words(Vec<String>),
}

impl Command {
    /// Checks the command, and takes it out of the parameters.
    pub fn take_spawn(&mut self, wiring: Wiring) -> Result<Spawn, RpcError> {
        let arguments = match &mut self.command {
            CommandLine::Shell(line) => vec!["/bin/sh".into(), "-c".into(), std::mem::take(line)],
            CommandLine::Words(words) => std::mem::take(words),
        };
        let variables = self.env.take().unwrap_or_default();
        let mut texts = arguments.iter().chain(variables.keys()).chain(variables.values()).chain(&self.cwd);
        let flaw = if arguments.is_empty() {
            "`command` is an empty list"
        } else if texts.any(|text| text.contains('\0')) {
            "the command, its directory or a variable holds a zero byte, which no program can be given"
        } else if variables.keys().any(|name| name.is_empty() || name.contains('=')) {
            "the name of a variable is empty, or holds `=`"
        } else {
            return Ok(Spawn { arguments, directory: self.cwd.take(), variables, wiring });
        };
        Err(RpcError::new(RpcError::INVALID_PARAMS, flaw))
    }
}

/// The parameters of `sandbox.output` and `sandbox.wait`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wait {
    pub id: String,
    pub process: u64,
    #[serde(default, deserialize_with = "milliseconds")]
    pub timeout_ms: Option<Duration>,
}

/// The parameters of `sandbox.input`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Input {
    pub id: String,
    pub process: u64,
    #[serde(default)]
    pub data: Bytes,
    #[serde(default)]
    pub end: bool,
}

/// The parameters of `sandbox.signal`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signal {
    pub id: String,
    pub process: u64,
    pub signal: i32,
}

/// The parameters of `sandbox.kill`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kill {
    pub id: String,
    pub process: u64,
}

/// The parameters of `sandbox.resize`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resize {
    pub id: String,
    pub process: u64,
    pub pty: TerminalSize,
}

/// The parameters of `sandbox.read`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Read {
    pub id: String,
    pub path: String,
    #[serde(default, deserialize_with = "count")]
    pub offset: Option<usize>,
}

/// The parameters of `sandbox.write`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Write {
    pub id: String,
    pub path: String,
    pub data: Bytes,
    #[serde(default)]
    pub append: bool,
}

/// The parameters of the other methods about files.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AtPath {
    pub id: String,
    pub path: String,
}

/// The parameters of `sandbox.run_code`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunCode {
    pub id: String,
    pub code: String,
    #[serde(default, deserialize_with = "milliseconds")]
    pub timeout_ms: Option<Duration>,
    #[serde(default)]
    pub tools: Vec<String>,
    #[serde(default)]
    pub stream: bool,
}

/// The parameters of `sandbox.resume` and `sandbox.interrupt`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resume {
    pub id: String,
    pub cell: u64,
    pub reply: Option<ToolReply>,
}

#[derive(Default)]
pub struct Bytes(pub Vec<u8>);

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(reader)?);
        bytes.map(Self).map_err(|_| D::Error::custom("bytes must be given in Base64"))
    }
}
