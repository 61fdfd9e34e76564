use serde_json::{Value, json};
use touba_tests::{Mode, Project, on_every_host};

const SECRET: &str = "Sesame4711";

const PYTHON: &str = r#"
import os, sys
def handle(call):
    secret = call["secret"]
    print(secret)
    print(secret, file=sys.stderr)
    if call["way"] == "message":
        raise ValueError(secret)
    if call["way"] == "name":
        raise type(secret, (KeyError,), {})()
    if call["way"] == "frame":
        exec(compile("\n" * 4710 + f"def {secret}(): 1 / 0\n{secret}()", f"/{secret}.py", "exec"))
    if call["way"] == "line":
        exec(compile("\n" * 4710 + "1 / 0", __file__, "exec"))
    if call["way"] == "channel":
        os.write(63, f"{secret} OSError\0{secret}\0001\0001\0{__file__}\0002\0004711\0".encode())
        os.write(62, secret.encode())
        os._exit(71)
"#;

const JAVASCRIPT: &str = r#"
export default ({ secret, way }) => {
  console.log(secret);
  console.error(secret);
  if (way === "message") throw new RangeError(`${secret}\n    at ${secret} (${import.meta.url}:1:1)`);
  if (way === "name") throw new ({ [secret]: class extends TypeError { name = secret; code = secret; } }[secret])();
  if (way === "frame") throw Object.assign(new Error(), { stack: `Error\n    at ${secret} (/${secret}.js:1:1)` });
  if (way === "line") throw Object.assign(new Error(), { stack: `Error\n    at ${import.meta.url}:4711:1` });
  throw secret;
};
"#;

/// Gives the error, having checked that nothing that Touba wrote holds the secret.
fn fail(p: &Project, handler: &[&str], way: &str, code: &str) -> Value {
    p.write("input.json", json!({"secret": SECRET, "way": way}).to_string());
    let flags = [&["--input", "@input.json", "--handler-diagnostics", "diagnostics"], handler].concat();
    let run = match p.host.mode {
        Mode::Cold => p.touba_with(("TOUBA_LOG", "trace"), &[&["call"], &flags[..]].concat()),
        _ => p.call(&flags),
    };
    let diagnostics = p.read("diagnostics");
    assert!(run.stderr.contains("starting bubblewrap"), "the log is on");
    for text in [&run.stdout, &run.stderr, &diagnostics] {
        assert!(!text.contains(SECRET), "{text}");
    }
    let error = run.failure(code);
    assert_eq!(serde_json::from_str::<Value>(diagnostics.lines().last().unwrap()).unwrap(), error);
    assert_eq!(p.mode("diagnostics"), 0o600);
    error
}

/// The class, line and column.
fn summary(error: &Value) -> Value {
    json!([error["class"], error["position"]["line"], error["position"]["column"].is_u64()])
}

#[test]
fn a_python_failure_says_only_its_class_and_position() {
    on_every_host(|p| {
        p.write("leak.py", PYTHON);
        let error = |way| fail(p, &["leak.py"], way, "ProcessError");
        let class_and_line = |error: Value| json!([error["class"], error["position"]["line"]]);
        assert_eq!(class_and_line(error("message")), json!(["ValueError", 8]));
        assert_eq!(class_and_line(error("name")), json!(["KeyError", 10]));
        assert_eq!(class_and_line(error("frame")), json!(["ZeroDivisionError", 12]));
        assert_eq!(summary(&error("line")), json!(["ZeroDivisionError", null, false]));
        assert_eq!(summary(&error("channel")), json!(["OSError", 2, false]));
        assert_eq!(p.read("diagnostics").lines().count(), 5);
        assert!(p.call(&["--input", "@input.json", "--show-stderr", "leak.py"]).stderr.contains(SECRET));
    });
}

#[test]
fn a_javascript_failure_says_only_its_class_and_position() {
    on_every_host(|p| {
        p.write("leak.mjs", JAVASCRIPT);
        let error = |way| summary(&fail(p, &["leak.mjs"], way, "ProcessError"));
        assert_eq!(error("message"), json!(["RangeError", 5, true]));
        assert_eq!(error("name"), json!(["TypeError", 6, true]));
        for way in ["frame", "line", "string"] {
            assert_eq!(error(way), json!(["Error", null, false]));
        }
        assert!(p.call(&["--input", "@input.json", "--show-stderr", "leak.mjs"]).stderr.contains(SECRET));
    });
}

#[test]
fn a_process_handlers_own_words_are_dropped() {
    on_every_host(|p| {
        let answer = format!(r#"{{"ok": false, "error": {{"code": "{SECRET}", "message": "{SECRET}"}}}}"#);
        for (script, code) in [
            (format!("echo '{answer}'"), "ReportedError"),
            (format!("echo {SECRET}"), "InvalidJson"),
            (format!(r#"echo '{{"{SECRET}": 1}}'"#), "InvalidResponse"),
            (format!("echo {SECRET} >&2; exit 71"), "NonZeroExit"),
        ] {
            let error = fail(p, &["--env", &format!("KEY={SECRET}"), "--", "sh", "-c", &script], "", code);
            assert_eq!(error.as_object().unwrap().len(), 1);
            let shown = p.touba(&["exec", "--", "sh", "-c", &script]);
            assert!((shown.stdout + &shown.stderr).contains(SECRET));
        }
    });
}

#[test]
fn no_helper_shows_the_call_in_its_command_line_or_environment() {
    on_every_host(|p| {
        p.mkdir(SECRET);
        let assignment = format!("KEY={SECRET}");
        let arguments = ["exec", "--env", &assignment, "--read", SECRET, "--", "sh", "-c", "exec sleep 60", SECRET];
        let running = touba_tests::Running::start(&mut p.command("touba", &arguments));
        // A program gets its name before it has its arguments and variables.
        let has_started = |(id, name): &(i32, String)| {
            name == "sleep" && std::fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|it| it.contains(") S "))
        };
        assert!(touba_tests::eventually(20, || p.processes().iter().any(has_started)));
        let processes = p.processes();
        assert_eq!(processes.len(), if p.host.has_namespaces { 4 } else { 3 });
        for (id, name) in processes {
            // Root in a container cannot read another account's variables, and that account cannot read every process's.
            let text = ["cmdline", "environ"].map(|file| {
                let path = format!("/proc/{id}/{file}");
                std::fs::read_to_string(&path).unwrap_or_else(|_| p.bare("cat", &[&path]).stdout)
            });
            assert_eq!(text.concat().contains(SECRET), name == "touba" || name == "sleep", "{name}");
        }
        running.signal(nix::sys::signal::SIGTERM);
        running.finish();
    });
}
