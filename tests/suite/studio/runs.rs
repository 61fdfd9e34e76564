//! Runs, approvals and journals.

use serde_json::{Value, json};
use touba_tests::{on_run_hosts, run_project};

use super::Studio;
use super::client::{assert_says, stored};

fn decide(studio: &Studio, approval: &Value, approved: bool) -> super::client::Reply {
    let decision = json!({"call_id": approval["call_id"], "digest": approval["digest"], "approved": approved});
    studio.post(&format!("projects/p/runs/{}/decision", approval["run_id"].as_str().unwrap()), decision)
}

/// Runs an entry under the default profile, until it waits for approval.
fn with_a_waiting_run(entry: &str) -> (touba_tests::Project, Studio) {
    let p = run_project();
    p.write_entry(entry);
    let studio = Studio::on(p.prepare());
    studio.run("run", json!({"profile": "default"}), "pending_approval");
    (p, studio)
}

#[test]
fn a_signed_run_is_approved_resumed_verified_and_replayed_and_no_value_is_stored() {
    on_run_hosts(|p| {
        p.write_entry("return risky([run.input, do({'code': '\"res\" + \"ult-value\"'})])");
        p.sh("openssl genpkey -algorithm ed25519 -out ../key.pem").succeeded();
        let studio = Studio::around(p, &mut Studio::command(p, &["--signing-key", "../key.pem"]));
        studio.run("prepare", json!({}), "succeeded");
        let order =
            r#"{"command":"run","project":"p","profile":"hardened","input":["input-value",123456789012345678901]}"#;
        let id = studio.send("POST", "commands", order).ok()["id"].as_u64().unwrap();
        let run = json!({"run_id": studio.ended(id, "pending_approval")["run_id"]});
        let timeline = format!("projects/p/runs/{}", run["run_id"].as_str().unwrap());

        let approval = studio.get("approvals").ok()["items"][0].take();
        let input = r#"[["input-value",123456789012345678901],"result-value"]"#;
        assert_eq!(approval["input"].as_str().unwrap().replace(' ', ""), input);
        assert_eq!(studio.get(&timeline).ok()["approval"], approval);
        studio.run("run", run.clone(), "pending_approval");
        for key in ["digest", "call_id"] {
            let mut other = approval.clone();
            other[key] = "other".into();
            decide(&studio, &other, true).refused(409, "RunCheckpointInvalid");
        }
        assert_eq!(p.effects().len(), 1);
        decide(&studio, &approval, true).ok();
        decide(&studio, &approval, false).refused(409, "RunCheckpointInvalid");
        assert_says(&studio.run("run", run.clone(), "succeeded"), &["call 1 started", "run finished: ok"]);

        let shown = studio.get(&timeline).ok();
        assert_eq!(
            (&shown["status"], &shown["usage"]["steps"], &shown["budgets"]["max_steps"]),
            (&json!("completed"), &json!(2), &json!(100))
        );
        assert_eq!(studio.get(&format!("{timeline}?from=2")).ok()["records"][0], shown["records"][2]);
        assert!(studio.get(&format!("{timeline}/result")).body.contains("result-value") && p.effects().len() == 2);
        assert_says(
            &studio.run("verify", run.clone(), "succeeded"),
            &["All records are signed", "that Studio saw written"],
        );
        assert_says(&studio.run("replay", run, "succeeded"), &["the same 2 calls"]);
        assert_eq!(
            studio.get("approvals").ok(),
            json!({"items": [], "to_resume": [], "unreadable": [], "problems": []})
        );
        let all = stored(p);
        assert!(all.contains("run finished") && !all.contains("input-value") && !all.contains("result-value"));
    });
}

#[test]
fn a_journal_that_was_edited_or_put_back_is_neither_shown_nor_decided_nor_resumed() {
    let p = run_project();
    p.write_entry("return risky(1)");
    p.prepare();
    let studio = Studio::on(&p);
    let run = json!({"run_id": studio.run("run", json!({"profile": "hardened"}), "pending_approval")["run_id"]});
    let approval = studio.get("approvals").ok()["items"][0].take();
    p.sh("cp -a .touba ../earlier").succeeded();
    decide(&studio, &approval, true).ok();
    let swap = || p.sh("mv .touba ../x; mv ../earlier .touba; mv ../x ../earlier").succeeded();
    swap();
    decide(&studio, &approval, false).refused(422, "RunJournalInvalid");
    swap();
    studio.run("run", run.clone(), "succeeded");
    studio.run("verify", run.clone(), "succeeded");

    let is_distrusted = |words: &str| {
        studio.get(&format!("projects/p/runs/{}", p.run_id().unwrap())).refused(422, "RunJournalInvalid");
        decide(&studio, &approval, true).refused(422, "RunJournalInvalid");
        assert_eq!(studio.get("projects/p/runs").ok()["items"][0]["status"], json!(null));
        for command in ["verify", "run", "replay"] {
            assert_says(&studio.run(command, run.clone(), "failed"), &[words]);
        }
    };
    p.replace(&p.journal_path(), "\"approved\":true", "\"approved\":false");
    is_distrusted("was changed");
    p.sh("rm -r .touba; mv ../earlier .touba").succeeded();
    p.journal("verify", &[]).succeeded();
    is_distrusted("put back");
    assert!(studio.get("approvals").ok()["problems"][0]["code"] == "RunJournalInvalid" && p.effects().len() == 1);
}

#[test]
fn a_run_of_the_command_line_waits_beside_studios_and_can_be_rejected() {
    let p = run_project();
    p.write_entry("return risky(1)");
    p.prepare().run("hardened", &[]).ended("pending_approval", "ApprovalRequired");
    let studio = Studio::on(&p);
    studio.run("run", json!({"profile": "hardened"}), "pending_approval");
    let approvals = studio.get("approvals").ok()["items"].take();
    decide(&studio, &approvals[0], false).ok();
    let resumed = studio.run("run", json!({"run_id": approvals[0]["run_id"]}), "failed");
    assert_eq!(resumed["metadata"]["error"]["code"], "ApprovalRejected");
    let listed = studio.get("projects/p/runs").ok()["items"].take();
    assert_eq!([&listed[0]["status"], &listed[1]["status"]], ["pending_approval", "failed"]);
    assert!(p.effects().is_empty() && !p.exists(touba_tests::CHECKPOINT));
}

#[test]
fn a_run_with_a_link_in_it_is_not_read_and_one_that_cannot_go_on_is_not_approved() {
    let p = run_project();
    p.write_entry("return risky(1)");
    p.prepare().run("hardened", &[]).ended("pending_approval", "ApprovalRequired");
    let (studio, id) = (Studio::on(&p), p.run_id().unwrap());
    let approval = studio.get("approvals").ok()["items"][0].take();
    for name in ["runs/ID", "runs/ID/journal.jsonl", "runs/ID/values", "runs/ID/values/salt.json", "heads/ID.json"] {
        let path = format!(".touba/{}", name.replace("ID", &id));
        p.sh(&format!("mv {path} ../moved; ln -s $(realpath ../moved) {path}")).succeeded();
        assert_eq!(studio.get("approvals").ok()["problems"][0]["code"], "RunJournalInvalid", "{name}");
        decide(&studio, &approval, true).refused(422, "RunJournalInvalid");
        p.sh(&format!("rm {path}; mv ../moved {path}")).succeeded();
    }
    p.write_entry("return risky(2)");
    p.prepare();
    assert!(approval["stale"] == false && studio.get("approvals").ok()["items"][0]["stale"] == true);
    decide(&studio, &approval, true).refused(422, "RunReplayDiverged");
    decide(&studio, &approval, false).ok();
}

#[test]
fn a_key_that_serde_json_reserves_reaches_the_handler_and_the_result() {
    let p = run_project();
    p.write_entry("return do(run.input)");
    let studio = Studio::on(&p);
    studio.run("prepare", json!({}), "succeeded");
    let input = json!({"v": {"$serde_json::private::RawValue": "12"}});
    let run = studio.run("run", json!({"profile": "default", "input": input}), "succeeded");
    let result = studio.get(&format!("projects/p/runs/{}/result", run["run_id"].as_str().unwrap())).ok();
    assert_eq!(result["value"], input.to_string());
}

#[test]
fn records_that_were_added_elsewhere_stay_unproved_after_studio_adds_its_own() {
    let p = run_project();
    p.write_entry("return [risky(1), risky(2)]");
    let studio = Studio::on(p.prepare());
    let run = json!({"run_id": studio.run("run", json!({"profile": "default"}), "pending_approval")["run_id"]});
    let is_genuine =
        || studio.get(&format!("projects/p/runs/{}", p.run_id().unwrap())).ok()["verdict"]["genuine"] == true;
    decide(&studio, &studio.get("approvals").ok()["items"][0], true).ok();
    studio.run("run", run.clone(), "pending_approval");
    assert!(is_genuine());
    p.sh("touba approve .touba/pending-*.json --yes").succeeded();
    studio.run("run", run, "succeeded");
    assert!(!is_genuine());
}

#[test]
fn a_waiting_run_whose_record_is_damaged_cannot_go_on_and_can_be_closed() {
    let (p, studio) = with_a_waiting_run("do('result')\nreturn risky(1)");
    p.sh("sed -i s/result/forged/ .touba/runs/*/values/*").succeeded();
    assert_eq!(studio.get("approvals").ok()["items"][0]["outlook"]["blocked"]["code"], "RunJournalInvalid");
    decide(&studio, &studio.get("approvals").ok()["items"][0], true).refused(422, "RunJournalInvalid");
    p.replace(&p.journal_path(), "t/Do", "t/No");
    assert_eq!(studio.get("approvals").ok()["unreadable"][0]["state"], "damaged");
    studio.post(&format!("projects/p/runs/{}/close", p.run_id().unwrap()), json!({})).ok();
    assert_eq!(studio.get("approvals").ok()["problems"], json!([]));
}

#[test]
fn a_run_of_an_outside_runtime_is_not_offered_to_the_projects_entry() {
    let p = run_project();
    let mut server = p.prepare().serve(&["--run-plan", ".touba/build/default/touba.run-plan.json"]);
    server.result("call", json!({"ref": "tool:t/Risky"}));
    server.finish();
    let studio = Studio::on(&p);
    assert_eq!(studio.get("approvals").ok()["items"][0]["outlook"]["driven_from_outside"], true);
    assert!(p.touba(&["approve", touba_tests::CHECKPOINT, "--yes"]).succeeded().stdout.contains("`touba serve …"));
    assert_says(&studio.run("run", json!({"run_id": p.run_id()}), "failed"), &["another program drives this run"]);
    assert!(p.effects().is_empty());
}

#[test]
fn closing_says_ok_only_if_the_run_cannot_go_on_and_a_purged_run_is_not_called_damaged() {
    let (p, studio) = with_a_waiting_run("return risky(1)");
    let (journal, close) = (p.journal_path(), format!("projects/p/runs/{}/close", p.run_id().unwrap()));
    // Unlike a mode, this keeps root from reading it too.
    p.sh(&format!("mv {journal} ../kept; mkdir {journal}")).succeeded();
    assert_eq!(studio.post(&close, json!({})).json()["error"]["code"], "RunStorageFailed");
    p.sh(&format!("rmdir {journal}; mv ../kept {journal}; cd .touba/runs/*/values; mkdir stray")).succeeded();
    studio.post(&close, json!({})).refused(422, "RunJournalInvalid");
    p.sh("rmdir .touba/runs/*/values/stray").succeeded();
    assert_eq!(studio.get("approvals").ok()["items"].as_array().unwrap().len(), 1);

    p.journal("purge", &[]).succeeded();
    assert_eq!(studio.get("approvals").ok()["unreadable"][0]["state"], "stopped");
    studio.post(&close, json!({})).ok();
    assert_eq!(studio.get("approvals").ok()["unreadable"], json!([]));
}

#[test]
fn a_journal_that_is_swapped_while_its_run_is_admitted_is_not_resumed() {
    let p = run_project();
    p.write_entry("return code(risky, 1)");
    // Admission starts bubblewrap, after Studio has verified the journal and before the run locks it.
    let swap = format!("(cd {}; [ ! -d ../swap ] || /bin/cp -r ../swap/runs ../swap/heads .touba)", p.text("."));
    let bwrap = p.wrap_bwrap(&swap);
    let studio = Studio::around(p.prepare(), Studio::command(&p, &[]).env("TOUBA_BWRAP_COMMAND", bwrap));
    studio.run("run", json!({"profile": "hardened"}), "pending_approval");
    p.sh("cp -a . ../copy; cd ../copy; touba approve .touba/pending-*.json --yes").succeeded();
    decide(&studio, &studio.get("approvals").ok()["items"][0], false).ok();
    p.sh("mv ../copy/.touba ../swap").succeeded();
    assert_says(&studio.run("run", json!({"run_id": p.run_id()}), "refused"), &["changed since it was verified"]);
    assert!(p.effects().is_empty());
    studio.get(&format!("projects/p/runs/{}", p.run_id().unwrap())).refused(422, "RunJournalInvalid");
}

#[test]
fn a_resume_is_refused_if_code_was_edited_after_the_run_was_shown() {
    let (p, studio) = with_a_waiting_run("return risky(1)");
    decide(&studio, &studio.get("approvals").ok()["items"][0], true).ok();
    p.write("tool.py", p.read("tool.py") + "# edited\n");
    let order = json!({"command": "run", "project": "p", "run_id": p.run_id(), "edited": []});
    studio.post("commands", order).refused(409, "RunCheckpointInvalid");
    studio.run("run", json!({"run_id": p.run_id(), "edited": ["tool.py"]}), "succeeded");
}
