//! The fixed list of commands: their output, their list, and cancelling them.

use nix::sys::signal::Signal;
use serde_json::json;
use touba_tests::{eventually, project, run_project};

use super::client::{assert_says, stored};
use super::{HOSTILE, Studio, TOKEN};

#[test]
fn only_the_listed_commands_run_and_only_with_their_own_keys() {
    let p = run_project();
    let studio = Studio::on(&p);
    for order in [
        json!({"command": "sh", "project": "p"}),
        json!({"command": "probe; touch x"}),
        json!({"command": "probe", "args": ["x"]}),
        json!({"command": "prepare"}),
        json!({"command": "run", "project": "p"}),
        json!({"command": "run", "project": "p", "profile": "../../x"}),
        json!({"command": "run", "project": "p", "run_id": "a", "input": null}),
        json!({"command": "run", "project": "p", "profile": "default", "allow_unconfined": true}),
        json!({"command": "verify", "project": "p", "run_id": "../a"}),
    ] {
        studio.post("commands", order).refused(400, "StudioRequestInvalid");
    }
    assert_eq!(studio.get("commands").ok()["items"], json!([]));

    assert_eq!(studio.run("probe", json!({}), "succeeded")["metadata"]["probe"]["available"], true);
    assert_says(&studio.run("run", json!({"profile": "default"}), "refused"), &["RunPlanInvalid"]);
    assert_says(&studio.run("gates", json!({"gate": "$(touch x)"}), "failed"), &["GateUnknown"]);
    assert_says(&studio.run("prepare", json!({"profile": "hardend"}), "failed"), &["`hardened`"]);
    let prepared = studio.run("prepare", json!({}), "succeeded");
    assert!(prepared["duration_ms"].is_u64() && !p.exists("x"));
    p.touba(&["prepare", "--mode", "check"]).succeeded();

    let ids = |query: &str| {
        let page = studio.get(&format!("commands?{query}")).ok();
        json!([page["items"].as_array().unwrap().iter().map(|it| &it["id"]).collect::<Vec<_>>(), page["next"]])
    };
    assert_eq!(ids("limit=2"), json!([[5, 4], "4"]));
    assert_eq!(ids("limit=2&before=4&project=p"), json!([[3, 2], null]));
    assert_eq!(ids("command=probe"), json!([[1], null]));
}

#[test]
fn a_host_that_cannot_confine_shows_the_remedy_runs_nothing_and_still_edits() {
    let p = run_project();
    p.prepare();
    let studio = Studio::around(&p, Studio::command(&p, &[]).env("TOUBA_MAX_LANDLOCK_ABI", "2"));
    assert_says(&studio.run("probe", json!({}), "failed"), &["remedy: ", "6.2"]);
    studio.run("run", json!({"profile": "default"}), "refused");
    assert_eq!(studio.get("projects/p/rights").ok()["problem"]["code"], "HandlerSandboxUnavailable");
    studio.save("notes", "x").ok();
    assert!(p.effects().is_empty());
}

#[test]
fn gates_are_confined_and_their_output_is_text_without_secrets_and_bounded() {
    let p = project();
    p.touba(&["init"]).succeeded();
    p.write("../private", "private");
    p.write("leak", "key-of-the\nmachine");
    p.write("hostile", HOSTILE);
    let gate = |code: &str| json!({"command": "python3", "args": ["-c", code]});
    p.edit("touba.project.json", |file| {
        file["harness"] = json!({"sandbox": {"max_output_bytes": 4 << 20}, "gates": {
            "a": gate("import os; print(open('hostile').read(), open('leak').read(), os.environ)"),
            "b": gate("print(open('../private').read())"),
            "c": gate("print('é\\n' * 500_000)"),
        }})
    });
    let studio = Studio::around(
        &p,
        Studio::command(&p, &[]).env("LOCAL_API_KEY", "succeeded").env("ANY_API_KEY", "key-of-the\nmachine"),
    );
    let one = studio.run("gates", json!({"gate": "a"}), "succeeded");
    assert_says(&one, &["<img src=x onerror=alert(1)>\\u{1b}[31m", "\\u{202e} [redacted]", "gate a passed"]);
    let all = studio.run("gates", json!({}), "failed");
    assert_says(&all, &["FileNotFoundError", "gate b failed, with status 1", "the limit is 1 MiB"]);
    let output = all["output"].as_str().unwrap();
    assert!(output.len() < 1_049_000 && !output.contains(['\u{1b}', '\u{7}', '\u{202e}']));
    assert_eq!(all["metadata"]["gates"][2], json!({"name": "c", "passed": true}));
    assert!(stored(&p).contains("gate a passed") && !stored(&p).contains("key-of-the") && !stored(&p).contains(TOKEN));

    assert_eq!(studio.get("projects/p/file?path=leak").ok()["content"], "[redacted]");
    studio.save("leak", "[redacted] edited").refused(422, "FileUnusable");
}

#[test]
fn a_command_shows_live_keeps_its_project_to_itself_and_ends_when_cancelled_or_studio_stops() {
    let p = run_project();
    p.write_entry("do(1)\nreturn do({'code': 'time.sleep(300)'})");
    p.edit("touba.project.json", |file| {
        file["harness"]["gates"]["slow"] = json!({"command": "sh", "args": ["-c", ": > out/gate; exec sleep 300"]});
        file["harness"]["sandbox"]["allowed_commands"] = json!(["sleep"]);
    });
    p.prepare();
    let studio = Studio::on(&p);
    let begin = || {
        let id = studio.begin("run", json!({"profile": "default"}));
        let live = studio.until(id, |command| command["output"].as_str().unwrap().contains("call 1 started"));
        assert!(live["status"] == "running" && live["run_id"].is_string() && live["duration_ms"].is_null());
        id
    };
    let cancel = |id: u64| {
        studio.post(&format!("commands/{id}/cancel"), json!({})).ok();
        let command = studio.ended(id, "cancelled");
        assert_eq!(p.processes().len(), 1, "{:?}", p.processes());
        command
    };
    let id = begin();
    studio.save("touba.manifest.json", "{}").refused(409, "StudioBusy");
    studio.post("commands", json!({"command": "prepare", "project": "p"})).refused(409, "StudioBusy");
    studio.send("DELETE", "projects/p", "").refused(409, "StudioBusy");
    let run_id = cancel(id)["run_id"].take();
    assert_says(&studio.run("run", json!({"run_id": run_id}), "failed"), &["RunEffectUncertain"]);

    let gates = studio.begin("gates", json!({}));
    assert!(eventually(30, || p.exists("out/gate")));
    cancel(gates);
    studio.save("notes", "x").ok();

    let id = begin();
    studio.stop(Signal::SIGINT).succeeded();
    assert_eq!(p.processes(), []);
    let command = Studio::start(&p, &[]).ended(id, "interrupted");
    assert!(command["duration_ms"].is_u64());
    assert_says(&command, &["run stopped: RunInterrupted"]);
}
