//! In Chromium, with Studio as an ordinary user: whatever goes wrong, the operator has a way on, and no false green light.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::json;
use touba_tests::{Project, Running, eventually, run_project};

use super::browser::{drive, script_in};
use super::client::assert_says;
use super::{Studio, TOKEN};
use crate::network::{KEY, Web, make_certificates};

const SCRIPT: &str = include_str!("operator.mjs");
/// This call sleeps until the file `out/go` is there.
const SLOW: &str = "do({'who': helper('Müller'), 'code': '[time.sleep(0.05) for _ in iter(lambda: os.path.exists(\"out/go\"), True)] and 0'})";

fn link(studio: &Studio) -> String {
    format!("http://127.0.0.1:{}/#token={TOKEN}", studio.port)
}

/// Runs one of the parts of `operator.mjs` on the project `p`.
fn perform(p: &Project, studio: &Studio, part: &str) {
    drive(p, SCRIPT, &[&link(studio), &p.text("."), part]);
}

fn set_up(entry: &str) -> (Project, Studio) {
    let p = run_project();
    p.write_entry(entry);
    let studio = Studio::on(p.prepare());
    (p, studio)
}

/// Starts a run, and gives its command once the slow call has begun.
fn begin_slowly(p: &Project, studio: &Studio) -> u64 {
    let (before, id) = (p.effects().len(), studio.begin("run", json!({"profile": "hardened", "input": {"n": 7}})));
    assert!(eventually(30, || p.effects().len() == before + 2));
    id
}

#[test]
fn a_call_that_was_cut_short_is_retried_or_recorded_as_done() {
    let (p, studio) = set_up(&format!("return [{SLOW}]"));
    for _ in 0..2 {
        let id = begin_slowly(&p, &studio);
        studio.post(&format!("commands/{id}/cancel"), json!({})).ok();
        studio.ended(id, "cancelled");
    }
    let route = format!("projects/p/runs/{}/resolve", p.run_id().unwrap());
    let call_id = format!("{}-1", p.run_id().unwrap());
    studio.post(&route, json!({"call_id": call_id})).refused(400, "StudioRequestInvalid");
    studio
        .post(&route, json!({"call_id": call_id, "retry": true, "version": "old"}))
        .refused(409, "RunCheckpointInvalid");
    p.write("out/go", "");
    perform(&p, &studio, "settling");
    assert_eq!(p.effects().len(), 5);
}

#[test]
fn a_page_follows_a_run_through_a_restart() {
    let (p, studio) = set_up(&format!("return [{SLOW}]"));
    begin_slowly(&p, &studio);
    let mut node = Command::new("node");
    node.arg(script_in(&p, SCRIPT)).args([&link(&studio), &p.text("."), "restarting"]);
    let mut browser = Running::start(node.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut lines = BufReader::new(browser.0.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "stop");
    let port = studio.port.to_string();
    studio.stop(Signal::SIGKILL);
    assert_eq!(lines.next().unwrap().unwrap(), "start");
    let mut again = p.command("touba", &["studio", "--port", &port, "--data-dir", "../data"]);
    let _studio = Studio::of(again.env("TOUBA_STUDIO_TOKEN", TOKEN));
    writeln!(browser.0.stdin.take().unwrap()).unwrap();
    assert_eq!(browser.finish().status, 0);
}

#[test]
fn a_tool_that_is_edited_while_its_call_waits_brings_a_warning_first() {
    let (p, studio) = set_up("return risky('M\\u00fcller\\u00a0')");
    for profile in ["hardened", "default"] {
        studio.run("run", json!({"profile": profile}), "pending_approval");
    }
    let shown = studio.get("approvals").ok()["items"][1].take();
    p.write("tool.py", p.read("tool.py") + "# edited\n");
    let route = format!("projects/p/runs/{}/decision", shown["run_id"].as_str().unwrap());
    for approved in [true, false] {
        let decision =
            json!({"call_id": shown["call_id"], "digest": shown["digest"], "approved": approved, "edited": []});
        studio.post(&route, decision).refused(409, "RunCheckpointInvalid");
    }
    perform(&p, &studio, "editing");
    assert_eq!(p.effects().len(), 1);
}

#[test]
fn a_run_that_is_approved_while_another_works_stays_in_sight_and_a_rejection_is_no_crash() {
    let (p, studio) = set_up(&format!("return {SLOW} if run.input['size'] > 2 else [risky(1), risky(2)]"));
    studio.run("run", json!({"profile": "hardened"}), "pending_approval");
    begin_slowly(&p, &studio);
    perform(&p, &studio, "queueing");
}

#[test]
fn a_signed_run_can_be_closed_without_its_key_and_still_verifies() {
    let p = run_project();
    p.write_entry("return risky(1)");
    p.sh("openssl genpkey -algorithm ed25519 -out ../key.pem; openssl pkey -in ../key.pem -pubout -out ../public.pem")
        .succeeded();
    p.prepare().run("hardened", &["--signing-key", "../key.pem"]).ended("pending_approval", "ApprovalRequired");
    let (studio, route) = (Studio::on(&p), format!("projects/p/runs/{}", p.run_id().unwrap()));
    let shown = studio.get(&route).ok();
    assert!(shown["outlook"]["blocked"]["code"] == "RunKeyInvalid" && shown["verdict"]["genuine"] == false, "{shown}");
    studio.post(&format!("{route}/close"), json!({})).ok();
    assert!(studio.get(&route).ok()["state"] == "closed" && !p.exists(touba_tests::CHECKPOINT));
    assert_eq!(p.journal("verify", &["--public-key", "../public.pem"]).succeeded().json()["unsigned_records"], 1);
    p.journal("replay", &[]).succeeded();
    p.run("hardened", &["--signing-key", "../key.pem", "--resume"]).ended("failed", "RunClosed");
    assert!(p.effects().is_empty());
}

#[test]
fn changed_rights_values_and_journals_get_no_green_light() {
    let (p, studio) = set_up("return do('result')");
    p.run("hardened", &[]).completed();
    for _ in 0..3 {
        studio.run("run", json!({"profile": "hardened"}), "succeeded");
    }
    perform(&p, &studio, "distrusting");
}

#[test]
fn history_undoes_a_removed_project_file_and_an_agents_command_in_a_plain_workspace() {
    let (p, studio) = set_up("return 0");
    p.write("../plain/notes", "old\n");
    studio.post("projects", json!({"name": "plain", "path": p.path("../plain")})).refused(422, "StudioProjectInvalid");
    p.sh("cd ../plain; touba exec --undoable --rw . --preset shell -- sh -c 'echo new > notes'").succeeded();
    perform(&p, &studio, "undoing");
    assert_eq!(p.read("../plain/notes"), "old\n");
}

#[test]
fn a_save_changes_only_what_was_edited_and_no_text_is_dropped_unasked() {
    let (p, studio) = set_up("return 0");
    p.write("odd", b"first\r\nmixed\n\xc3\xa9 \xff a\rb\r\nlast\n");
    p.write("closed/file", "");
    p.write("unreadable", "");
    p.sh("chmod 0 closed unreadable").succeeded();
    perform(&p, &studio, "saving");
    p.sh("chmod 700 closed").succeeded();
}

#[test]
fn a_project_with_a_host_and_a_secret_runs_from_a_phone_and_is_spoken_of_in_the_operators_terms() {
    let p = run_project();
    make_certificates(&p);
    let web = Web::start(&p, "api", Some("../good.pem"));
    p.edit_tool(|tool| {
        tool["grants"] = json!(["filesystem_write", "network", "secret_read"]);
        tool["secrets"] = json!(["MY_API_KEY"]);
        tool["sandbox"] = json!({"required": true, "write_paths": ["out"], "network_hosts": [web.host()],
            "secret_hosts": {"MY_API_KEY": [web.host()]}});
    });
    let request =
        format!("u.Request(\"https://{}/echo\", headers={{\"X-Key\": os.environ[\"MY_API_KEY\"]}})", web.host());
    p.write_entry(&format!(
        "return do({{'code': '(u := __import__(\"urllib.request\").request).urlopen({request}).status'}})"
    ));
    p.write(".env", format!("KEY={KEY}\n"));
    let mut command = Studio::command(&p, &[&format!("--secret=MY_API_KEY@{}", web.host())]);
    let studio = Studio::around(&p, command.env("MY_API_KEY", KEY).env("SSL_CERT_FILE", p.path("../ca.pem")));
    perform(&p, &studio, "phoning");
    assert!(web.log().contains(KEY));

    p.mkdir(".git");
    let refused = studio.save(".git/config", "");
    assert!(
        refused.status == 403 && refused.body.contains("another editor") && !refused.body.contains("execute_process")
    );
    p.write("agent.py", "");
    assert_says(&studio.run("run", json!({"profile": "hardened"}), "refused"), &["Review Rights, then choose Prepare"]);
}
