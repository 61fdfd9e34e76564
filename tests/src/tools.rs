//! The agent tools, from the command line and over MCP. The project's directory is the workspace.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::{Project, Run, Server};

impl Project {
    /// The flags that give `../harness.json` as `--config`, if `configure` has written it.
    fn config_flags(&self) -> Vec<&'static str> {
        if self.exists("../harness.json") { vec!["--config", "../harness.json"] } else { Vec::new() }
    }

    pub fn configure(&self, harness: Value) {
        self.write("../harness.json", json!({"harness": harness}).to_string());
    }

    pub fn tool_command(&self, name: &str, input: Value) -> Command {
        self.command("touba", &[vec!["tool", name, "--input", &input.to_string()], self.config_flags()].concat())
    }

    pub fn tool(&self, name: &str, input: Value) -> Run {
        Run::of(&mut self.tool_command(name, input))
    }

    /// The outcome of a command that must have been started.
    #[track_caller]
    pub fn execute(&self, words: &[&str]) -> Value {
        self.tool("execute_process", json!({"command": words[0], "args": words[1..]})).value()
    }

    /// Runs `touba history` or `touba proposals`.
    pub fn review(&self, words: &[&str]) -> Run {
        self.touba(&[words, &["--output", "json"], &self.config_flags()].concat())
    }

    /// The workspace's records.
    pub fn records(&self) -> PathBuf {
        self.listing("../home/.local/state/touba/workspaces").swap_remove(0)
    }

    /// A server that has been through the handshake.
    pub fn mcp(&self, flags: &[&str]) -> Server {
        let mut server = self.server(&[&["mcp"], flags, &self.config_flags()].concat());
        let client = json!({"name": "test", "version": "1"});
        server.result("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}));
        server.write(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
        server
    }

    /// Gives the variables under which the account finds Rust. Another than the caller gets links to the toolchain.
    pub fn rust_variables(&self) -> [(&'static str, String); 2] {
        let sysroot = Run::of(Command::new("rustc").args(["--print", "sysroot"]).stdout(Stdio::piped())).stdout;
        let mut path = std::env::var("PATH").unwrap();
        if self.host.uid != nix::unistd::geteuid().as_raw() && !sysroot.starts_with("/usr") {
            let copy = "mkdir $1; cp -al bin lib $1 2>/dev/null || cp -r bin lib $1";
            let words = ["-ec", copy, "-", &self.text("../home/rust")];
            assert!(Command::new("sh").args(words).current_dir(sysroot.trim()).status().unwrap().success());
            path = self.text("../home/rust/bin");
        }
        let rustup = std::env::var("RUSTUP_HOME").unwrap_or_else(|_| std::env::var("HOME").unwrap() + "/.rustup");
        [("PATH", format!("{}:{path}:/usr/bin:/bin", self.text("../bin"))), ("RUSTUP_HOME", rustup)]
    }

    /// Makes the project a repository with one commit, and gives the account a name.
    pub fn init_git(&self) {
        self.write("../home/.gitconfig", "[user]\n\tname = Test\n\temail = test@example.invalid\n");
        self.sh("git init -q && git add -A && git commit -q --allow-empty -m First").succeeded();
    }
}

impl Server {
    pub fn send_tool(&mut self, name: &str, input: Value) -> u64 {
        self.send("tools/call", json!({"name": name, "arguments": input}))
    }

    /// Waits for a tool's answer, and gives its value or else its error.
    #[track_caller]
    pub fn tool_answer(&mut self, id: u64) -> Result<Value, Value> {
        let response = self.response(id);
        let text = response["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{response}"));
        let mut parsed: Value = serde_json::from_str(text).unwrap();
        if response["result"]["isError"] == true {
            return Err(parsed["error"].take());
        }
        assert!(!parsed.is_object() || parsed == response["result"]["structuredContent"], "{response}");
        Ok(parsed)
    }

    #[track_caller]
    pub fn tool(&mut self, name: &str, input: Value) -> Result<Value, Value> {
        let id = self.send_tool(name, input);
        self.tool_answer(id)
    }
}

impl Run {
    /// A tool must have been refused by the workspace's rules, with this code, saying each of `words`.
    #[track_caller]
    pub fn ruled_out(self, code: &str, words: &[&str]) {
        assert_eq!(self.status, 125, "{self:#?}");
        Self { status: 1, ..self }.problem(code, words);
    }
}
