//! `touba mcp --run-plan`.

use serde_json::{Value, json};
use touba_tests::{CHECKPOINT, Project, Server, run_project};

fn serve(p: &Project, flags: &[&str]) -> Server {
    p.mcp(&[&["--run-plan", ".touba/build/hardened/touba.run-plan.json"], flags].concat())
}

fn code(answer: Result<Value, Value>) -> Value {
    answer.unwrap_err()["code"].take()
}

#[test]
fn a_model_calls_the_tool_bindings_with_references_and_within_the_budget() {
    let p = run_project();
    p.replace("src/main.tb", "max_tool_calls as 50", "max_tool_calls as 4");
    let mut server = serve(p.prepare(), &[]);
    let tools = server.result("tools/list", json!({}))["tools"].take();
    assert_eq!(tools.as_array().unwrap().iter().map(|tool| &tool["name"]).collect::<Vec<_>>(), ["Do", "Risky"]);
    let id = server.send_tool("execute_process", json!({"command": "ls"}));
    assert_eq!(server.response(id)["error"]["code"], -32602);

    let input = json!({"code": "{'card': 'private' + ' data'}"});
    let first = server.tool("Do", input.clone()).unwrap();
    assert!(first["kind"] == "object" && !first.to_string().contains("private"));
    server.tool("Do", input).unwrap();
    let error = server.tool("Do", json!({"code": "{}['payload']"})).unwrap_err();
    assert!(error["class"] == "KeyError" && !error.to_string().contains("payload"));
    assert_eq!(server.finish().status, 0);

    let mut server = serve(&p, &["--resume"]);
    server.tool("Do", json!({"card": {"$ref": first["$ref"], "pointer": "/card"}})).unwrap();
    assert_eq!(p.effects()[3].1, json!({"card": "private data"}));
    for _ in 0..2 {
        assert_eq!(code(server.tool("Do", json!({}))), "ToolCallBudgetExceeded");
    }
    assert!(p.effects().len() == 4 && p.journal("verify", &[]).status == 0);
}

#[test]
fn a_call_waits_for_a_person_while_the_server_runs_and_only_that_call_follows() {
    let p = run_project();
    let mut server = serve(p.prepare(), &[]);
    let mut risky = |amount: u32| server.tool("Risky", json!({"amount": amount}));
    assert!(code(risky(1)) == "ApprovalRequired" && code(risky(1)) == "ApprovalRequired");
    p.touba(&["reject", CHECKPOINT, "--yes"]).succeeded();
    assert!(code(risky(1)) == "ApprovalRejected" && code(risky(2)) == "ApprovalRequired");
    p.touba(&["approve", CHECKPOINT, "--yes"]).succeeded();
    risky(2).unwrap();
    assert_eq!(code(risky(2)), "ApprovalRequired");
    p.touba(&["approve", CHECKPOINT, "--yes"]).succeeded();
    assert_eq!(code(risky(3)), "ApprovalRequired");
    assert_eq!(p.effects().iter().map(|(_, input)| &input["amount"]).collect::<Vec<_>>(), [2]);
}

#[test]
fn changed_code_is_refused_at_the_start_and_at_each_call() {
    let p = run_project();
    let mut server = serve(p.prepare(), &[]);
    server.tool("Do", json!({})).unwrap();
    p.replace("tool.py", "import json", "import re, json");
    assert_eq!(code(server.tool("Do", json!({}))), "HardenedSupplyChainEvidenceRequired");
    let refused = p.touba(&["mcp", "--run-plan", ".touba/build/hardened/touba.run-plan.json"]);
    assert!(refused.status == 125 && refused.stdout.is_empty() && p.effects().len() == 1);
}
