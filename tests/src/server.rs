//! A client of a JSON-RPC server on stdio.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::{Project, Run, Running, eventually};

pub struct Server {
    pub process: Running,
    lines: Lines<BufReader<ChildStdout>>,
    /// The id of the latest request.
    count: u64,
    /// Responses that came while another was awaited.
    early: HashMap<u64, Value>,
    /// The file that takes its stderr, with the trace.
    log: std::path::PathBuf,
}

impl Project {
    pub fn serve(&self, flags: &[&str]) -> Server {
        self.server(&[&["serve"], flags].concat())
    }

    pub fn server(&self, arguments: &[&str]) -> Server {
        self.server_of(self.command("touba", arguments))
    }

    pub fn server_of(&self, mut command: std::process::Command) -> Server {
        let (file, log) = tempfile::NamedTempFile::new().unwrap().keep().unwrap();
        let mut process = Running::start(command.stdin(Stdio::piped()).stderr(file).env("TOUBA_LOG", "trace"));
        Server {
            lines: BufReader::new(process.0.stdout.take().unwrap()).lines(),
            process,
            count: 0,
            early: HashMap::new(),
            log,
        }
    }
}

impl Server {
    pub fn write(&mut self, line: impl AsRef<[u8]>) {
        self.process.0.stdin.as_mut().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    }

    pub fn read(&mut self) -> Value {
        serde_json::from_str(&self.read_line()).unwrap()
    }

    pub fn read_line(&mut self) -> String {
        self.lines.next().expect("the server has ended").unwrap()
    }

    /// Sends a request without waiting, and gives its id.
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.count += 1;
        self.write(json!({"jsonrpc": "2.0", "id": self.count, "method": method, "params": params}).to_string());
        self.count
    }

    /// Waits for the response to a request, and gives all of it.
    pub fn response(&mut self, id: u64) -> Value {
        while !self.early.contains_key(&id) {
            let response = self.read();
            self.early.insert(response["id"].as_u64().unwrap(), response);
        }
        self.early.remove(&id).unwrap()
    }

    #[track_caller]
    pub fn result(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        let mut response = self.response(id);
        response.get_mut("result").map(Value::take).unwrap_or_else(|| panic!("{response}"))
    }

    #[track_caller]
    pub fn open(&mut self, handler: impl Into<Value>, policy: Value, pool: usize) -> Value {
        self.result("open", json!({"handler": handler.into(), "policy": policy, "pool": pool}))["id"].take()
    }

    #[track_caller]
    pub fn open_forking(&mut self, handler: &str, policy: Value) -> Value {
        self.result("open", json!({"handler": handler, "policy": policy, "reuse": "fork"}))["id"].take()
    }

    /// Calls an open handler, and gives the outcome.
    pub fn call(&mut self, id: &Value, input: impl Into<Value>) -> Value {
        self.result("call", json!({"id": id, "input": input.into()}))
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// Whether the latest call found a sandbox waiting.
    pub fn was_warm(&self) -> bool {
        self.stderr().lines().rfind(|line| line.contains("warm=")).is_some_and(|line| line.ends_with("warm=true"))
    }

    /// How many sandboxes had been started when the latest call began, or so far if there has been no call.
    /// Those that refill a pool after a call start in the background, so counting them would be a race.
    pub fn sandboxes_started(&self) -> usize {
        let log = self.stderr();
        let latest_call = log.rfind("warm=").unwrap_or(log.len());
        log[..latest_call].matches("starting bubblewrap").count()
    }

    /// Waits until no sandbox is loading, and so many processes are stopped in pools, ready for a call.
    #[track_caller]
    pub fn until_waiting(&mut self, p: &Project, count: usize) {
        // A handler that has loaded is stopped. The server kills its bubblewrap on hearing of that.
        let are_ready = || {
            let processes = p.processes();
            let stopped = processes.iter().filter(|(id, _)| is_stopped(*id)).count();
            // Without bubblewrap, the only sign that the launcher has passed it on is that it sleeps again.
            let is_busy = |(id, name): &(i32, String)| name == "bwrap" || name == "touba-sandbox" && states(*id) != "S";
            stopped == count && !processes.iter().any(is_busy)
        };
        assert!(eventually(20, are_ready), "{:?}", p.processes());
        // The server has one thread. Once it has answered this, it has also seen bubblewrap go, and filled the pool.
        let request = self.send("no such method", json!({}));
        self.response(request);
    }

    /// Ends the input, and waits for the server to exit.
    pub fn finish(&mut self) -> Run {
        drop(self.process.0.stdin.take());
        let stdout = self.lines.by_ref().map(|line| line.unwrap() + "\n").collect();
        Run { stdout, status: self.process.0.wait().unwrap().code().unwrap_or(-1), stderr: self.stderr() }
    }
}

fn is_stopped(id: i32) -> bool {
    let states = states(id);
    !states.is_empty() && states.chars().all(|state| state == 'T')
}

/// Gives a letter for each of a process's threads.
fn states(id: i32) -> String {
    let threads = std::fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
    let stats = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("stat")).ok());
    stats.filter_map(|stat| stat.rsplit(") ").next()?.chars().next()).collect()
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.0.kill().and_then(|()| self.process.0.wait());
        let _ = std::fs::remove_file(&self.log);
    }
}
