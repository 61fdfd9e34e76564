//! What Touba really reads and prints agrees with the schemas in `contracts`.

use serde_json::{Value, json};
use touba_tests::project;

fn accepts(schema: &str, value: &Value) -> bool {
    jsonschema::is_valid(&serde_json::from_str(schema).unwrap(), value)
}

#[test]
fn real_outcomes_match_their_schemas() {
    let p = project();
    p.write("tool.py", "def handle(a): return a['x']");
    let call = include_str!("../../contracts/outcome.schema.json");
    let exec = include_str!("../../contracts/exec-outcome.schema.json");
    for (schema, command) in [
        (call, r#"call tool.py --input {"x":null}"#),
        (call, "call tool.py"),
        (call, "call absent.py"),
        (exec, "exec --output json -- true"),
        (exec, "exec --output json -- false"),
        (exec, "exec --output json -- absent"),
        (include_str!("../../contracts/probe.schema.json"), "probe --output json"),
    ] {
        let outcome = p.touba(&command.split(' ').collect::<Vec<_>>()).json();
        assert!(accepts(schema, &outcome), "{outcome}");
    }
    assert!(!accepts(call, &json!({"ok": false, "error": {"code": "ToolHandlerProcessError", "class": "Custom"}})));
}

#[test]
fn the_policy_schema_accepts_what_touba_accepts() {
    let p = project();
    for policy in [
        json!({}),
        json!({"grants": ["filesystem_read"], "timeout_ms": 5, "sandbox": {"read_paths": ["."], "limits": {"max_output_bytes": 1}}}),
        json!({"configuration": null, "sandbox": {"profile": "default", "env": {"A": "b"}}}),
        json!({"timeout_ms": 0}),
        json!({"timeout_ms": null}),
        json!({"sandbox": {"interpreter": null}}),
        json!({"sandbox": {"profile": "other"}}),
        json!({"sandbox": {"read_path": []}}),
        json!({"grants": ["root"]}),
    ] {
        p.write("policy.json", policy.to_string());
        let is_accepted = p.touba(&["policy", "show", "--policy", "policy.json"]).status == 0;
        assert_eq!(accepts(include_str!("../../contracts/policy.schema.json"), &policy), is_accepted, "{policy}");
    }
}
