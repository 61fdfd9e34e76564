//! `touba call -- PROGRAM`: the `touba-tool-handler-v1` protocol.

use serde_json::{Value, json};
use touba_tests::{on_main_hosts, project};

#[test]
fn a_handler_gets_one_line_and_answers_with_a_value() {
    on_main_hosts(|p| {
        p.write("echo.py", "import json\nprint(json.dumps({'ok': True, 'value': json.loads(input())}, indent=2))");
        p.write(
            "echo.js",
            "console.log(JSON.stringify({ ok: true, value: JSON.parse(require('fs').readFileSync(0)) }))",
        );
        p.script("echo.sh", "#!/usr/bin/env sh\nread -r line\nprintf '{\"ok\": true, \"value\": %s}' \"$line\"");
        for command in [
            &["python3", "-u", "-W", "ignore", "echo.py"][..],
            &["node", "--no-warnings", "echo.js"],
            &["./echo.sh"],
            &["sh", "-eu", "echo.sh"],
        ] {
            let flags = ["call", "--allow-process", "--timeout", "9s", "--input", "{\n\"a\": [1]\n}", "--"];
            let mut request = p.touba(&[&flags, command].concat()).value();
            assert_eq!(request["call_id"].take().as_str().unwrap().len(), 32);
            let expected = json!({
                "protocol": "touba-tool-handler-v1", "tool_ref": "tool:touba.call/echo", "call_id": null,
                "arguments": {"a": [1]}, "grants": ["process"], "secret_handles": [],
                "limits": {"timeout_ms": 9000, "max_payload_bytes": 1 << 20},
            });
            assert_eq!(request, expected);
        }
    });
}

#[test]
fn each_wrong_answer_has_its_code() {
    let p = project();
    let answer = |text| p.touba(&["call", "--", "printf", "%s", text]);
    assert_eq!(answer(r#"{"ok": true, "value": null}"#).value(), Value::Null);
    for text in ["", "{", r#"{"ok": true, "value": 1} {}"#] {
        answer(text).failure("InvalidJson");
    }
    for text in ["[true, 1]", "{}", r#"{"ok": true}"#, r#"{"ok": "true", "value": 1}"#] {
        answer(text).failure("InvalidResponse");
    }
    p.touba(&["call", "--", "sh", "-c", r#"echo '{"ok": true, "value": 1}'; exit 3"#]).failure("NonZeroExit");
    assert_eq!(p.touba(&["call", "--", "sh", "-c", "kill -9 $$"]).failure("ProcessError")["class"], "SIGKILL");
    p.touba(&["call", "--", "absent-program"]).refused("ExecutionFailed", &["absent-program"]);
}

#[test]
fn a_listed_error_code_is_kept_in_the_outcome_alone() {
    let p = project();
    p.write("policy.json", r#"{"error_codes": ["NotFound"]}"#);
    let report = |code: &str| {
        let answer = json!({"ok": false, "error": {"code": code, "message": "dropped"}}).to_string();
        p.touba(&["call", "--policy", "policy.json", "--handler-diagnostics", "log", "--", "echo", &answer])
            .failure("ReportedError")
    };
    assert_eq!(report("NotFound"), json!({"code": "ToolHandlerReportedError", "reported": "NotFound"}));
    assert_eq!(report("Other"), json!({"code": "ToolHandlerReportedError"}));
    assert_eq!(p.read("log"), "{\"code\":\"ToolHandlerReportedError\"}\n".repeat(2));
}

#[test]
fn a_handler_need_not_read_its_input() {
    let p = project();
    p.write("input.json", json!("x".repeat(900_000)).to_string());
    assert_eq!(p.touba(&["call", "--input", "@input.json", "--", "echo", r#"{"ok": true, "value": 1}"#]).value(), 1);
}
