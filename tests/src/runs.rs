//! A project for tests of runs. Every binding is one file that logs its calls and evaluates the `code` it is given.

use std::process::Command;

use serde_json::{Value, json};

use crate::hosts::main_hosts;
use crate::{Host, Project, Run, side_by_side};

pub const CHECKPOINT: &str = ".touba/pending-approval.json";

const TOOL: &str = "import json, os, time\nopen('out/loaded', 'w').close()\ndef handle(call):\n    \
    with open('out/log', 'a') as log: log.write(json.dumps([os.environ['TOUBA_CALL_ID'], call]) + '\\n')\n    \
    return eval(call['code']) if isinstance(call, dict) and 'code' in call else call\n";

const SOURCE: &str = "module t\n\nlimits run\n    max_run_ms as 600000\n    max_steps as 100\n    \
    max_tool_calls as 50\n    max_agent_invocations as 50\n    max_provider_calls as 50\n\ntool Do\ntool Risky\n";

/// Runs a test in a project for runs, as the caller and as an ordinary user with the ABI of Ubuntu 24.04.
pub fn on_run_hosts(test: impl Fn(&Project) + Sync) {
    side_by_side(main_hosts(), |host| test(&set_up(host)));
}

/// A project for runs, for a test that needs only one host.
pub fn run_project() -> Project {
    set_up(Host::ubuntu_user())
}

/// `/tmp` is often in memory, which the hardened profile refuses.
fn set_up(host: Host) -> Project {
    let p = Project::beneath(host, "/var/tmp");
    p.touba(&["init"]).succeeded();
    p.write("tool.py", TOOL);
    p.write("src/main.tb", SOURCE);
    let binding = json!({
        "handler": {"kind": "function", "path": "tool.py"},
        "grants": ["filesystem_read", "filesystem_write"],
        "timeout_ms": 600_000,
        "sandbox": {"required": true, "read_paths": ["out"], "write_paths": ["out"]},
    });
    p.edit("touba.manifest.json", |manifest| {
        let names = ["tool:t/Do", "tool:t/Risky", "agent:t/Helper", "provider:model"];
        manifest["bindings"] = names.into_iter().map(|name| (name, binding.clone())).collect();
        manifest["bindings"]["tool:t/Risky"]["requires_approval"] = true.into();
    });
    p.write_entry("return do(1)");
    p
}

impl Project {
    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Value)) {
        let mut value = self.json(name);
        change(&mut value);
        self.write(name, format!("{value:#}\n"));
    }

    #[track_caller]
    pub fn replace(&self, name: &str, old: &str, new: &str) {
        assert!(self.read(name).contains(old));
        self.write(name, self.read(name).replace(old, new));
    }

    /// Changes `tool:t/Do`.
    pub fn edit_tool(&self, change: impl FnOnce(&mut Value)) {
        self.edit("touba.manifest.json", |manifest| change(&mut manifest["bindings"]["tool:t/Do"]));
    }

    /// The body of a Python entry. It has `do`, `risky`, `helper` and `model`, and `code` for a call's error code.
    pub fn write_entry(&self, body: &str) {
        let head = "import os, time\nfrom concurrent.futures import ThreadPoolExecutor\n\
             def code(call, input):\n    try: call(input)\n    except Exception as error: return error.code\n\
             def handle(run):\n    do, risky, helper, model = (lambda input, ref=ref: run.call(ref, input) for ref in \
             ['tool:t/Do', 'tool:t/Risky', 'agent:t/Helper', 'provider:model'])\n";
        self.write("agent.py", format!("{head}    {}\n", body.replace('\n', "\n    ")));
    }

    #[track_caller]
    pub fn prepare(&self) -> &Self {
        self.touba(&["prepare", "--mode", "write"]).succeeded();
        self
    }

    pub fn run_command(&self, profile: &str, flags: &[&str]) -> Command {
        let plan = format!(".touba/build/{profile}/touba.run-plan.json");
        let usual = ["run", "--run-plan", &plan, "--human-checkpoint-out", CHECKPOINT, "--output", "json"];
        self.command("touba", &[&usual, flags].concat())
    }

    pub fn run(&self, profile: &str, flags: &[&str]) -> Run {
        Run::of(&mut self.run_command(profile, flags))
    }

    /// The id and input of each call that had its effect.
    pub fn effects(&self) -> Vec<(String, Value)> {
        let log = if self.exists("out/log") { self.read("out/log") } else { String::new() };
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The id of the latest run.
    pub fn run_id(&self) -> Option<String> {
        let entries = std::fs::read_dir(self.path(".touba/runs")).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).filter(|id| !id.starts_with('.')).max()
    }

    pub fn journal_path(&self) -> String {
        format!(".touba/runs/{}/journal.jsonl", self.run_id().unwrap())
    }

    /// Runs `touba journal` on the latest run.
    pub fn journal(&self, command: &str, flags: &[&str]) -> Run {
        self.touba(&[&["journal", command, &self.run_id().unwrap(), "--output", "json"], flags].concat())
    }
}

impl Run {
    /// The report of a run that must have ended so.
    #[track_caller]
    pub fn ended(&self, status: &str, reason: &str) -> Value {
        let exit = match (status, reason) {
            ("completed" | "admitted", _) => 0,
            ("pending_approval", _) => 75,
            ("refused", _) => 125,
            (_, "RunTimeBudgetExceeded") => 124,
            _ => 1,
        };
        let report = self.json();
        assert!(
            report["status"] == status && report["reason"].as_str().unwrap_or("") == reason && self.status == exit,
            "{self:#?}"
        );
        report
    }

    #[track_caller]
    pub fn completed(&self) -> Value {
        self.ended("completed", "")["value"].take()
    }

    /// A command must have failed with this code, saying each of `words`.
    #[track_caller]
    pub fn problem(&self, code: &str, words: &[&str]) {
        let error = self.json()["error"].take();
        let text = format!("{} {}", error["message"].as_str().unwrap_or(""), error["hint"].as_str().unwrap_or(""));
        assert!(
            error["code"] == code && self.status == 1 && words.iter().all(|word| text.contains(word)),
            "{words:?} {self:#?}"
        );
    }
}
