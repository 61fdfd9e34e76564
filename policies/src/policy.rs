//! The policy format. The comments on its fields become the descriptions in `contracts/policy.schema.json`.
//!
//! Each field also has a row in [`crate::options`], which gives it its flag, its grant and its checks.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use touba_base::{Problem, RefusalCode};

use crate::constraints::PayloadConstraints;
use crate::handler::Handler;
use crate::hosts::HostPattern;
use crate::ports::PublishedPort;

/// How many paths a policy may name, and how many files its code may expand to.
pub const MAX_PATHS: usize = 100_000;
/// The longest timeout: 366 days.
pub const MAX_TIMEOUT_MS: u64 = 366 * 24 * 60 * 60 * 1000;
/// The largest limit on what the supervisor holds in its own memory.
pub(crate) const MAX_BUFFER_BYTES: u64 = 1 << 30;
pub(crate) const MAX_TASKS: u64 = 1 << 20;
/// The largest of any other limit. Every JSON reader holds numbers up to this one exactly.
pub(crate) const MAX_AMOUNT: u64 = 1 << 53;

/// What a handler may do. Whatever it does not name is denied.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// The address of the schema, for editors. Touba does not read it.
    #[serde(rename = "$schema")]
    schema: Option<String>,
    /// The kinds of right that the handler has. A path or socket needs its grant as well.
    pub grants: Vec<Grant>,
    /// How long the handler may run. The default is 30 seconds.
    #[schemars(range(min = 1, max = MAX_TIMEOUT_MS))]
    pub timeout_ms: Option<u64>,
    /// The size limit on a call's input, and on its result. The default is 1 MiB.
    #[schemars(range(min = 1, max = MAX_BUFFER_BYTES))]
    pub max_payload_bytes: Option<u64>,
    /// The codes that a process handler may report. Any other is dropped.
    pub error_codes: Vec<String>,
    /// How much a failed handler may say. The default is nothing, since a message can hold the handler's data.
    pub error_detail: DetailLevel,
    pub sandbox: Sandbox,
    /// Any JSON, which a binding's handler is given. Outside a run it has no effect.
    #[schemars(with = "Option<serde_json::Value>")]
    configuration: Option<IgnoredAny>,
    /// Accepted for the runtimes that define it. It has no effect here.
    #[schemars(with = "Option<serde_json::Value>")]
    effect_contract: Option<IgnoredAny>,
    /// Names of the supervisor's variables, never values. The handler gets variables of those names.
    pub secrets: Vec<String>,

    // Only a manifest's binding may have these.
    #[schemars(skip)]
    pub(crate) handler: Option<Handler>,
    #[schemars(skip)]
    pub(crate) requires_approval: bool,
    #[schemars(skip)]
    pub(crate) expose: Option<Vec<String>>,
    #[schemars(skip)]
    pub(crate) payload_constraints: Option<PayloadConstraints>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    /// Needed by `sandbox.read_paths`.
    FilesystemRead,
    /// Needed by `sandbox.write_paths`.
    FilesystemWrite,
    /// Child processes. Threads always work.
    Process,
    /// The hosts in `sandbox.network_hosts` or, without that key, the host's whole network.
    Network,
    /// Needed by `sandbox.local_sockets`.
    NetworkLocal,
    /// Needed by `secrets`.
    SecretRead,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DetailLevel {
    /// A failure has only its code, its class and its position.
    #[default]
    None,
    /// It also has the name and the message of the exception.
    Message,
    /// It has the traceback too.
    Traceback,
}

impl DetailLevel {
    pub const NAMES: [&str; 3] = ["none", "message", "traceback"];

    pub fn named(name: &str) -> Option<Self> {
        let index = Self::NAMES.iter().position(|known| *known == name)?;
        Some([Self::None, Self::Message, Self::Traceback][index])
    }
}

/// What exists inside the sandbox. Relative paths start at the policy file's directory.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sandbox {
    /// `call` and `exec` always confine, whatever this says. A manifest's binding without it is trusted host code.
    pub(crate) required: Option<bool>,
    /// The only profile is "default".
    #[schemars(extend("const" = "default"))]
    pub(crate) profile: Option<String>,
    /// Ordinary development in the working directory: it, the system's programs, toolchains, terminals and a lasting
    /// `HOME`. Needs both filesystem grants and `process`.
    pub dev: bool,
    /// Record what the handler changes in `write_paths`, so that `touba undo` can put it back. If that cannot be done,
    /// the handler is not run.
    pub undoable: bool,
    /// Files or trees to read.
    pub read_paths: Vec<PathBuf>,
    /// Existing files or trees to write, not read.
    pub write_paths: Vec<PathBuf>,
    /// Code, file by file. A directory or a glob expands to its files.
    pub code_paths: Vec<PathBuf>,
    /// The interpreter of a function handler: a path, or a name on PATH.
    pub interpreter: Option<PathBuf>,
    /// Named sets of programs and their files.
    pub presets: Vec<String>,
    /// Unix sockets that the handler may connect to. Needs Landlock ABI 9.
    pub local_sockets: Vec<PathBuf>,
    /// The handler's environment variables.
    pub env: BTreeMap<String, String>,
    /// Paths or globs that are hidden, although a tree above them is granted.
    pub deny_paths: Vec<PathBuf>,
    /// Paths or globs that are read-only, although they lie in a write grant.
    pub protect_paths: Vec<PathBuf>,
    /// Installed Python distributions or npm packages, with their dependencies.
    pub packages: Vec<String>,
    /// A lasting `HOME`. Needs both filesystem grants.
    pub state_dir: Option<PathBuf>,
    /// More programs that children may run: paths, or names on PATH.
    pub allowed_commands: Vec<PathBuf>,
    pub limits: Limits,
    /// All that the handler may reach, through Touba's proxy: `host`, `*.host` or `host:port`. No port means 80 and
    /// 443. Without this key, the grant `network` gives the host's whole network.
    pub network_hosts: Option<Vec<String>>,
    /// For a secret that the handler never holds: the hosts, among `network_hosts`, to which the proxy sends it.
    pub secret_hosts: BTreeMap<String, Vec<String>>,
    /// Ports inside that are reachable on the host's 127.0.0.1, each as `PORT` or `HOST_PORT:PORT`. With host port 0,
    /// the system chooses.
    pub published_ports: Vec<PublishedPort>,
}

/// Bounds on the whole call.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// How much of each captured stream is kept, as its head and its tail. The default is 64 KiB.
    #[schemars(range(min = 1, max = MAX_BUFFER_BYTES))]
    pub max_output_bytes: Option<u64>,
    /// Memory of all processes, with shared mappings and scratch files. The default is 2 GiB.
    #[schemars(range(min = 1, max = MAX_AMOUNT))]
    pub max_memory_bytes: Option<u64>,
    /// Processes and threads at one time. The default is 512.
    #[schemars(range(min = 1, max = MAX_TASKS))]
    pub max_tasks: Option<u64>,
    /// CPU time of all processes. By default only the timeout bounds it.
    #[schemars(range(min = 1, max = MAX_AMOUNT))]
    pub max_cpu_ms: Option<u64>,
    /// The size of any one file that is written. The default is 4 GiB.
    #[schemars(range(min = 1, max = MAX_AMOUNT))]
    pub max_file_bytes: Option<u64>,
    /// Scratch space. The default is 512 MiB.
    #[schemars(range(min = 1, max = MAX_AMOUNT))]
    pub max_temp_bytes: Option<u64>,
}

impl Policy {
    /// Whether the policy has a grant.
    pub fn has(&self, grant: Grant) -> bool {
        self.grants.contains(&grant)
    }

    /// Adds a grant, unless the policy has it.
    pub fn grant(&mut self, grant: Grant) {
        if !self.has(grant) {
            self.grants.push(grant);
        }
    }

    /// Whether the handler is in the host's network namespace.
    pub fn has_whole_network(&self) -> bool {
        self.has(Grant::Network) && self.sandbox.network_hosts.is_none()
    }

    /// The hosts that the proxy lets through. Without any, there is no proxy.
    pub fn hosts(&self) -> Vec<HostPattern> {
        self.sandbox.network_hosts.iter().flatten().filter_map(|text| HostPattern::parse(text)).collect()
    }

    /// The hosts to which the proxy sends a secret. There are none for a secret that the handler holds.
    pub fn hosts_of_secret(&self, name: &str) -> Vec<HostPattern> {
        self.sandbox.secret_hosts.get(name).into_iter().flatten().filter_map(|text| HostPattern::parse(text)).collect()
    }
}

/// Refuses the key `handler` outside a binding.
pub(crate) fn holds_a_handler() -> Problem {
    let hint = "A policy holds no handler. Remove it, and name the handler on the command line.";
    RefusalCode::PolicyInvalid.because("unknown key `handler`", hint)
}

/// What a handler finds in the variable of a secret that only the proxy may see.
pub fn placeholder(name: &str) -> String {
    format!("touba-placeholder-{name}-value")
}

/// Refuses a policy that passes [`MAX_PATHS`].
pub fn too_many_paths() -> Problem {
    let message = "the policy names more than the limit of 100,000 paths";
    RefusalCode::PolicyInvalid.because(message, "Grant a directory with `read_paths` in place of its files.")
}

impl fmt::Display for Grant {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}
