//! Project files as other programs write them, and the keys of a binding that reach its handler or check its values.

use serde_json::{Value, json};
use touba_tests::{Project, Run, installed, on_run_hosts, run_project};

const PLAN: &str = ".touba/build/default/touba.run-plan.json";

fn refusal(p: &Project) -> Run {
    p.touba(&["prepare", "--json"])
}

fn notes(report: &Value) -> Vec<&str> {
    report["notes"].as_array().unwrap().iter().map(|note| note.as_str().unwrap()).collect()
}

#[test]
fn a_project_file_with_only_its_profiles_prepares_and_is_driven_from_outside() {
    let p = run_project();
    p.write("touba.project.json", r#"{"run_profiles": {"default": {}}}"#);
    let report = p.prepare().run("default", &[]).ended("admitted", "");
    assert!(notes(&report)[0].contains("`touba serve --run-plan` or `touba mcp --run-plan`"), "{report}");

    let mut server = p.serve(&["--run-plan", PLAN]);
    assert_eq!(server.result("call", json!({"ref": "tool:t/Do", "input": 1}))["value"], 1);
    assert_eq!(server.result("finish", json!({}))["status"], "completed");
    let mut server = p.server(&["mcp", "--run-plan", PLAN]);
    let client = json!({"name": "test", "version": "1"});
    server.result("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}));
    server.result("tools/call", json!({"name": "Do", "arguments": {"n": 2}}));
    assert_eq!(p.effects().len(), 2);
}

#[test]
fn the_agent_runtimes_keys_and_flags_are_accepted_and_its_other_features_refused_by_name() {
    let p = run_project();
    p.edit("touba.project.json", |project| {
        for key in ["language", "sdk", "artifact_layout"] {
            project[key] = "any".into();
        }
    });
    p.write("-my decisions.json", "\u{feff}{\"run_limits\": {\"max_steps\": 7}}\r\n");
    let prepared = p.touba(&["prepare", "--mode", "write", "--host-decisions=-my decisions.json", "--json"]);
    assert!(prepared.succeeded().json()["ok"] == true && p.json("touba.manifest.json")["run_limits"]["max_steps"] == 7);
    assert_eq!(p.touba(&["run", "--run-plan", PLAN, "--json"]).completed(), 1);
    assert_eq!(p.touba(&["init", "../other", "--json"]).succeeded().json()["ok"], true);
    assert!(p.touba(&["prepare", "--host-decisions", "absent"]).stderr.contains("absent"));

    for (file, key) in [
        ("touba.manifest.json", "memories"),
        ("touba.manifest.json", "triggers"),
        ("touba.manifest.json", "agent_secret_scopes"),
        ("touba.project.json", "approval_policy"),
    ] {
        let before = p.read(file);
        p.edit(file, |document| document[key] = json!({"policy": null}));
        refusal(&p).problem("ProjectInvalid", &[&format!("`{key}` asks for a feature that Touba lacks")]);
        p.write(file, before);
    }
    p.edit("touba.project.json", |project| project["sdk"] = 1.into());
    refusal(&p).problem("ProjectInvalid", &["`sdk`"]);
}

#[test]
fn a_configuration_reaches_each_kind_of_handler_whatever_it_holds() {
    let process = "import json, sys\nprint(json.dumps({'ok': True, 'value': json.load(sys.stdin)['configuration']}))";
    on_run_hosts(|p| {
        p.write("a.py", "def handle(configuration, call): return configuration");
        p.write("b.mjs", "export default (call, { configuration }) => configuration");
        p.write("c.py", process);
        p.write_entry("return [do(0), do(0), do(0), helper(0), model(0)]");
        let large = json!({"sandbox": [null], "text": "é\0\n".repeat(40_000)});
        for (configuration, flags) in [(json!(null), &[][..]), (large, &[]), (json!(false), &["--allow-unconfined"])] {
            p.edit("touba.manifest.json", |manifest| {
                for (name, handler) in [
                    ("tool:t/Do", json!({"kind": "function", "path": "a.py"})),
                    ("agent:t/Helper", json!({"kind": "function", "path": "b.mjs"})),
                    ("provider:model", json!({"kind": "process", "command": "python3", "args": ["c.py"]})),
                ] {
                    manifest["bindings"][name] = json!({"handler": handler, "configuration": configuration,
                        "max_payload_bytes": 1 << 22, "sandbox": {"required": flags.is_empty()}});
                }
            });
            p.edit("touba.project.json", |project| project["entry"]["max_payload_bytes"] = (1 << 23).into());
            assert!(p.prepare().run("default", flags).completed() == json!(vec![configuration; 5]), "{flags:?}");
        }
    });
}

#[test]
fn constraints_hold_for_the_real_input_before_any_approval_and_for_the_result() {
    let p = run_project();
    let constraints = json!({"input": {"order.cents": {"min": 1, "max": 100}}, "output": {"": {"max_items": 1}}});
    p.edit("touba.manifest.json", |manifest| {
        manifest["bindings"]["tool:t/Do"]["payload_constraints"] = constraints.clone();
        manifest["bindings"]["tool:t/Risky"]["payload_constraints"] = constraints.clone();
    });
    p.write_entry(
        "small, large = helper({'cents': 100}), helper({'cents': 101})\n\
         return [code(do, {'order': small, 'code': '[1]'}), code(do, {'order': large}), code(risky, {'order': large}), \
         code(do, {}), code(do, {'order': small, 'code': '[\"sec\" + \"ret\", 2]'})]",
    );
    let (input, output) = ("RunInputConstraintViolated", "RunOutputConstraintViolated");
    assert_eq!(p.prepare().run("hardened", &[]).completed(), json!([null, input, input, input, output]));
    assert_eq!(p.effects().len(), 4);
    assert_eq!(p.sh("grep -r secret .touba/runs/*/values").status, 1);
    assert!(p.read(&p.journal_path()).contains("input.order.cents.max"));

    for (flawed, words) in [
        (json!({"input": {"a": {"maximum": 1}}}), "maximum"),
        (json!({"input": {"a": [true]}}), "must be an object"),
        (json!({"input": {"a": {"min": 2, "max": 1}}}), "least value above"),
        (json!({"inputs": {}}), "Did you mean `input`"),
    ] {
        p.edit_tool(|tool| tool["payload_constraints"] = flawed);
        refusal(&p).problem("ProjectInvalid", &[words]);
    }
    p.write("policy.json", json!({"payload_constraints": constraints}).to_string());
    p.touba(&["exec", "--output", "json", "--policy", "policy.json", "--", "true"])
        .refused("UnsupportedPolicy", &["run"]);
}

#[test]
fn each_rule_of_the_source_that_nothing_enforces_is_pointed_out_with_its_key() {
    let p = run_project();
    let rules = "tool Do\n    requires network, filesystem_read\n    human.approve(\"Sure?\") # requires process\n    \
                 describe \"human.approve\"\ntool Risky\n    human.approve\nworkflow Main\n    let ok = human.approve(x)\n";
    p.replace("src/main.tb", "tool Do\ntool Risky\n", rules);
    let expected = [
        ["src/main.tb:11:", "`requires network`", "tool:t/Do \"network\" in `grants`"],
        ["src/main.tb:12:", "`human.approve`", "`requires_approval` to true on tool:t/Do"],
        ["src/main.tb:17:", "`human.approve`", "`requires_approval`"],
    ];
    let prepared = p.touba(&["prepare", "--mode", "write", "--json"]).json();
    for report in [prepared, p.run("hardened", &[]).json()] {
        let notes: Vec<_> = notes(&report).into_iter().filter(|note| note.starts_with("src/")).collect();
        let is_as_expected = notes.iter().zip(expected).all(|(note, words)| words.iter().all(|it| note.contains(it)));
        assert!(notes.len() == expected.len() && is_as_expected, "{notes:#?}");
    }
    let mut server = p.serve(&["--run-plan", PLAN]);
    server.result("run", json!({}));
    assert!(server.stderr().contains("`human.approve`"));
}

#[test]
fn a_function_for_confine_is_a_binding_with_the_same_arguments_with_or_without_the_sdk() {
    let p = run_project();
    p.write(
        "tools.py",
        "import dataclasses, datetime, touba\n@dataclasses.dataclass\nclass Stay:\n    start: datetime.date\n\
         @touba.confine(read=['out'])\nasync def later(stay: Stay, days=1) -> Stay:\n    \
         return Stay(stay.start + datetime.timedelta(days))\n\
         def add(a, b): return a + b\ndef shout(text: str, times=1): return text.upper() * times\n\
         def now(): return 0\ndef handle(request, context=None): return request\n\
         @touba.confine\ndef page(limit=10, offset=0): return [limit, offset]\n\
         def with_one(f): return __import__('functools').wraps(f)(lambda input: f(1, input))\n\
         @with_one\ndef wrapped(one, input): return [one, input]\n\
         def logged(f): return __import__('functools').wraps(f)(lambda *args, **kwargs: f(*args, **kwargs))\n\
         @logged\n@touba.confine\ndef year(day: datetime.date): return day.year\n\
         @with_one\n@touba.confine\ndef supplied(one, input): return [one, input]\n\
         def check(configuration=None, strict=False): return [configuration, strict]",
    );
    let calls = [
        ("later", json!({"stay": {"start": "2026-01-31"}, "days": 2}), json!({"start": "2026-02-02"})),
        ("later", json!({"start": "2026-01-31"}), json!({"start": "2026-02-01"})),
        ("add", json!({"b": 1, "a": 2}), json!(3)),
        ("add", json!([1, 2]), json!(3)),
        ("shout", json!({"text": "a", "times": 2}), json!("AA")),
        ("shout", json!("a"), json!("A")),
        ("now", json!({}), json!(0)),
        ("supplied", json!({"input": 2}), json!([1, {"input": 2}])),
        ("check", json!({"port": 80}), json!([{"port": 80}, false])),
        ("year", json!({"day": "2026-01-31"}), json!(2026)),
        ("page", json!({"offset": 5}), json!([10, 5])),
        ("wrapped", json!({"input": 2}), json!([1, {"input": 2}])),
        // A function that can take its input whole gets it so.
        ("handle", json!({"request": 1}), json!({"request": 1})),
    ];
    p.write_entry("return [run.call(f'tool:t/{name}', input) for name, input in run.input]");
    let input = json!(calls.iter().map(|(name, input, _)| json!([name, input])).collect::<Vec<_>>()).to_string();
    let copy = format!("cp -r {}/../sdk/python/src/touba .", env!("CARGO_MANIFEST_DIR"));
    for code in [json!([]), json!(["touba"])] {
        p.edit("touba.manifest.json", |manifest| {
            for (name, ..) in &calls {
                manifest["bindings"][format!("tool:t/{name}")] = json!({"sandbox": {"required": true, "code_paths": code},
                    "handler": {"kind": "function", "path": "tools.py", "function": name}});
            }
        });
        let expected: Value = calls.iter().map(|(_, _, result)| result.clone()).collect();
        assert_eq!(p.prepare().run("default", &["--input", &input]).completed(), expected);
        Run::of(std::process::Command::new("sh").args(["-c", &copy]).current_dir(&p.dir)).succeeded();
    }
}

#[test]
fn a_further_key_does_not_get_a_value_past_a_constraint_and_trusted_code_gets_no_stand_in_for_confine() {
    let p = run_project();
    p.write("tool.py", "import touba\n@touba.confine\ndef handle(order: dict): return order['cents']");
    p.edit_tool(|tool| tool["payload_constraints"] = json!({"input": {"order.cents": {"max": 100}}}));
    p.write_entry("return [code(do, {'order': {'cents': 1}}), code(do, {'order': {'cents': 1}, 'cents': 999})]");
    assert_eq!(p.prepare().run("default", &[]).completed(), json!([null, "ToolHandlerProcessError"]));
    p.edit_tool(|tool| tool["sandbox"]["required"] = false.into());
    assert_eq!(p.prepare().run("default", &["--allow-unconfined"]).completed()[0], "ToolHandlerNonZeroExit");
}

#[test]
fn the_input_chooses_neither_the_configuration_nor_how_a_function_with_any_names_is_called() {
    let p = run_project();
    p.write(
        "tool.py",
        "import functools, touba\ndef named(to: str, *, configuration, **extra): return configuration\n\
         def logged(f): return functools.wraps(f)(lambda *args, **kwargs: f(*args, **kwargs))\n\
         @logged\ndef wrapped(call, configuration): return configuration\n\
         @touba.confine\ndef rest(order, **rest): return order",
    );
    p.edit("touba.manifest.json", |manifest| {
        for (name, function) in [("tool:t/Do", "named"), ("agent:t/Helper", "wrapped"), ("provider:model", "rest")] {
            manifest["bindings"][name]["handler"]["function"] = function.into();
            manifest["bindings"][name]["configuration"] = 7.into();
        }
    });
    p.write_entry(
        "return [do({'to': 'a'}), code(do, {'to': 'a', 'configuration': 8}), helper(0), code(model, {'cents': 1})]",
    );
    let failed = "ToolHandlerProcessError";
    assert_eq!(p.prepare().run("default", &[]).completed(), json!([7, failed, 7, failed]));
}

#[test]
fn the_input_sets_no_configuration_that_the_manifest_leaves_out_or_that_is_the_only_parameter() {
    let p = run_project();
    p.write(
        "tool.py",
        "def absent(to: str, cc, configuration='own'): return configuration\n\
         def only(*, configuration): return configuration\ndef whole(configuration): return configuration\n\
         def first(configuration, to): return configuration",
    );
    p.edit("touba.manifest.json", |manifest| {
        for (name, function) in [("tool:t/Do", "absent"), ("agent:t/Helper", "only"), ("provider:model", "whole")] {
            manifest["bindings"][name]["handler"]["function"] = function.into();
        }
        manifest["bindings"]["tool:t/First"] = manifest["bindings"]["tool:t/Do"].clone();
        manifest["bindings"]["tool:t/First"]["handler"]["function"] = "first".into();
        manifest["bindings"]["agent:t/Helper"]["configuration"] = 7.into();
    });
    p.write_entry(
        "mine = {'configuration': 8}\nreturn [do(['a', 'b']), code(do, ['a', 'b', 8]), code(do, {'to': 'a', 'cc': 'b', **mine}), \
         helper({}), code(helper, mine), model(mine), code(lambda it: run.call('tool:t/First', it), {'to': 'a', **mine})]",
    );
    let failed = "ToolHandlerProcessError";
    let expected = json!(["own", failed, failed, 7, failed, {"configuration": 8}, failed]);
    assert_eq!(p.prepare().run("default", &[]).completed(), expected);
}

#[test]
fn a_trusted_function_keeps_the_sandbox_of_its_own_decorator() {
    let p = run_project();
    let copy = format!("cp -r {}/../sdk/python/src/touba .", env!("CARGO_MANIFEST_DIR"));
    Run::of(std::process::Command::new("sh").args(["-c", &copy]).current_dir(&p.dir)).succeeded();
    p.write_entry("return do({'path': 'touba.project.json'})");
    p.edit_tool(|tool| tool["sandbox"] = json!({"required": false}));
    for (decorator, is_visible) in [("@touba.confine", false), ("", true)] {
        p.write(
            "tool.py",
            format!("import os, touba\n{decorator}\ndef handle(path: str): return os.path.exists(path)"),
        );
        assert_eq!(p.prepare().run("default", &["--allow-unconfined"]).completed(), is_visible);
    }
}

#[test]
fn a_confined_function_may_take_a_pydantic_model_or_be_javascript() {
    let p = run_project();
    p.write(
        "tool.py",
        "import pydantic, touba\nclass Query(pydantic.BaseModel):\n    n: int\n\
         @touba.confine\ndef handle(query: Query) -> Query: return Query(n=query.n + 1)",
    );
    p.write(
        "tool.mjs",
        "import { confine } from 'touba';\nexport default confine(({ n }) => n * 2, { read: ['out'] });",
    );
    let copy = format!("mkdir node_modules; cp -r {}/../sdk/js node_modules/touba", env!("CARGO_MANIFEST_DIR"));
    Run::of(std::process::Command::new("sh").args(["-c", &copy]).current_dir(&p.dir)).succeeded();
    p.edit("touba.manifest.json", |manifest| {
        let python = &mut manifest["bindings"]["tool:t/Do"]["sandbox"];
        (python["interpreter"], python["packages"]) = (installed("sdk-venv/bin/python").into(), json!(["pydantic"]));
        let javascript = &mut manifest["bindings"]["agent:t/Helper"];
        (javascript["handler"]["path"], javascript["sandbox"]["packages"]) = ("tool.mjs".into(), json!(["touba"]));
    });
    p.write_entry("return helper(do({'n': 1}))");
    assert_eq!(p.prepare().run("default", &[]).completed(), 4);
}

#[test]
fn a_reference_inside_a_string_is_pointed_out_with_the_expose_that_was_meant() {
    let p = run_project();
    p.write_entry("order = do({'cents': 1})\nhelper([order, order['$ref']])\nreturn order");
    assert!(notes(&p.prepare().run("hardened", &[]).ended("completed", "")).is_empty());

    p.write_entry(
        "part = {'$ref': do({'cents': 1})['$ref'], 'pointer': '/cents'}\n\
         model(f'Look at {run.input}')\nreturn f'total: {part}'",
    );
    let report = p.prepare().run("hardened", &[]).ended("completed", "");
    let [of_input, of_result] = notes(&report)[..] else { panic!("{report}") };
    assert!(
        of_input.contains("provider:model") && of_input.contains("one part, to the `expose` of the entry"),
        "{of_input}"
    );
    assert!(of_result.contains(r#"add "/cents" to the `expose` of tool:t/Do"#), "{of_result}");
}

#[test]
fn verify_finds_a_stored_value_that_was_changed_or_removed_and_accepts_a_purge() {
    let p = run_project();
    p.write_entry("do('result')\nreturn 0");
    p.prepare().run("hardened", &[]).completed();
    assert_eq!(p.journal("verify", &[]).succeeded().json()["values"], 3);
    p.sh("cp -a .touba ../good").succeeded();
    for (change, words) in [
        ("sed -i s/result/forged/ *", "not the one that the journal names"),
        ("rm $(grep -l result *)", "no purge is on record"),
        ("rm -r ../values", "no purge is on record"),
    ] {
        p.sh(&format!("rm -r .touba; cp -a ../good .touba; cd .touba/runs/*/values; {change}")).succeeded();
        p.journal("verify", &[]).problem("RunJournalInvalid", &[words]);
    }
    p.journal("purge", &[]).succeeded();
    assert_eq!(p.journal("verify", &[]).succeeded().json()["purged"], true);
}

#[test]
fn an_approval_shows_letters_as_letters_and_a_resume_names_code_that_was_edited() {
    let p = run_project();
    p.write_entry("return risky(run.input)");
    p.prepare()
        .run("default", &["--input", r#""M\u00fcller हिन्दी \u202e\u00a0\u3164""#])
        .ended("pending_approval", "ApprovalRequired");
    let shown = p.touba(&["approve", touba_tests::CHECKPOINT, "--yes"]).succeeded().stdout;
    assert!(shown.contains(r#""Müller हिन्दी \u202e\u00a0\u3164""#), "{shown}");
    p.write("tool.py", p.read("tool.py") + "# edited\n");
    let report = p.run("default", &["--resume"]).ended("completed", "");
    assert!(notes(&report)[0].ends_with("edited since it began: tool.py."), "{report}");
    assert!(p.read(&p.journal_path()).contains(r#""edited":["tool.py"]"#));
}
