//! `touba policy show` and `touba policy check`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;
use touba_base::Refusal;
use touba_base::text::printable;
use touba_engine::{Engine, Error};
use touba_policies::{Grant, Origin, Resolved, Target};
use touba_protocol::Rights;

use crate::args::{Call, Format, PolicyCommand};
use crate::units::{show_size, show_time};
use crate::{block_on, print, run, status};

/// A longer list is shortened in the text form.
const MAX_LINES: usize = 12;

pub fn run(command: PolicyCommand) -> u8 {
    let (PolicyCommand::Show(args) | PolicyCommand::Check(args)) = &command;
    let as_json = args.output == Some(Format::Json);
    let result = resolve(args, matches!(command, PolicyCommand::Show(_))).and_then(|(engine, resolved)| {
        match (&command, as_json) {
            (PolicyCommand::Show(_), true) => Ok(print::json(&Summary::of(&resolved), status::DONE)),
            (PolicyCommand::Show(_), false) => {
                Ok(print::result(Summary::of(&resolved).text().trim_end(), status::DONE))
            }
            (PolicyCommand::Check(_), _) => {
                block_on(engine.rehearse(&resolved))??;
                Ok(match as_json {
                    true => print::json(&json!({"ok": true, "landlock_abi": resolved.landlock_abi}), status::DONE),
                    false => print::result("ok: this host can enforce the policy", status::DONE),
                })
            }
        }
    });
    result.unwrap_or_else(|refusal| match as_json {
        true => print::json(&touba_engine::CallOutcome::from(Error::Refused(refusal)), status::REFUSED),
        false => {
            print::refusal(&refusal);
            status::REFUSED
        }
    })
}

fn resolve(args: &Call, is_dry: bool) -> Result<(Engine, Arc<Resolved>), Refusal> {
    let mut request = args.policy.request(args.target().unwrap_or(Target::Nothing))?;
    request.protected.extend(args.handler_diagnostics.clone());
    request.is_dry = is_dry;
    run::resolve(&request, false)
}

#[derive(Serialize)]
struct Summary<'a> {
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
    secrets: &'a [String],
    secret_hosts: &'a BTreeMap<String, Vec<String>>,
    child_processes: bool,
    /// Names only: a value may be one that should not be on a screen.
    env: Vec<&'a str>,
    limits: BTreeMap<&'static str, u64>,
    landlock_abi: u32,
    notes: &'a [String],
}

impl<'a> Summary<'a> {
    fn of(resolved: &'a Resolved) -> Self {
        let name = |path: &Path| path.to_string_lossy().into_owned();
        let paths = |wanted: &dyn Fn(Origin, Rights) -> bool| {
            resolved.shown().filter(|shown| wanted(shown.origin, shown.rights)).map(|shown| name(shown.path)).collect()
        };
        let data = |right| paths(&|origin, rights| origin == Origin::Data && rights.contains(right));
        let bounds = &resolved.bounds;
        let network_hosts = resolved.policy.sandbox.network_hosts.as_deref().unwrap_or_default();
        Self {
            ok: true,
            command: resolved.arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            cwd: name(&resolved.directory),
            grants: &resolved.policy.grants,
            read_paths: data(Rights::READ),
            write_paths: data(Rights::WRITE),
            protected_paths: resolved.protected().map(name).collect(),
            hidden_paths: resolved.hidden().map(name).collect(),
            code_paths: resolved.inventory().map(name).collect(),
            package_paths: paths(&|origin, _| origin == Origin::Package),
            programs: paths(&|_, rights| rights.contains(Rights::EXECUTE)),
            runtime_paths: paths(&|origin, rights| origin == Origin::Runtime && !rights.contains(Rights::EXECUTE)),
            local_sockets: data(Rights::CONNECT),
            network: match () {
                () if resolved.shares_network() => "host",
                () if network_hosts.is_empty() => "none",
                () => "proxy",
            },
            network_hosts,
            secrets: &resolved.policy.secrets,
            secret_hosts: &resolved.policy.sandbox.secret_hosts,
            child_processes: resolved.policy.has(Grant::Process),
            env: resolved.environment.keys().map(String::as_str).collect(),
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
            landlock_abi: resolved.landlock_abi,
            notes: &resolved.notes,
        }
    }

    fn text(&self) -> String {
        let mut text = String::new();
        let mut row = |label: &str, lines: &[String], most: usize| {
            let more =
                (lines.len() > most).then(|| format!("… and {} more (--output json lists all)", lines.len() - most));
            for (index, line) in lines.iter().take(most).chain(&more).enumerate() {
                let _ = writeln!(text, "{:<12}{}", if index == 0 { label } else { "" }, printable(line));
            }
        };
        let or_nothing = |paths: &[String]| if paths.is_empty() { vec!["nothing".into()] } else { paths.to_vec() };
        let limit = |(key, value): (&&str, &u64)| match key.trim_start_matches("max_").split_once('_') {
            Some((name, "ms")) => format!("{name} {}", show_time(*value)),
            Some((name, _)) => format!("{name} {}", show_size(*value)),
            None => format!("{} {value}", key.trim_start_matches("max_")),
        };
        // What gives access to data is never shortened.
        row("command", Some(self.command.join(" ")).filter(|line| !line.is_empty()).as_slice(), 1);
        row("directory", std::slice::from_ref(&self.cwd), 1);
        row("read", &or_nothing(&self.read_paths), usize::MAX);
        row("write", &or_nothing(&self.write_paths), usize::MAX);
        row("protected", &self.protected_paths, MAX_LINES);
        row("hidden", &self.hidden_paths, MAX_LINES);
        row("sockets", &self.local_sockets, usize::MAX);
        let otherwise = [if self.network == "host" { "the host's whole network" } else { "none" }.into()];
        row("network", if self.network == "proxy" { self.network_hosts } else { &otherwise }, usize::MAX);
        let secret = |name: &String| match self.secret_hosts.get(name) {
            Some(hosts) => format!("{name}: a placeholder, filled in for {}", hosts.join(", ")),
            None => format!("{name}: its value"),
        };
        row("secrets", &self.secrets.iter().map(secret).collect::<Vec<_>>(), usize::MAX);
        row("children", &[if self.child_processes { "allowed" } else { "denied" }.into()], 1);
        row("code", &self.code_paths, MAX_LINES);
        row("packages", &self.package_paths, 3);
        row("programs", &self.programs, MAX_LINES);
        row("runtime", &self.runtime_paths, MAX_LINES);
        row("variables", &[self.env.join(" ")], 1);
        row("limits", &[self.limits.iter().map(limit).collect::<Vec<_>>().join(", ")], 1);
        row("note", self.notes, usize::MAX);
        text
    }
}
