//! `error_detail`: a failure says why, if the policy asks and only then.

use serde_json::{Value, json};
use touba_tests::{Project, Run, on_main_hosts, project};

const PYTHON: &str = "
import os
class Busy(Exception): pass
def handle(call):
    if call == 'set': return {1}
    if call == 'import': import absent_module
    raise Busy(os.environ.get('KEY', 'try') + call * 100_000)
";
const JAVASCRIPT: &str = "
class Busy extends Error {}
export default (call) => {
  if (call === 'set') return new Set([1]);
  if (call === 'import') return import('absent_module');
  throw new Busy((process.env.KEY ?? 'try') + call.repeat(100000));
};";

fn detail(p: &Project, file: &str, level: &str, input: &str, code: &str) -> Value {
    let input = json!(input).to_string();
    let flags = ["--error-detail", level, "--max-payload", "100", "--handler-diagnostics", "diagnostics"];
    p.touba(&[&["call", file, "--input", &input], &flags[..]].concat()).failure(code)["detail"].take()
}

#[test]
fn each_level_adds_what_it_names_and_the_diagnostics_get_none() {
    on_main_hosts(|p| {
        for (file, source) in [("tool.py", PYTHON), ("tool.mjs", JAVASCRIPT)] {
            p.write(file, source);
            assert_eq!(detail(p, file, "none", "", "ProcessError"), Value::Null);
            assert_eq!(detail(p, file, "message", "", "ProcessError"), json!({"name": "Busy", "message": "try"}));
            let traceback = detail(p, file, "traceback", "", "ProcessError")["traceback"].to_string();
            assert!(traceback.contains(file) && !traceback.contains("runner"), "{traceback}");

            let message = |input, code| detail(p, file, "message", input, code)["message"].to_string();
            assert!(message("import", "ProcessError").contains("absent_module"));
            assert!(message("set", "InvalidResponse").contains("not JSON"));
            let long = message("😀\u{1}", "ProcessError");
            assert!(long.starts_with("\"try😀") && long.contains("bytes cut") && long.len() < 40_000, "{}", long.len());
        }
        assert!(!p.read("diagnostics").contains("detail"));
    });
}

#[test]
fn it_is_redacted_and_cannot_steer_a_terminal() {
    let p = project();
    p.write("tool.py", PYTHON);
    let call = |format| {
        let words = [
            "call",
            "tool.py",
            "--input",
            "\"\"",
            "--secret",
            "KEY",
            "--error-detail",
            "traceback",
            "--output",
            format,
        ];
        p.touba_with(("KEY", "sk-0123456789"), &words)
    };
    let outcome = call("json").json();
    assert_eq!(outcome["error"]["detail"]["message"], "[redacted]");
    assert!(jsonschema::is_valid(
        &serde_json::from_str(include_str!("../../contracts/outcome.schema.json")).unwrap(),
        &outcome
    ));
    let Run { stderr, .. } = call("text");
    assert!(
        stderr.contains("Traceback") && stderr.contains("Busy: [redacted]") && !stderr.contains("0123"),
        "{stderr}"
    );

    let run =
        p.touba(&["call", "tool.py", "--input", r#""\u001b""#, "--error-detail", "traceback", "--output", "text"]);
    assert!(run.stderr.contains("Busy: try") && !run.stderr.contains('\u{1b}'));
}

#[test]
fn a_long_message_is_cut_through_no_secret() {
    let p = project();
    p.write("tool.py", "import os\ndef handle(_): raise ValueError(os.environ['KEY'] * 2000)");
    p.write("tool.mjs", "export default () => { throw new Error(process.env.KEY.repeat(2000)) };");
    for file in ["tool.py", "tool.mjs"] {
        let words = ["call", file, "--secret", "KEY", "--error-detail", "traceback"];
        let error =
            p.touba_with(("KEY", &format!("sk-{}", "QZ".repeat(40))), &words).failure("ProcessError").to_string();
        assert!(error.contains("cut]") && !error.contains("QZ"), "{error}");
    }
}

#[test]
fn a_process_handler_gives_the_code_and_the_message_of_its_answer() {
    let answer = r#"{"ok": false, "error": {"code": "Busy", "message": "try"}}"#;
    let error = project().touba(&["call", "--error-detail", "message", "--", "echo", answer]).failure("ReportedError");
    assert_eq!(error["detail"], json!({"name": "Busy", "message": "try"}));
}
