//! Makes a call that is written as a command line in whichever mode the host asks for.

use serde_json::{Value, json};

use crate::{Mode, Project, Run};

impl Project {
    /// Takes the arguments of `touba call`. Through `serve`, the handler must load and then find its sandbox waiting.
    #[track_caller]
    pub fn call(&self, arguments: &[&str]) -> Run {
        // `serve` has no way to say these two.
        if self.host.mode == Mode::Cold || arguments.contains(&"--policy") || arguments.contains(&"--cwd") {
            return self.touba(&[&["call"], arguments].concat());
        }
        let (mut open, input, flags) = self.translate(arguments);
        let is_python = open["handler"].as_str().is_some_and(|name| name.contains(".py"));
        match self.host.mode {
            Mode::Fork if is_python => open["reuse"] = "fork".into(),
            Mode::Lasting if is_python => return self.call_in_a_cell(open, &input),
            Mode::Lasting => return self.touba(&[&["call"], arguments].concat()),
            _ => {}
        }
        let mut server = self.serve(&flags);
        let id = server.result("open", open)["id"].take();
        let outcome = server.call(&id, input);
        let is_too_large = outcome["error"]["code"] == "ToolHandlerPayloadTooLarge";
        // A function whose changes are recorded is not kept warm.
        let is_recorded = arguments.contains(&"--dev");
        assert!(server.was_warm() || is_too_large || is_recorded, "{outcome}\n{}", server.stderr());
        let stderr = server.finish().succeeded().stderr;
        Run { status: (outcome["ok"] != true).into(), stdout: format!("{outcome}\n"), stderr }
    }

    /// Turns the arguments of `touba call` into the params of `open`, the input, and the flags of `serve`.
    fn translate<'a>(&self, arguments: &[&'a str]) -> (Value, Value, Vec<&'a str>) {
        let (mut policy, mut words) = (json!({"grants": [], "sandbox": {}}), arguments.iter().copied());
        let (mut handler, mut input, mut flags) = (Value::Null, json!({}), Vec::new());
        while let Some(word) = words.next() {
            let mut value = || words.next().unwrap();
            match word {
                "--" => handler = json!({"command": value(), "args": words.by_ref().collect::<Vec<_>>()}),
                "--input" => input = self.json_argument(value()),
                "--show-stderr" => flags.push(word),
                "--handler-diagnostics" => flags.extend([word, value()]),
                "--timeout" => policy["timeout_ms"] = amount(value()),
                "--max-payload" => policy["max_payload_bytes"] = amount(value()),
                "--max-cpu" => policy["sandbox"]["limits"]["max_cpu_ms"] = amount(value()),
                "--max-tasks" => policy["sandbox"]["limits"]["max_tasks"] = amount(value()),
                "--max-memory" | "--max-file" | "--max-temp" => {
                    policy["sandbox"]["limits"][format!("max_{}_bytes", &word[6..])] = amount(value())
                }
                "--interpreter" => policy["sandbox"]["interpreter"] = value().into(),
                "--env" => {
                    let (name, text) = value().split_once('=').unwrap();
                    policy["sandbox"]["env"][name] = text.into();
                }
                "--dev" | "--state" => {
                    let (key, set_to) =
                        if word == "--dev" { ("dev", json!(true)) } else { ("state_dir", json!(value())) };
                    policy["sandbox"][key] = set_to;
                    for grant in
                        ["filesystem_read", "filesystem_write"].into_iter().chain((key == "dev").then_some("process"))
                    {
                        push(&mut policy["grants"], grant);
                    }
                }
                _ if word.starts_with("--") => add_list(&mut policy, word, value),
                _ => handler = word.into(),
            }
        }
        (json!({"handler": handler, "policy": policy, "pool": 1}), input, flags)
    }

    fn json_argument(&self, word: &str) -> Value {
        match word.strip_prefix('@') {
            Some(file) => self.json(file),
            None => serde_json::from_str(word).unwrap(),
        }
    }
}

/// Adds to a policy what a repeatable flag says. `value` takes the next word, if the flag has one.
fn add_list<'a>(policy: &mut Value, flag: &str, value: impl FnOnce() -> &'a str) {
    let (keys, grants): (&[&str], &[&str]) = match flag {
        "--read" => (&["read_paths"], &["filesystem_read"]),
        "--write" => (&["write_paths"], &["filesystem_write"]),
        "--rw" => (&["read_paths", "write_paths"], &["filesystem_read", "filesystem_write"]),
        "--deny" => (&["deny_paths"], &[]),
        "--protect" => (&["protect_paths"], &[]),
        "--code" => (&["code_paths"], &[]),
        "--package" => (&["packages"], &[]),
        "--socket" => (&["local_sockets"], &["network_local"]),
        "--preset" => (&["presets"], &["process"]),
        "--allow-command" => (&["allowed_commands"], &["process"]),
        "--allow-process" => (&[], &["process"]),
        "--allow-network" => (&[], &["network"]),
        _ => panic!("teach the harness to say {flag} as a policy"),
    };
    if !keys.is_empty() {
        let value = value();
        for key in keys {
            push(&mut policy["sandbox"][key], value);
        }
    }
    for grant in grants {
        push(&mut policy["grants"], grant);
    }
}

fn push(list: &mut Value, item: &str) {
    match list {
        Value::Array(items) => items.push(item.into()),
        missing => *missing = json!([item]),
    }
}

/// Milliseconds, bytes or a count.
fn amount(text: &str) -> Value {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units = [("", 1), ("ms", 1), ("s", 1000), ("m", 60_000), ("d", 86_400_000), ("MiB", 1 << 20)];
    let (_, size) = units.into_iter().find(|(name, _)| *name == unit).unwrap();
    ((number.parse::<f64>().unwrap() * f64::from(size)) as u64).into()
}
