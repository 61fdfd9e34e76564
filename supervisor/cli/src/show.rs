//! `touba policy show` and `touba policy check`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use serde::Serialize;
use serde_json::json;
use touba_base::Problem;
use touba_base::text::printable;
use touba_engine::{Engine, OutcomeError, SandboxSpec};
use touba_policies::{Grant, PublishedPort, Rights};
use touba_resolve::{CodingAgent, Origin, Request, Target};

use crate::args::InspectArgs;
use crate::print::{self, Format};
use crate::process::block_on;
use crate::status;
use touba_base::units::{show_size, show_time};

/// A longer list is shortened in the text form.
const MAX_LINES: usize = 12;

/// Prints the rights that a call would get.
pub fn show(args: &InspectArgs) -> u8 {
    let spec = request_of(args).and_then(|request| Engine::new()?.resolve(&Request { is_dry: true, ..request }));
    // The summary lists the warnings among its notes.
    match (spec, args.call.output) {
        (Ok(spec), Some(Format::Json)) => print::json(&RightsSummary::of(&spec), status::DONE),
        (Ok(spec), _) => print::result(RightsSummary::of(&spec).text().trim_end(), status::DONE),
        (Err(refusal), format) => print_refusal(refusal, format),
    }
}

/// Says whether this host can enforce those rights.
pub fn check(args: &InspectArgs) -> u8 {
    match (rehearse(args), args.call.output) {
        (Ok(abi), Some(Format::Json)) => print::json(&json!({"ok": true, "landlock_abi": abi}), status::DONE),
        (Ok(_), _) => print::result("ok: this host can enforce the policy", status::DONE),
        (Err(refusal), format) => print_refusal(refusal, format),
    }
}

/// Sets a sandbox up without running the handler. Returns the Landlock ABI that it used.
fn rehearse(args: &InspectArgs) -> Result<u32, Problem> {
    let request = request_of(args)?;
    let engine = Engine::new()?;
    let spec = engine.resolve(&request)?;
    print::notes(&spec.view.warnings);
    block_on(engine.rehearse(&spec))??;
    Ok(spec.landlock_abi())
}

fn request_of(args: &InspectArgs) -> Result<Request, Problem> {
    let mut request = args.call.policy.request(args.call.target().unwrap_or(Target::Nothing))?;
    request.protected.extend(args.call.handler_diagnostics.clone());
    match &args.agent {
        Some(name) => Ok(CodingAgent::new(name, &[], request)?.request),
        None => Ok(request),
    }
}

fn print_refusal(refusal: Problem, format: Option<Format>) -> u8 {
    if format == Some(Format::Json) {
        return print::json(&touba_engine::CallOutcome::from(OutcomeError::Refused(refusal)), status::REFUSED);
    }
    print::problem(&refusal, status::REFUSED)
}

/// What `touba policy show` prints.
#[derive(Serialize)]
struct RightsSummary<'a> {
    ok: bool,
    command: Vec<String>,
    cwd: String,
    grants: &'a [Grant],
    read_paths: Vec<String>,
    write_paths: Vec<String>,
    protected_paths: Vec<String>,
    hidden_paths: Vec<String>,
    code_paths: Vec<String>,
    package_paths: Vec<String>,
    programs: Vec<String>,
    runtime_paths: Vec<String>,
    local_sockets: Vec<String>,
    network: &'static str,
    network_hosts: &'a [String],
    published_ports: &'a [PublishedPort],
    secrets: &'a [String],
    secret_hosts: &'a BTreeMap<String, Vec<String>>,
    child_processes: bool,
    terminals: bool,
    /// Whether what changes in the write grants is recorded.
    undoable: bool,
    /// The names of the variables. A value may be one that should not be on a screen.
    env: Vec<String>,
    limits: BTreeMap<&'static str, u64>,
    mechanism: &'static str,
    /// The guarded files that the handler can change, with `--unguarded`.
    unguarded_paths: Vec<String>,
    landlock_abi: u32,
    notes: &'a [String],
}

impl<'a> RightsSummary<'a> {
    fn of(spec: &'a SandboxSpec) -> Self {
        let name = |path: &Path| path.to_string_lossy().into_owned();
        let paths = |wanted: &dyn Fn(Origin, Rights) -> bool| {
            spec.view.shown().filter(|shown| wanted(shown.origin, shown.rights)).map(|shown| name(shown.path)).collect()
        };
        let data = |right| paths(&|origin, rights| origin == Origin::Data && rights.contains(right));
        let bounds = &spec.view.bounds;
        let network_hosts = spec.view.policy.sandbox.network_hosts.as_deref().unwrap_or_default();
        let network = if spec.view.policy.has_whole_network() {
            "host"
        } else if network_hosts.is_empty() {
            "none"
        } else {
            "proxy"
        };
        Self {
            ok: true,
            command: spec.view.arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            cwd: name(&spec.view.directory),
            grants: &spec.view.policy.grants,
            read_paths: data(Rights::READ),
            write_paths: data(Rights::WRITE),
            protected_paths: spec.view.protected().map(name).collect(),
            hidden_paths: spec.view.hidden().map(name).collect(),
            code_paths: spec.view.inventory().map(name).collect(),
            package_paths: paths(&|origin, _| origin == Origin::Package),
            programs: paths(&|_, rights| rights.contains(Rights::EXECUTE)),
            runtime_paths: paths(&|origin, rights| origin == Origin::Runtime && !rights.contains(Rights::EXECUTE)),
            local_sockets: data(Rights::CONNECT),
            network,
            network_hosts,
            published_ports: &spec.view.policy.sandbox.published_ports,
            secrets: &spec.view.policy.secrets,
            secret_hosts: &spec.view.policy.sandbox.secret_hosts,
            child_processes: spec.view.policy.has(Grant::Process),
            terminals: spec.view.has_terminals,
            undoable: spec.is_recorded(),
            env: spec.variable_names(),
            limits: [
                ("timeout_ms", bounds.timeout.as_millis() as u64),
                ("max_payload_bytes", bounds.payload_bytes),
                ("max_output_bytes", bounds.output_bytes),
                ("max_temp_bytes", bounds.temp_bytes),
                ("max_memory_bytes", bounds.memory_bytes),
                ("max_tasks", bounds.tasks),
                ("max_file_bytes", bounds.file_bytes),
            ]
            .into_iter()
            .chain(bounds.cpu_ms.map(|limit| ("max_cpu_ms", limit)))
            .collect(),
            mechanism: spec.mechanism().name(),
            unguarded_paths: spec.unguarded.iter().map(|path| name(path)).collect(),
            landlock_abi: spec.landlock_abi(),
            notes: &spec.view.notes,
        }
    }

    /// The summary as a table. What gives access to data is never shortened.
    fn text(&self) -> String {
        let mut table = Table::default();
        let command = self.command.join(" ");
        if !command.is_empty() {
            table.line("command", &command);
        }
        table.line("directory", &self.cwd);
        for (label, paths) in [("read", &self.read_paths), ("write", &self.write_paths)] {
            if paths.is_empty() {
                table.line(label, "nothing");
            }
            table.list(label, paths);
        }
        if self.undoable {
            table.line("changes", "recorded, for `touba undo`");
        }
        table.short_list("protected", &self.protected_paths, MAX_LINES);
        table.short_list("unguarded", &self.unguarded_paths, MAX_LINES);
        table.short_list("hidden", &self.hidden_paths, MAX_LINES);
        table.list("sockets", &self.local_sockets);
        match self.network {
            "proxy" => table.list("network", self.network_hosts),
            "host" => table.line("network", "the host's whole network"),
            _ => table.line("network", "none"),
        }
        let published = |port: &PublishedPort| match port.host_port {
            0 => format!("port {}, at any free port of 127.0.0.1", port.port),
            host_port => format!("port {}, at 127.0.0.1:{host_port}", port.port),
        };
        table.list("published", &self.published_ports.iter().map(published).collect::<Vec<_>>());
        let secrets: Vec<_> = self.secrets.iter().map(|name| self.describe_secret(name)).collect();
        table.list("secrets", &secrets);
        table.line("children", if self.child_processes { "allowed" } else { "denied" });
        if self.terminals {
            table.line("terminals", "private ones");
        }
        table.short_list("code", &self.code_paths, MAX_LINES);
        table.short_list("packages", &self.package_paths, 3);
        table.short_list("programs", &self.programs, MAX_LINES);
        table.short_list("runtime", &self.runtime_paths, MAX_LINES);
        table.line("variables", &self.env.join(" "));
        let limits: Vec<_> = self.limits.iter().map(|(key, value)| describe_limit(key, *value)).collect();
        table.line("limits", &limits.join(", "));
        table.line("mechanism", self.mechanism);
        table.list("note", self.notes);
        table.text
    }

    fn describe_secret(&self, name: &str) -> String {
        match self.secret_hosts.get(name) {
            Some(hosts) => format!("{name}: a placeholder, filled in for {}", hosts.join(", ")),
            None => format!("{name}: its value"),
        }
    }
}

/// A limit in few words, such as `memory 2GiB` for `max_memory_bytes`.
fn describe_limit(key: &str, value: u64) -> String {
    let name = key.trim_start_matches("max_");
    if let Some(name) = name.strip_suffix("_ms") {
        format!("{name} {}", show_time(value))
    } else if let Some(name) = name.strip_suffix("_bytes") {
        format!("{name} {}", show_size(value))
    } else {
        format!("{name} {value}")
    }
}

/// Two columns of text: labels, and one or more lines for each.
#[derive(Default)]
struct Table {
    text: String,
}

impl Table {
    fn line(&mut self, label: &str, line: &str) {
        let _ = writeln!(self.text, "{label:<12}{}", printable(line));
    }

    fn list(&mut self, label: &str, lines: &[String]) {
        for (index, line) in lines.iter().enumerate() {
            self.line(if index == 0 { label } else { "" }, line);
        }
    }

    fn short_list(&mut self, label: &str, lines: &[String], max_lines: usize) {
        let (shown, rest) = lines.split_at(lines.len().min(max_lines));
        self.list(label, shown);
        if !rest.is_empty() {
            self.line("", &format!("… and {} more (--output json lists all)", rest.len()));
        }
    }
}
