//! Who gets to see data and secrets.

use serde_json::json;
use touba_tests::{CHECKPOINT, Project, Run, on_every_host, on_run_hosts, run_project};

const MARK: &str = "Sesame4711";

/// The files beneath a directory that hold the mark.
fn holders(p: &Project, directory: &str) -> Vec<String> {
    p.sh(&format!("grep -rl {MARK} {directory}")).stdout.lines().map(String::from).collect()
}

#[test]
fn a_tools_result_reaches_no_entry_provider_journal_or_trace() {
    on_run_hosts(|p| {
        p.write("out/data", MARK);
        p.edit_tool(|tool| tool["expose"] = json!(["/count", "/absent"]));
        p.write_entry(
            "found = do({'code': \"{'count': 2, 'rows': [open('out/data').read(), 10**30]}\"})\n\
             row = {**found, 'pointer': '/rows/0'}\n\
             code(do, {'code': '{}[call[\"key\"]]', 'key': row})\n\
             asked = model({'seen': [run.input, found, helper(row)], 'part': row})\n\
             return risky([asked['part'], {**found, 'pointer': '/rows/1'}])",
        );
        let flags =
            ["--input", r#"{"request": "r", "more": "Sesame4711"}"#, "--handler-diagnostics", ".touba/diagnostics"];
        let run = Run::of(p.prepare().run_command("hardened", &flags).env("TOUBA_LOG", "trace"));
        run.ended("pending_approval", "ApprovalRequired");
        assert!(run.stderr.contains("starting bubblewrap") && !(run.stdout + &run.stderr).contains(MARK));
        assert!(p.read(".touba/diagnostics").contains("KeyError"));

        let (effects, asked) = (p.effects(), p.effects()[3].1.clone());
        assert!(effects[1].1["key"] == MARK && effects[2].1 == MARK && !asked.to_string().contains(MARK));
        assert_eq!(asked["seen"][0]["exposed"], json!({"/request": "r"}));
        let found = &asked["seen"][1];
        assert_eq!(*found, json!({"$ref": found["$ref"], "kind": "object", "size": 65, "exposed": {"/count": 2}}));
        assert!(holders(p, ".touba").iter().all(|file| file.contains("/values/")) && !holders(p, ".touba").is_empty());

        p.touba(&["approve", CHECKPOINT, "--yes"]).succeeded();
        assert!(
            p.run("hardened", &["--resume"])
                .succeeded()
                .stdout
                .contains(r#"["Sesame4711",1000000000000000000000000000000]"#)
        );
        p.journal("purge", &[]).succeeded();
        assert_eq!(holders(p, ".touba"), [""; 0]);
        p.journal("verify", &[]).succeeded();
        p.journal("replay", &[]).problem("RunValuesPurged", &[]);

        // The control: outside the hardened profile, the provider is sent the data.
        p.write_entry("model(do({'code': \"open('out/data').read()\"}))");
        p.prepare().run("default", &[]).completed();
        assert_eq!(p.effects().pop().unwrap().1, MARK);
    });
}

#[test]
fn a_reference_cannot_be_guessed_borrowed_or_blown_up() {
    let p = run_project();
    p.write_entry("return do(1)['$ref']");
    let name = p.prepare().run("hardened", &[]).completed();
    p.write_entry(&format!(
        "one, same, big = do(1), do(1), do({{'code': \"'x' * 600_000\"}})\n\
         wrong = [{{'$ref': {name}}}, {{**one, 'pointer': '/a'}}, {{**one, 'pointer': 0}}, {{**one, 'pointr': ''}}, [big, big]]\n\
         return [one['$ref'] == same['$ref'], [code(do, input) for input in wrong], do({{'$ref': '#/schema'}})]"
    ));
    let invalid = "OpaqueRefInvalid";
    let report = p.prepare().run("hardened", &[]).ended("completed", "");
    assert_eq!(
        report["value"],
        json!([false, [invalid, invalid, invalid, invalid, "ToolHandlerPayloadTooLarge"], {"$ref": "#/schema"}])
    );
    assert!(report["usage"]["steps"] == 9 && p.effects().len() == 5);
}

#[test]
fn a_secret_reaches_only_its_binding_and_no_result_or_record() {
    on_run_hosts(|p| {
        p.edit_tool(|tool| {
            tool["grants"].as_array_mut().unwrap().push("secret_read".into());
            tool["secrets"] = json!(["KEY"]);
        });
        p.write("out/copy", MARK);
        p.write_entry(
            "look = {'code': \"[os.environ.get('KEY'), os.environ.get('KEY', '')[::-1], open('out/copy').read()]\"}\n\
             return [do(look), helper(look), os.environ.get('KEY'), run.input]",
        );
        for profile in ["default", "hardened"] {
            let run = Run::of(p.prepare().run_command(profile, &["--input", r#""Sesame4711""#]).env("KEY", MARK));
            let gone = "[redacted]";
            assert_eq!(run.completed(), json!([[gone, "1174emaseS", gone], [null, "", gone], null, gone]));
            assert_eq!(holders(p, ".touba"), [""; 0]);
        }
        p.write_entry("do({'code': 'time.sleep(600)'})");
        p.replace("src/main.tb", "600000", "2000");
        Run::of(p.prepare().run_command("default", &[]).env("KEY", MARK)).ended("failed", "RunTimeBudgetExceeded");
        p.touba_with(("KEY", MARK), &["resolve", &p.run_id().unwrap(), "--done", r#""Sesame4711""#]).succeeded();
        assert_eq!(holders(p, ".touba"), [""; 0]);
    });
}

#[test]
fn a_secret_is_redacted_when_it_is_split_across_reads() {
    on_every_host(|p| {
        let drip = "import os, time\ndef drip(to, text):\n    for c in text: os.write(to, c.encode()); time.sleep(0.002)\nkey = os.environ['KEY']\n";
        p.write("exec.py", format!("{drip}drip(1, f'a {{key}} Ses'); drip(2, key)"));
        p.write(
            "call.py",
            format!(
                "{drip}drip(2, key); drip(1, '{{\"ok\": true, \"value\": \"%s\"}}' % key.replace('S', '\\\\u0053'))"
            ),
        );
        let run = |words: &str| p.touba_with(("KEY", MARK), &words.split(' ').collect::<Vec<_>>()).succeeded();
        let streamed = run("exec --secret KEY python3 exec.py");
        assert_eq!((streamed.stdout.as_str(), streamed.stderr.as_str()), ("a [redacted] Ses", "[redacted]"));
        assert_eq!(run("exec --secret KEY --output json python3 exec.py").json()["stdout"], "a [redacted] Ses");
        let called = run("call --secret KEY --show-stderr -- python3 call.py");
        assert!(called.stderr == "[redacted]" && called.json()["value"] == "[redacted]");
        assert_eq!(run("exec --env KEY=Sesame4711 python3 exec.py").stderr, MARK);
        p.touba(&["call", "--secret", "KEY", "--", "true"]).refused("EnvironmentInvalid", &["KEY is not set"]);
    });
}
