//! The flags that make up a policy. Each adds to the file, and implies its grant.

use std::path::PathBuf;

use clap::Args;
use touba_base::{Refusal, RefusalCode, text};
use touba_policies::{Grant, Policy, Request, Target};

use crate::units;

#[derive(Args)]
#[command(next_help_heading = "Policy", args_override_self = true)]
pub struct PolicyArgs {
    /// A policy in JSON. The other flags add to it
    #[arg(long, value_name = "FILE", action = clap::ArgAction::Append)]
    policy: Vec<PathBuf>,
    /// A file or tree to read
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// An existing file or tree to write, not read
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Both --read and --write
    #[arg(long, value_name = "PATH")]
    rw: Vec<PathBuf>,
    /// A path or glob to hide inside a granted tree
    #[arg(long, value_name = "PATH")]
    deny: Vec<PathBuf>,
    /// A path or glob to keep read-only inside a write grant
    #[arg(long, value_name = "PATH")]
    protect: Vec<PathBuf>,
    /// More code: a file, a directory or a glob
    #[arg(long, value_name = "PATH")]
    code: Vec<PathBuf>,
    /// An installed Python or npm package, with its dependencies
    #[arg(long, value_name = "NAME")]
    package: Vec<String>,
    /// The interpreter of a function [default: the active venv's, else the first on PATH]
    #[arg(long, value_name = "PROGRAM")]
    interpreter: Option<PathBuf>,
    /// A set of programs that children may run: shell, git, make, cargo, go, npm, pnpm, system, or your own
    #[arg(long, value_name = "NAME")]
    preset: Vec<String>,
    /// One more program that children may run
    #[arg(long, value_name = "PROGRAM")]
    allow_command: Vec<PathBuf>,
    /// A lasting HOME, for caches and logins
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Allow child processes
    #[arg(long)]
    allow_process: bool,
    /// A Unix socket to connect to. Needs Linux 7.1
    #[arg(long, value_name = "PATH")]
    socket: Vec<PathBuf>,
    /// A host to reach through Touba's proxy: HOST, *.HOST or HOST:PORT. No port means 80 and 443
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<String>,
    /// Allow the host's whole network
    #[arg(long)]
    allow_network: bool,
    /// Set a variable for the handler
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// Give the handler one of Touba's own variables, and redact its value from results and output. With @HOST the
    /// handler gets a placeholder, and the proxy sends the value to that host alone
    #[arg(long, value_name = "NAME[@HOST]")]
    secret: Vec<String>,
    /// The handler's working directory. It grants nothing
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// How long the handler may run, such as 500ms or 2m [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = units::milliseconds)]
    timeout: Option<u64>,
    /// The size limit on a call's input, and on its result [default: 1MiB]
    #[arg(long, value_name = "SIZE", value_parser = units::bytes)]
    max_payload: Option<u64>,
    /// How much of each output stream to keep [default: 64KiB when captured, else all]
    #[arg(long, value_name = "SIZE", value_parser = units::bytes)]
    max_output: Option<u64>,
    /// Memory of the whole call, with its scratch files [default: 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = units::bytes)]
    max_memory: Option<u64>,
    /// Processes and threads at one time [default: 512]
    #[arg(long, value_name = "COUNT")]
    max_tasks: Option<u64>,
    /// CPU time of the whole call
    #[arg(long, value_name = "TIME", value_parser = units::milliseconds)]
    max_cpu: Option<u64>,
    /// The size of any one file that is written [default: 4GiB]
    #[arg(long, value_name = "SIZE", value_parser = units::bytes)]
    max_file: Option<u64>,
    /// Scratch space [default: 512MiB]
    #[arg(long, value_name = "SIZE", value_parser = units::bytes)]
    max_temp: Option<u64>,
}

pub fn working_directory() -> Result<PathBuf, Refusal> {
    std::env::current_dir().map_err(|error| {
        let message = format!("the working directory cannot be used: {}", text::cause(&error));
        RefusalCode::PathInvalid.because(message, "Change to a directory that exists.")
    })
}

impl PolicyArgs {
    pub fn request(&self, target: Target) -> Result<Request, Refusal> {
        let base = working_directory()?;
        let mut policy = match &self.policy[..] {
            [] => Policy::default(),
            [file] => Policy::load(file)?,
            _ => return Err(RefusalCode::PolicyInvalid.because("--policy is given twice", "Merge the files into one.")),
        };
        self.add_to(&mut policy)?;
        Ok(Request {
            directory: self.cwd.clone(),
            protected: self.policy.clone(),
            ..Request::new(policy, target, base)
        })
    }

    fn add_hosts_and_secrets(&self, policy: &mut Policy) -> Result<(), Refusal> {
        let (was_whole, mut hosts) = (policy.has_whole_network(), self.allow_host.clone());
        for secret in &self.secret {
            let (name, host) =
                secret.split_once('@').map_or((secret.as_str(), None), |(name, host)| (name, Some(host)));
            policy.secrets.extend((!policy.secrets.iter().any(|known| known == name)).then(|| name.into()));
            if let Some(host) = host {
                policy.sandbox.secret_hosts.entry(name.into()).or_default().push(host.into());
                hosts.push(host.into());
            }
        }
        if !hosts.is_empty() {
            policy.grant(Grant::Network);
            let listed = policy.sandbox.network_hosts.get_or_insert_default();
            hosts.into_iter().for_each(|host| listed.extend((!listed.contains(&host)).then_some(host)));
        }
        if policy.sandbox.network_hosts.is_some() && (self.allow_network || was_whole) {
            let message = "the host's whole network cannot be granted together with a list of hosts";
            return Err(RefusalCode::PolicyInvalid
                .because(message, "Keep the list, and leave out --allow-network or the bare grant."));
        }
        Ok(())
    }

    fn add_to(&self, policy: &mut Policy) -> Result<(), Refusal> {
        let is_rw = !self.rw.is_empty() || self.state.is_some();
        let implied = [
            (Grant::FilesystemRead, is_rw || !self.read.is_empty()),
            (Grant::FilesystemWrite, is_rw || !self.write.is_empty()),
            (Grant::Process, self.allow_process || !self.preset.is_empty() || !self.allow_command.is_empty()),
            (Grant::Network, self.allow_network),
            (Grant::NetworkLocal, !self.socket.is_empty()),
            (Grant::SecretRead, !self.secret.is_empty()),
        ];
        self.add_hosts_and_secrets(policy)?;
        implied.into_iter().filter(|(_, is_implied)| *is_implied).for_each(|(grant, _)| policy.grant(grant));

        policy.timeout_ms = self.timeout.or(policy.timeout_ms);
        policy.max_payload_bytes = self.max_payload.or(policy.max_payload_bytes);

        let sandbox = &mut policy.sandbox;
        sandbox.read_paths.extend(self.read.iter().chain(&self.rw).cloned());
        sandbox.write_paths.extend(self.write.iter().chain(&self.rw).cloned());
        sandbox.deny_paths.extend_from_slice(&self.deny);
        sandbox.protect_paths.extend_from_slice(&self.protect);
        sandbox.code_paths.extend_from_slice(&self.code);
        sandbox.packages.extend_from_slice(&self.package);
        sandbox.presets.extend_from_slice(&self.preset);
        sandbox.allowed_commands.extend_from_slice(&self.allow_command);
        sandbox.local_sockets.extend_from_slice(&self.socket);
        sandbox.interpreter = self.interpreter.clone().or(sandbox.interpreter.take());
        sandbox.state_dir = self.state.clone().or(sandbox.state_dir.take());
        for assignment in &self.env {
            // The text is not repeated: it may be a value whose name was forgotten.
            let (name, value) = assignment.split_once('=').ok_or_else(|| {
                let hint = r#"Write --env NAME=VALUE. To pass one of your own, write --env NAME="$NAME"."#;
                RefusalCode::EnvironmentInvalid.because("an --env argument has no `=`", hint)
            })?;
            sandbox.env.insert(name.into(), value.into());
        }

        let limits = &mut sandbox.limits;
        limits.max_output_bytes = self.max_output.or(limits.max_output_bytes);
        limits.max_memory_bytes = self.max_memory.or(limits.max_memory_bytes);
        limits.max_tasks = self.max_tasks.or(limits.max_tasks);
        limits.max_cpu_ms = self.max_cpu.or(limits.max_cpu_ms);
        limits.max_file_bytes = self.max_file.or(limits.max_file_bytes);
        limits.max_temp_bytes = self.max_temp.or(limits.max_temp_bytes);
        Ok(())
    }
}
