//! The policy format. The comments on its fields become the descriptions in `contracts/policy.schema.json`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use touba_base::{Refusal, RefusalCode};

use crate::{Handler, HostPattern, document};

pub const MAX_PATHS: usize = 100_000;
pub const MAX_TIMEOUT_MS: u64 = 366 * 24 * 60 * 60 * 1000;
const MAX_BUFFER_BYTES: u64 = 1 << 30;
const MAX_HOSTS: usize = 4096;
const MAX_TASKS: u64 = 1 << 20;
/// Exact in any JSON reader.
const MAX_AMOUNT: u64 = 1 << 53;

/// What a handler may do. Whatever it does not name is denied.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// For editors. Touba does not read it.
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
    pub sandbox: Sandbox,
    /// Accepted for the runtimes that define it. It has no effect here.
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

/// What exists inside the sandbox. Relative paths start at the policy file's directory.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sandbox {
    /// `call` and `exec` always confine, whatever this says. A manifest's binding without it is trusted host code.
    pub(crate) required: Option<bool>,
    /// The only profile is "default".
    #[schemars(extend("const" = "default"))]
    profile: Option<String>,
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

/// A refusal, with the dotted key that caused it.
pub type Flaw = (&'static str, Refusal);

impl Policy {
    pub fn has(&self, grant: Grant) -> bool {
        self.grants.contains(&grant)
    }

    pub fn grant(&mut self, grant: Grant) {
        if !self.has(grant) {
            self.grants.push(grant);
        }
    }

    /// The handler is in the host's network namespace.
    pub fn has_whole_network(&self) -> bool {
        self.has(Grant::Network) && self.sandbox.network_hosts.is_none()
    }

    /// What the proxy lets through. Without any, there is no proxy.
    pub fn hosts(&self) -> Vec<HostPattern> {
        self.sandbox.network_hosts.iter().flatten().filter_map(|text| HostPattern::parse(text)).collect()
    }

    pub fn hosts_of_secret(&self, name: &str) -> Vec<HostPattern> {
        self.sandbox.secret_hosts.get(name).into_iter().flatten().filter_map(|text| HostPattern::parse(text)).collect()
    }

    /// Makes the relative paths absolute. A bare program name stays a name, to be found on `PATH`.
    pub fn anchor(&mut self, base: &Path) {
        let Sandbox { read_paths, write_paths, code_paths, deny_paths, protect_paths, local_sockets, .. } =
            &mut self.sandbox;
        for path in
            [read_paths, write_paths, code_paths, deny_paths, protect_paths, local_sockets].into_iter().flatten()
        {
            *path = base.join(&path);
        }
        let programs = self.sandbox.interpreter.iter_mut().chain(&mut self.sandbox.allowed_commands);
        let programs = programs.filter(|program| !touba_base::paths::is_bare_name(program));
        for path in programs.chain(&mut self.sandbox.state_dir) {
            *path = base.join(&path);
        }
    }

    /// For a policy that a cloned repository may have written: keeps what gives no right beyond a workspace. Also
    /// gives the keys that are dropped.
    pub fn within_a_workspace(self) -> (Self, Vec<&'static str>) {
        // Every field is named, so that a new one cannot be forgotten.
        let Sandbox {
            required,
            profile,
            deny_paths,
            protect_paths,
            env,
            limits,
            presets,
            read_paths,
            write_paths,
            code_paths,
            interpreter,
            local_sockets,
            packages,
            state_dir,
            allowed_commands,
            network_hosts,
            secret_hosts,
        } = self.sandbox;
        let (presets, users_presets): (Vec<_>, Vec<_>) =
            presets.into_iter().partition(|name| crate::preset::is_built_in(name));
        let allowed_count = allowed_commands.len();
        let allowed_commands: Vec<_> =
            allowed_commands.into_iter().filter(|name| touba_base::paths::is_bare_name(name)).collect();
        let dropped = [
            ("grants", self.grants.contains(&Grant::Network)),
            ("secrets", !self.secrets.is_empty()),
            ("sandbox.read_paths", !read_paths.is_empty()),
            ("sandbox.write_paths", !write_paths.is_empty()),
            ("sandbox.code_paths", !code_paths.is_empty()),
            ("sandbox.interpreter", interpreter.is_some()),
            ("sandbox.local_sockets", !local_sockets.is_empty()),
            ("sandbox.packages", !packages.is_empty()),
            ("sandbox.presets", !users_presets.is_empty()),
            ("sandbox.state_dir", state_dir.is_some()),
            ("sandbox.allowed_commands", allowed_commands.len() < allowed_count),
            ("sandbox.network_hosts", network_hosts.is_some()),
            ("sandbox.secret_hosts", !secret_hosts.is_empty()),
        ];
        let sandbox = Sandbox {
            required,
            profile,
            deny_paths,
            protect_paths,
            env,
            limits,
            presets,
            allowed_commands,
            ..Sandbox::default()
        };
        let grants = self.grants.into_iter().filter(|grant| *grant == Grant::Process).collect();
        let dropped = dropped.into_iter().filter_map(|(key, is_set)| is_set.then_some(key)).collect();
        (Self { grants, secrets: Vec::new(), sandbox, ..self }, dropped)
    }

    /// Takes away every way to a network, or to a socket of the host's.
    pub fn go_offline(&mut self) {
        self.grants.retain(|grant| !matches!(grant, Grant::Network | Grant::NetworkLocal));
        self.sandbox.local_sockets.clear();
        self.sandbox.network_hosts = None;
        // Without its hosts, such a secret would be handed over in clear.
        let unseen = std::mem::take(&mut self.sandbox.secret_hosts);
        self.secrets.retain(|name| !unseen.contains_key(name));
    }

    /// All that can be checked without looking at the host.
    pub fn check(&self) -> Result<(), Flaw> {
        self.check_enforced()?;
        self.check_numbers()?;
        self.check_paths()?;
        self.check_grants()?;
        self.check_hosts()?;
        self.check_environment()
    }

    fn check_enforced(&self) -> Result<(), Flaw> {
        let sandbox = &self.sandbox;
        if self.handler.is_some() {
            return Err(("handler", holds_a_handler()));
        }
        for (key, is_set) in [("requires_approval", self.requires_approval), ("expose", self.expose.is_some())] {
            if is_set {
                let message = format!("`{key}` is enforced only in a run");
                return Err((
                    key,
                    RefusalCode::UnsupportedPolicy.because(message, "Use `touba run`, with a manifest."),
                ));
            }
        }
        match sandbox.profile.as_deref() {
            None | Some("default") => Ok(()),
            Some(other) => {
                let message = format!("`sandbox.profile` is {other:?}, which Touba does not enforce");
                Err(("sandbox.profile", RefusalCode::UnsupportedPolicy.because(message, r#"Use "default"."#)))
            }
        }
    }

    fn check_numbers(&self) -> Result<(), Flaw> {
        let limits = &self.sandbox.limits;
        let numbers = [
            ("timeout_ms", self.timeout_ms, MAX_TIMEOUT_MS),
            ("max_payload_bytes", self.max_payload_bytes, MAX_BUFFER_BYTES),
            ("sandbox.limits.max_output_bytes", limits.max_output_bytes, MAX_BUFFER_BYTES),
            ("sandbox.limits.max_memory_bytes", limits.max_memory_bytes, MAX_AMOUNT),
            ("sandbox.limits.max_tasks", limits.max_tasks, MAX_TASKS),
            ("sandbox.limits.max_cpu_ms", limits.max_cpu_ms, MAX_AMOUNT),
            ("sandbox.limits.max_file_bytes", limits.max_file_bytes, MAX_AMOUNT),
            ("sandbox.limits.max_temp_bytes", limits.max_temp_bytes, MAX_AMOUNT),
        ];
        for (key, value, most) in numbers {
            if let Some(value) = value.filter(|value| !(1..=most).contains(value)) {
                let hint = format!("Give a number from 1 to {most}. A limit cannot be turned off.");
                return Err((key, RefusalCode::PolicyInvalid.because(format!("`{key}` is {value}"), hint)));
            }
        }
        Ok(())
    }

    fn check_paths(&self) -> Result<(), Flaw> {
        let sandbox = &self.sandbox;
        let lists = [
            ("sandbox.read_paths", &sandbox.read_paths[..]),
            ("sandbox.write_paths", &sandbox.write_paths),
            ("sandbox.code_paths", &sandbox.code_paths),
            ("sandbox.deny_paths", &sandbox.deny_paths),
            ("sandbox.protect_paths", &sandbox.protect_paths),
            ("sandbox.local_sockets", &sandbox.local_sockets),
            ("sandbox.allowed_commands", &sandbox.allowed_commands),
            ("sandbox.interpreter", sandbox.interpreter.as_slice()),
            ("sandbox.state_dir", sandbox.state_dir.as_slice()),
        ];
        let mut count = 0;
        for (key, paths) in lists {
            count += paths.len();
            if count > MAX_PATHS {
                return Err((key, too_many_paths()));
            }
            // An empty path would otherwise grant the whole of the directory that it is relative to.
            let is_malformed = |path: &[u8]| path.is_empty() || path.contains(&0);
            if paths.iter().any(|path| is_malformed(path.as_os_str().as_encoded_bytes())) {
                let message = format!("`{key}` holds an empty path, or one with a zero byte");
                return Err((key, RefusalCode::PathInvalid.because(message, r#"Write "." for the directory itself."#)));
            }
        }
        Ok(())
    }

    fn check_grants(&self) -> Result<(), Flaw> {
        let sandbox = &self.sandbox;
        let needs = [
            ("sandbox.read_paths", !sandbox.read_paths.is_empty(), Grant::FilesystemRead),
            ("sandbox.write_paths", !sandbox.write_paths.is_empty(), Grant::FilesystemWrite),
            ("sandbox.presets", !sandbox.presets.is_empty(), Grant::Process),
            ("sandbox.allowed_commands", !sandbox.allowed_commands.is_empty(), Grant::Process),
            ("sandbox.state_dir", sandbox.state_dir.is_some(), Grant::FilesystemRead),
            ("sandbox.state_dir", sandbox.state_dir.is_some(), Grant::FilesystemWrite),
            ("sandbox.local_sockets", !sandbox.local_sockets.is_empty(), Grant::NetworkLocal),
            ("sandbox.network_hosts", sandbox.network_hosts.iter().any(|hosts| !hosts.is_empty()), Grant::Network),
            ("secrets", !self.secrets.is_empty(), Grant::SecretRead),
        ];
        match needs.into_iter().find(|(_, is_used, grant)| *is_used && !self.has(*grant)) {
            None => Ok(()),
            Some((key, _, grant)) => {
                let message = format!("`{key}` needs the grant `{grant}`");
                let hint = format!(r#"Add "{grant}" to `grants`, or remove `{key}`."#);
                Err((key, RefusalCode::GrantMissing.because(message, hint)))
            }
        }
    }

    fn check_hosts(&self) -> Result<(), Flaw> {
        let invalid = |key, message: String, hint: &str| Err((key, RefusalCode::PolicyInvalid.because(message, hint)));
        let Sandbox { network_hosts, secret_hosts, .. } = &self.sandbox;
        let all = network_hosts.iter().flatten().map(|host| ("sandbox.network_hosts", host));
        for (index, (key, host)) in
            all.chain(secret_hosts.values().flatten().map(|host| ("sandbox.secret_hosts", host))).enumerate()
        {
            if index == MAX_HOSTS {
                return invalid(
                    key,
                    format!("the policy names more than the limit of {MAX_HOSTS} hosts"),
                    "Use `*.host`.",
                );
            } else if HostPattern::parse(host).is_none() {
                let hint = "Write host, *.host or host:port, with no scheme or path, and in ASCII (xn--…).";
                return invalid(key, format!("`{key}` holds {:?}, which is no host", document::shorten(host)), hint);
            }
        }
        let allowed = self.hosts();
        for name in secret_hosts.keys() {
            let hosts = self.hosts_of_secret(name);
            let (flaw, hint) = match () {
                // The text is not repeated: it may be a value.
                () if !self.secrets.contains(name) => ("a name that is not in `secrets`".into(), "Add it there."),
                () if hosts.is_empty() => (format!("no host for {name}"), "Name one, or remove the secret."),
                () if !hosts.iter().all(|host| allowed.iter().any(|allowed| allowed.covers(host))) => (
                    format!("a host for {name} that `sandbox.network_hosts` lacks"),
                    "List it there too, with the same port.",
                ),
                () => continue,
            };
            return invalid("sandbox.secret_hosts", format!("`sandbox.secret_hosts` has {flaw}"), hint);
        }
        Ok(())
    }

    fn check_environment(&self) -> Result<(), Flaw> {
        let is_name = |name: &String| {
            let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            is_word && name.starts_with(|first: char| !first.is_ascii_digit())
        };
        // The text is not repeated: it may be a value.
        if !self.secrets.iter().all(is_name) {
            let message = "`secrets` holds something that is not the name of a variable";
            let hint = "List names alone, in letters, digits and `_`. Touba takes each value from its own environment.";
            return Err(("secrets", RefusalCode::EnvironmentInvalid.because(message, hint)));
        }
        for (name, value) in &self.sandbox.env {
            if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                let message = format!("`sandbox.env` cannot set the variable {name:?}");
                let hint = "A name is not empty and holds no `=`. Neither a name nor a value holds a zero byte.";
                return Err(("sandbox.env", RefusalCode::EnvironmentInvalid.because(message, hint)));
            }
        }
        Ok(())
    }
}

pub(crate) fn holds_a_handler() -> Refusal {
    let hint = "A policy holds no handler. Remove it, and name the handler on the command line.";
    RefusalCode::PolicyInvalid.because("unknown key `handler`", hint)
}

pub(crate) fn too_many_paths() -> Refusal {
    let message = "the policy names more than the limit of 100,000 paths";
    RefusalCode::PolicyInvalid.because(message, "Grant a directory with `read_paths` in place of its files.")
}

impl fmt::Display for Grant {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}
