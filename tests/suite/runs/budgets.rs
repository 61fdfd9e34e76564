//! Budgets are exact: under concurrency, across a resume, and for an outside runtime.

use serde_json::{Value, json};
use touba_tests::{CHECKPOINT, Project, patience, run_project};

fn limit(p: &Project, limits: Value) -> &Project {
    p.edit("touba.manifest.json", |manifest| manifest["run_limits"] = limits);
    p.prepare()
}

#[test]
fn each_budget_allows_exactly_its_number_of_concurrent_calls() {
    for (budget, call, reason, counted) in [
        ("max_steps", "model", "StepBudgetExceeded", "steps"),
        ("max_tool_calls", "do", "ToolCallBudgetExceeded", "tool_calls"),
        ("max_agent_invocations", "helper", "AgentInvocationBudgetExceeded", "agent_invocations"),
        ("max_provider_calls", "model", "AgentDecisionProviderBudgetExceeded", "provider_calls"),
    ] {
        let p = run_project();
        // Catching the error does not help.
        p.write_entry(&format!("return list(ThreadPoolExecutor(20).map(lambda n: code({call}, n), range(run.input)))"));
        let report = limit(&p, json!({budget: 5})).run("default", &["--input", "20"]).ended("failed", reason);
        assert!(report["usage"][counted] == 5 && p.effects().len() == 5 && p.processes().is_empty(), "{report}");
        p.journal("replay", &[]).succeeded();
        p.run("default", &["--resume"]).ended("failed", reason);
        p.run("default", &["--input", "5"]).completed();
        assert_eq!(p.effects().len(), 10);
    }
}

#[test]
fn the_lower_limit_wins_and_holds_across_a_resume() {
    let p = run_project();
    p.replace("src/main.tb", "max_tool_calls as 50", "max_tool_calls as 4");
    p.write_entry("do(0); do(0); risky(0); do(0); do(0)");
    let report =
        limit(&p, json!({"max_tool_calls": 9})).run("hardened", &[]).ended("pending_approval", "ApprovalRequired");
    assert_eq!(report["usage"]["tool_calls"], 3);
    p.touba(&["approve", CHECKPOINT, "--yes"]).succeeded();
    let report = p.run("hardened", &["--resume"]).ended("failed", "ToolCallBudgetExceeded");
    assert!(report["usage"]["steps"] == 4 && p.effects().len() == 4);
}

#[test]
fn only_active_time_counts_and_it_ends_whatever_runs() {
    let (p, allowed) = (run_project(), patience(4));
    let limits = json!({"max_run_ms": allowed.as_millis() as u64});
    p.write_entry("risky(0)\ndo({'code': 'time.sleep(600)'})");
    limit(&p, limits).run("default", &[]).ended("pending_approval", "ApprovalRequired");
    std::thread::sleep(allowed);
    p.touba(&["approve", CHECKPOINT, "--yes"]).succeeded();
    let report = p.run("default", &["--resume"]).ended("failed", "RunTimeBudgetExceeded");
    assert!(report["usage"]["run_ms"].as_u64().unwrap() >= allowed.as_millis() as u64);
    assert!(p.effects().len() == 2 && p.processes().is_empty() && report["waiting"][0]["call_id"] == p.effects()[1].0);
    p.touba(&["resolve", &p.run_id().unwrap(), "--done", "null"]).succeeded();
    assert!(p.run("default", &["--resume"]).ended("failed", "RunTimeBudgetExceeded")["waiting"].is_null());

    // What the entry spends on its way to the recorded calls is charged once.
    p.write_entry(&format!("time.sleep({}); risky(0)", allowed.as_secs_f64() * 0.55));
    p.prepare().run("default", &[]).ended("pending_approval", "ApprovalRequired");
    p.touba(&["approve", CHECKPOINT, "--yes"]).succeeded();
    p.run("default", &["--resume"]).completed();

    p.write_entry("while True: pass");
    limit(&p, json!({"max_run_ms": 200})).run("default", &[]).ended("failed", "RunTimeBudgetExceeded");
}

#[test]
fn an_outside_runtime_gets_the_same_and_nothing_more() {
    let p = run_project();
    limit(&p, json!({"max_tool_calls": 3}));
    let plan = ["--run-plan", ".touba/build/hardened/touba.run-plan.json"];
    let sitting = |flags: &[&str]| {
        let mut server = p.serve(&[&plan, flags].concat());
        let input = server.result("run", json!({}))["input"].take();
        let first = server.result("call", json!({"ref": "tool:t/Do", "input": input}))["value"].take();
        assert!(first["kind"] == "string" && !first.to_string().contains("Sesame"));
        let risky = server.result("call", json!({"ref": "tool:t/Risky", "input": [first]}));
        (server, risky)
    };
    let (mut server, risky) = sitting(&["--input", r#""Sesame""#]);
    assert_eq!(risky["error"]["code"], "ApprovalRequired");
    for (method, params) in [
        ("exec", json!({"argv": ["true"]})),
        ("call", json!({"handler": "tool.py"})),
        ("open", json!({"handler": "tool.py"})),
    ] {
        let request = server.send(method, params);
        assert!(server.response(request)["error"].is_object());
    }
    p.touba(&["approve", CHECKPOINT, "--yes", "--output", "json"]).problem("RunBusy", &[]);
    assert_eq!(server.finish().status, 75);
    p.touba(&["approve", CHECKPOINT, "--yes"]).succeeded();

    let (mut server, risky) = sitting(&["--resume"]);
    assert_eq!(server.result("call", json!({"ref": "entry"}))["error"]["code"], "RunBindingUnknown");
    assert_eq!(server.result("finish", json!({"value": risky["value"]}))["value"], json!(["Sesame"]));
    assert_eq!(server.result("call", json!({"ref": "tool:t/Do"}))["ok"], false);
    server.finish().succeeded();
    assert_eq!(p.effects().len(), 2);

    let mut server = p.serve(&plan);
    let requests: Vec<_> = (0..12).map(|n| server.send("call", json!({"ref": "tool:t/Do", "input": n}))).collect();
    let errors =
        requests.into_iter().filter(|id| server.response(*id)["result"]["error"]["code"] == "ToolCallBudgetExceeded");
    assert_eq!((errors.count(), p.effects().len()), (9, 5));

    p.write("tool.py", "");
    let refused = p.serve(&plan).finish();
    assert!(refused.status == 125 && refused.stderr.contains("HardenedSupplyChainEvidenceRequired"));
}
