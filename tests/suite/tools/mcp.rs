//! `touba mcp`, on the wire and under the official clients.

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use touba_tests::{Project, Run, Server, eventually, installed, project};

/// As the manual has it.
const SETTINGS: &str = r#"{ "harness": {
    "sandbox": { "mode": "restricted", "allowed_commands": ["go", "git", "cargo", "pnpm", "make"],
                 "max_timeout_seconds": 60, "max_output_bytes": 65536, "deny_network_for_tests": true },
    "gates": { "test": { "command": "cargo", "args": ["test"] } } } }"#;

fn a_client_fixes_a_crate(client: &str, script: &str, source: &str) {
    assert!(include_str!("../../../docs/agent-tools.md").contains(SETTINGS));
    for (era, version) in [("legacy", "2025-11-25"), ("auto", "2026-07-28")] {
        let p = project();
        p.write("prumo.json", SETTINGS);
        p.write(".gitignore", "/target\n");
        p.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[lib]\ndoctest = false\n");
        p.write("src/lib.rs", "pub mod sums;\n#[test]\nfn adds() {\n    assert_eq!(sums::add(2, 3), 5);\n}\n");
        p.write("src/sums.rs", "//! Sums.\n\npub fn add(a: u8, b: u8) -> u8 {\n    a - b\n}\n");
        p.init_git();
        p.write(script, source);
        p.link("../node_modules", installed("tools/node_modules"));
        let run = Run::of(p.command(client, &[script, era]).envs(p.rust_variables())).succeeded();
        assert_eq!(run.stdout.trim(), version);
        assert_eq!(
            p.sh("git status --short; git log --format=%s; git grep -h 'a + b' HEAD").stdout,
            "Fix add\nFirst\n    a + b\n"
        );
    }
}

#[test]
fn the_python_client_finds_reads_fixes_tests_and_commits() {
    a_client_fixes_a_crate(&installed("mcp-venv/bin/python"), "../task.py", include_str!("task.py"));
}

#[test]
fn the_typescript_client_finds_reads_fixes_tests_and_commits() {
    a_client_fixes_a_crate("node", "../task.mjs", include_str!("task.mjs"));
}

#[test]
fn the_tools_have_hints_and_schemas_that_their_results_match() {
    let p = project();
    p.configure(json!({"gates": {"list": {"command": "ls"}, "absent": {"command": "absent-program"}}}));
    let mut server = p.mcp(&[]);
    let tools = server.result("tools/list", json!({}))["tools"].take();
    let calls = [
        ("write_to_file", json!({"path": "a.py", "content": "def confidential(): pass"}), false),
        ("replace_file_content", json!({"path": "a.py", "old_text": "pass", "new_text": "1"}), false),
        ("view_file", json!({"path": "a.py", "start_line": 1}), true),
        ("ast_inspect", json!({"path": ".", "kind": "function"}), true),
        ("execute_process", json!({"command": "python3", "args": ["-c", "open('prumo.json', 'w'); 1/0"]}), false),
        ("gate_eval", json!({}), false),
    ];
    assert_eq!(tools.as_array().unwrap().len(), 6);
    for (name, input, only_reads) in calls {
        let tool = tools.as_array().unwrap().iter().find(|tool| tool["name"] == name).unwrap();
        assert_eq!(
            tool["annotations"],
            json!({"readOnlyHint": only_reads, "destructiveHint": !only_reads, "openWorldHint": false})
        );
        assert!(
            jsonschema::is_valid(&tool["inputSchema"], &input)
                && !jsonschema::is_valid(&tool["inputSchema"], &json!({"x": 1}))
        );
        let value = server.tool(name, input).unwrap();
        assert!(
            jsonschema::is_valid(&tool["outputSchema"], &value)
                && !jsonschema::is_valid(&tool["outputSchema"], &json!({})),
            "{value}"
        );
    }
    let id = server.send_tool("read_file", json!({}));
    let error = server.response(id)["error"].take();
    assert!(error["code"] == -32602 && error["message"].as_str().unwrap().contains("view_file"));
    let end = server.finish();
    assert!(end.status == 0 && end.stderr.contains("set aside") && !end.stderr.contains("confidential"), "{end:?}");
}

fn start_a_long_command(p: &Project, server: &mut Server, meta: Value) -> u64 {
    let code = "import time; open('began', 'w'); open('prumo.json', 'w'); time.sleep(300)";
    let input = json!({"command": "python3", "args": ["-c", code], "timeout_seconds": 300});
    let id = server.send("tools/call", json!({"name": "execute_process", "arguments": input, "_meta": meta}));
    assert!(eventually(30, || p.exists("prumo.json")));
    id
}

#[test]
fn a_long_command_reports_progress_holds_up_no_other_call_and_can_be_cancelled() {
    let p = project();
    let mut server = p.mcp(&[]);
    let id = start_a_long_command(&p, &mut server, json!({"progressToken": "mine"}));
    let [first, second] = [server.read(), server.read()].map(|mut notice| notice["params"].take());
    assert!(first["progressToken"] == "mine" && first["progress"].as_f64() < second["progress"].as_f64());
    assert_eq!(server.tool("view_file", json!({"path": "began"})).unwrap()["content"], "");
    assert_eq!(server.tool("execute_process", json!({"command": "ls", "args": ["began"]})).unwrap()["ok"], true);

    server
        .write(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}).to_string());
    assert!(eventually(10, || p.processes().len() == 1));
    assert_eq!(server.result("ping", json!({})), json!({}));
    assert!(!server.finish().stdout.contains("\"id\""));
    assert!(p.touba(&["journal", "show", "--workspace", "."]).stdout.contains("python3: ToolHandlerCancelled"));
}

#[test]
fn the_end_of_input_or_a_signal_ends_the_commands_and_clears_up() {
    for signal in [None, Some(Signal::SIGTERM)] {
        let p = project();
        let mut server = p.mcp(&[]);
        start_a_long_command(&p, &mut server, json!({}));
        if let Some(signal) = signal {
            server.process.signal(signal);
        }
        assert!(signal.is_none() || eventually(10, || p.processes().is_empty()));
        assert!(server.finish().status == 0 && p.processes().is_empty() && !p.exists("prumo.json"));
    }
}

#[test]
fn a_message_over_the_limit_or_a_broken_one_is_answered_and_the_server_goes_on() {
    let p = project();
    let mut server = p.mcp(&[]);
    let head = r#"{"jsonrpc":"2.0","id":99,"method":"tools/call","params":{"name":"write_to_file","arguments":"#;
    server.write(format!(r#"{head}{{"path":"big","content":"{}"}}}}}}"#, "x".repeat(16 << 20)));
    server.write(format!(r#"{{"method":"tools/call","params":"{}","jsonrpc":"2.0","id":98}}"#, "x".repeat(17 << 20)));
    server.write(format!(r#"{head}{{"path":"big","content":"\ud83d"}}}}}}"#));
    server.write(b"\xff not JSON");
    for (id, code, word) in [
        (json!(99), -32600, "16 MiB"),
        (json!(98), -32600, "16 MiB"),
        (json!(99), -32700, "surrogate"),
        (json!(null), -32700, "JSON"),
    ] {
        let answer = server.read();
        assert!(answer["id"] == id && answer["error"]["code"] == code && answer.to_string().contains(word), "{answer}");
    }
    assert!(server.tool("write_to_file", json!({"path": "small", "content": "x"})).is_ok() && !p.exists("big"));
}

#[test]
fn another_stdio_server_runs_under_exec() {
    let p = project();
    p.write("notes/today", "seen");
    p.write("private", "unseen");
    p.write(
        "server.py",
        "from mcp.server import MCPServer\nserver = MCPServer('notes')\n@server.tool()\n\
         def read(path: str) -> str:\n    return open(path).read()\nserver.run()\n",
    );
    let python = installed("mcp-venv/bin/python");
    let mut server =
        p.server(&["exec", "--timeout", "30d", "--package", "mcp", "--read", "notes", "--", &python, "server.py"]);
    let client = json!({"name": "test", "version": "1"});
    server.result("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}));
    server.write(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
    let mut read = |path| server.result("tools/call", json!({"name": "read", "arguments": {"path": path}}));
    assert!(read("notes/today")["content"][0]["text"] == "seen" && read("private")["isError"] == true);
}
