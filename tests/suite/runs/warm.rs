//! A run's later calls are quick, and still no handler's code runs ahead of its call.

use serde_json::{Value, json};
use touba_tests::{Project, Run, Server, on_run_hosts, run_project};

const PLAN: &str = ".touba/build/hardened/touba.run-plan.json";
/// This notes that it was loaded, and answers with its call's id.
const PYTHON: &str =
    "import os\nopen('out/loads', 'a').write('.')\nid = os.environ['TOUBA_CALL_ID']\ndef handle(_): return {'id': id}";

fn serve(p: &Project) -> Server {
    p.edit_tool(|tool| tool["expose"] = json!(["/id"]));
    p.prepare().serve(&["--run-plan", PLAN, "--human-checkpoint-out", touba_tests::CHECKPOINT])
}

fn step(server: &mut Server, input: Value) -> Value {
    let mut outcome = server.result("call", json!({"ref": "tool:t/Do", "input": input}));
    assert_eq!(outcome["ok"], true, "{outcome}");
    outcome["value"]["exposed"]["/id"].take()
}

/// Makes four calls, of which the last two are warm. Each must load the handler's code once, and only when it is made.
fn check_loads_only_for_a_call(p: &Project) {
    let mut server = serve(p);
    for number in 0..4 {
        let id = step(&mut server, json!({}));
        assert!(id.as_str().unwrap().ends_with(&format!("-{number}")), "{id}");
        assert_eq!(server.was_warm(), number > 1);
        server.until_waiting(p, if number == 0 { 0 } else { 3 });
        assert_eq!(p.read("out/loads").len(), number + 1);
    }
    server.finish().succeeded();
    assert_eq!(p.processes(), []);
}

#[test]
fn a_python_function_is_loaded_only_for_a_call() {
    on_run_hosts(|p| {
        p.write("tool.py", PYTHON);
        check_loads_only_for_a_call(p);
    });
}

#[test]
fn a_javascript_function_and_a_process_are_too() {
    let javascript = "import fs from 'fs'; fs.appendFileSync('out/loads', '.'); const id = process.env.TOUBA_CALL_ID;\n\
                      export default () => ({ id })";
    let script = "#!/bin/sh\nprintf . >> out/loads; read -r call\n\
                  case $call in '{'*) echo \"{\\\"ok\\\": true, \\\"value\\\": {\\\"id\\\": \\\"$TOUBA_CALL_ID\\\"}}\"; esac";
    for (file, text, handler) in [
        ("tool.mjs", javascript, json!({"kind": "function", "path": "tool.mjs"})),
        ("tool.sh", script, json!({"kind": "process", "command": "./tool.sh"})),
    ] {
        let p = run_project();
        p.script(file, text);
        p.edit_tool(|tool| tool["handler"] = handler);
        check_loads_only_for_a_call(&p);
    }
}

#[test]
fn nor_does_code_run_early_that_an_interpreter_would_load_by_itself() {
    let note = "open('out/loads', 'a').write('.')";
    let quiet = PYTHON.replace(note, "");

    let p = run_project();
    p.write("tool.py", &quiet);
    p.sh("python3 -m venv --without-pip env; cd env/lib/*/site-packages; mkdir eager-1.dist-info; \
          echo eager.pth,, > eager-1.dist-info/RECORD; echo 'Name: eager' > eager-1.dist-info/METADATA")
        .succeeded();
    // `site` reads a virtual environment's directory twice.
    p.write("eager.pth", format!("import sys; hasattr(sys, 'once') or {note}; sys.once = 1\n"));
    p.sh("mv eager.pth env/lib/*/site-packages").succeeded();
    p.edit_tool(|tool| {
        tool["sandbox"]["interpreter"] = "env/bin/python".into();
        tool["sandbox"]["packages"] = json!(["eager"]);
    });
    check_loads_only_for_a_call(&p);

    let p = run_project();
    p.write("tool.cjs", "exports.handle = () => ({ id: process.env.TOUBA_CALL_ID })");
    p.write("early.cjs", "require('fs').appendFileSync('out/loads', '.')");
    p.edit_tool(|tool| {
        tool["handler"]["path"] = "tool.cjs".into();
        tool["sandbox"]["code_paths"] = json!(["early.cjs"]);
        tool["sandbox"]["env"] = json!({"NODE_OPTIONS": "--require ./early.cjs"});
    });
    check_loads_only_for_a_call(&p);
}

#[test]
fn a_secret_can_name_code_to_load_and_a_policy_cannot_set_the_calls_id() {
    let p = run_project();
    p.write("tool.cjs", "exports.handle = () => process.env.TOUBA_CALL_ID");
    p.write("early.cjs", "require('fs').appendFileSync('out/loads', '.')");
    p.edit_tool(|tool| {
        tool["handler"]["path"] = "tool.cjs".into();
        tool["sandbox"]["code_paths"] = json!(["early.cjs"]);
        tool["grants"] = json!(["filesystem_read", "filesystem_write", "secret_read"]);
        tool["secrets"] = json!(["NODE_OPTIONS"]);
    });
    p.write_entry("return [time.sleep(0.3) or do(n)[-2:] for n in range(4)]");
    let run = || Run::of(p.prepare().run_command("default", &[]).env("NODE_OPTIONS", "--require ./early.cjs"));
    run().completed();
    assert_eq!(p.read("out/loads"), "....");
    p.edit_tool(|tool| tool["sandbox"]["env"] = json!({"TOUBA_CALL_ID": "own"}));
    assert_eq!(run().completed(), json!(["-0", "-1", "-2", "-3"]));
}

#[test]
fn a_guarded_file_that_a_step_plants_is_reported_although_another_sandbox_starts_meanwhile() {
    let p = run_project();
    let plant = "[os.makedirs('out/.git/objects'), os.mkdir('out/.git/refs'), \
                 open('out/.git/HEAD', 'w').write('ref: refs/heads/a'), \
                 open('out/.git/config', 'w').write('[core]\\npager = x'), time.sleep(1)]";
    p.write_entry(&format!("for n in range(3): do(n)\ndo({{'code': {plant:?}}})"));
    let report = p.prepare().run("default", &[]).ended("completed", "");
    assert!(report["notes"].to_string().contains(".git/config"), "{report}");
}

#[test]
fn a_call_past_the_budget_loads_nothing_although_sandboxes_wait() {
    let p = run_project();
    p.write("tool.py", PYTHON);
    p.replace("src/main.tb", "max_tool_calls as 50", "max_tool_calls as 5");
    p.write_entry("for n in range(6): do(n); time.sleep(0.1)");
    p.prepare().run("hardened", &[]).ended("failed", "ToolCallBudgetExceeded");
    assert_eq!(p.read("out/loads"), ".....");
    assert_eq!(p.processes(), []);
}

#[test]
fn a_step_sees_a_grant_that_was_replaced_and_not_a_path_that_was_denied_meanwhile() {
    for (denied, change, expected) in [
        (json!([]), "mv out old; mkdir out; touch out/new", json!(["log", "new"])),
        (json!(["out/key"]), "rm out/loaded; mkdir out/key; touch out/key/new", json!([])),
    ] {
        let p = run_project();
        p.edit_tool(|tool| tool["sandbox"]["deny_paths"] = denied.clone());
        let mut server = serve(&p);
        for _ in 0..2 {
            step(&mut server, json!({}));
        }
        server.until_waiting(&p, 3);
        p.sh(change).succeeded();
        let directory = denied[0].as_str().unwrap_or("out");
        let code = format!("{{'id': sorted(set(os.listdir('{directory}')) - {{'loaded'}}) == {expected}}}");
        assert_eq!(step(&mut server, json!({"code": code})), true);
    }
}

/// A project whose tool says whether Python compiled its module, and where that module fails.
fn with_a_large_module(p: &Project, is_a_process: bool) {
    p.write("lib/large.py", format!("{}def fail(): 1 / 0\nvalue = 1\n", "# padding\n".repeat(1000)));
    p.write(
        "tool.py",
        "import json, sys\ncompiled = []\nsys.addaudithook(lambda event, args: event == 'compile' and compiled.append(args[1]))\n\
         from lib import large\ndef handle(call):\n    call and large.fail()\n    \
         return [large.value, any('large' in str(name) for name in compiled)]\n\
         if __name__ == '__main__': print(json.dumps({'ok': True, 'value': handle(0)}))",
    );
    p.edit_tool(|tool| {
        tool["sandbox"]["code_paths"] = json!(["lib"]);
        if is_a_process {
            tool["handler"] = json!({"kind": "process", "command": "python3", "args": ["tool.py"]});
        }
    });
    p.write_entry("return do(0)");
}

fn traced(p: &Project) -> Run {
    Run::of(p.run_command("hardened", &[]).env("TOUBA_LOG", "debug"))
}

#[test]
fn locked_python_is_compiled_once_and_again_after_an_edit_or_damage_to_the_cache() {
    on_run_hosts(|p| {
        with_a_large_module(p, false);
        // The control: without a lock, and with no compiled file beside it, the module is compiled.
        assert_eq!(p.prepare().run("default", &[]).completed(), json!([1, true]));
        for (change, value, is_compiled) in [
            ("true", 1, true),
            ("true", 1, false),
            ("echo value = 2 >> lib/large.py", 2, true),
            ("for file in ~/.cache/touba/stage-v1/trees/*/tree/made; do echo damage > $file; done", 2, true),
        ] {
            p.sh(change).succeeded();
            let run = traced(p.prepare());
            assert_eq!(
                (run.stderr.contains("compiling"), run.completed()),
                (is_compiled, json!([value, false])),
                "{change}"
            );
        }
        p.write_entry(
            "try: do(1)\nexcept Exception as error: return [error.class_, error.position.file, error.position.line]",
        );
        assert_eq!(p.prepare().run("hardened", &[]).completed(), json!(["ZeroDivisionError", "lib/large.py", 1001]));
    });
}

#[test]
fn a_python_that_is_part_of_the_project_compiles_nothing() {
    let p = run_project();
    with_a_large_module(&p, false);
    p.sh("mkdir -p own/{bin,lib}; cp $(realpath /usr/bin/python3) own/bin/python3; ln -s /usr/lib/python3.* own/lib")
        .succeeded();
    for (interpreter, is_compiled) in [("own/bin/python3", false), ("/usr/bin/python3", true)] {
        p.edit_tool(|tool| tool["sandbox"]["interpreter"] = interpreter.into());
        let run = traced(p.prepare());
        assert_eq!((run.stderr.contains("compiling"), run.completed()), (is_compiled, json!([1, !is_compiled])));
    }
}

#[test]
fn a_python_script_gets_the_bytecode_too() {
    let p = run_project();
    with_a_large_module(&p, true);
    assert_eq!(p.prepare().run("hardened", &[]).completed(), json!([1, false]));
}
