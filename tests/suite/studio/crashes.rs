//! What Studio has acknowledged outlasts a kill, and what it has stored outlasts a release.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use touba_tests::{Dice, eventually, project, run_project};

use super::Studio;
use super::client::assert_says;

/// The answer, if all of one arrived before the kill.
fn acknowledged(studio: &Studio, method: &str, route: &str, body: Value) -> Option<Value> {
    let reply = studio.attempt(method, route, &body.to_string()).ok()?;
    serde_json::from_str(&reply.body).ok().inspect(|_| assert_eq!(reply.status, 200, "{reply:#?}"))
}

#[test]
fn a_kill_during_writes_loses_no_save_and_no_project_that_was_acknowledged() {
    let (p, mut dice) = (project(), Dice(8));
    p.touba(&["init"]).succeeded();
    let content = |number: usize| format!("{number}\n{}", "filler\n".repeat(2000));
    p.write("file", content(0));
    let (mut studio, saved, mut projects) = (Studio::on(&p), AtomicUsize::new(0), Vec::new());
    for _ in 0..25 {
        let (mut version, before) =
            (studio.get("projects/p/file?path=file").ok()["version"].take(), saved.load(SeqCst));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for number in before + 1..before + 1000 {
                    let body = json!({"path": "file", "content": content(number), "version": version});
                    let Some(mut answer) = acknowledged(&studio, "PUT", "projects/p/file", body) else { break };
                    version = answer["version"].take();
                    saved.store(number, SeqCst);
                }
            });
            scope.spawn(|| {
                projects.extend((0..50).map_while(|_| acknowledged(&studio, "POST", "projects", json!({"name": "n"}))))
            });
            assert!(eventually(30, || saved.load(SeqCst) > before));
            std::thread::sleep(Duration::from_micros(dice.below(40_000) as u64));
            studio.process.signal(Signal::SIGKILL);
        });
        studio.process.finish();
        studio = Studio::start(&p, &[]);
        saved.fetch_add(usize::from(p.read("file") == content(saved.load(SeqCst) + 1)), SeqCst);
        assert!(p.read("file") == content(saved.load(SeqCst)));
    }
    let listed = studio.get("projects").ok()["items"].take();
    assert!(!projects.is_empty() && projects.iter().all(|project| listed.as_array().unwrap().contains(project)));
    let made = std::fs::read_dir(p.path("../data/projects")).unwrap();
    assert!(made.map(|entry| entry.unwrap().path()).all(|path| path.join("out/.gitkeep").exists()));
    let history = p.review(&["history", "list"]).json()["history"].take();
    let digests: std::collections::HashSet<_> =
        history.as_array().unwrap().iter().map(|it| &it["before"]["sha256"]).collect();
    assert!(digests.len() >= saved.load(SeqCst));
    p.touba(&["journal", "verify", "--workspace", "."]).succeeded();
}

#[test]
fn a_kill_during_a_run_leaves_no_process_marks_it_interrupted_and_keeps_what_was_shown_and_decided() {
    let (p, mut dice) = (run_project(), Dice(9));
    p.write_entry("risky(0)\ndo(1)\nreturn do({'code': 'time.sleep(300)'})");
    p.prepare();
    let mut studio = Studio::on(&p);
    for round in 0..6 {
        let run_id = studio.run("run", json!({"profile": "default"}), "pending_approval")["run_id"].take();
        let (route, approval) = (format!("projects/p/runs/{}", run_id.as_str().unwrap()), studio.get("approvals").ok());
        let decision = json!({"call_id": approval["items"][0]["call_id"], "digest": approval["items"][0]["digest"], "approved": true});
        studio.post(&format!("{route}/decision"), decision).ok();
        p.sh("rm -rf ../earlier; cp -a .touba ../earlier").succeeded();
        let id = studio.begin("run", json!({"run_id": run_id}));
        std::thread::sleep(Duration::from_millis(dice.below(80 * round + 1) as u64));
        let shown =
            studio.until(id, |command| round < 5 || command["output"].as_str().unwrap().contains("call 2 started"));
        studio.stop(Signal::SIGKILL);
        assert!(eventually(5, || p.processes().is_empty()), "{:?}", p.processes());

        studio = Studio::start(&p, &[]);
        assert_says(&studio.ended(id, "interrupted"), &[shown["output"].as_str().unwrap()]);
        let timeline = studio.get(&route).ok();
        assert!(timeline["status"] == "unfinished" && timeline.to_string().contains("call 0 approved"), "{timeline:#}");
    }
    assert!(super::client::stored(&p).contains("interrupted"));
    // With the last journal as it was before those effects, a resume would repeat them.
    p.sh("rm -r .touba; mv ../earlier .touba").succeeded();
    assert_says(&studio.run("run", json!({"run_id": p.run_id()}), "failed"), &["put back"]);
}

#[test]
fn a_worker_that_is_killed_fails_its_command_and_frees_the_project() {
    let p = run_project();
    p.write_entry("return do({'code': 'time.sleep(300)'})");
    p.prepare();
    let studio = Studio::on(&p);
    let id = studio.begin("run", json!({"profile": "default"}));
    assert!(eventually(30, || p.effects().len() == 1));
    let own = studio.process.0.id() as i32;
    let (worker, _) = p.processes().into_iter().find(|(id, name)| name == "touba" && *id != own).unwrap();
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(worker), Signal::SIGKILL).unwrap();
    assert_says(&studio.ended(id, "failed"), &["StudioWorkerLost"]);
    assert!(eventually(5, || p.processes().len() == 1));
    studio.save("notes", "x").ok();
}

/// The sample stands for what users have stored. It is never written again.
#[test]
fn a_data_directory_of_version_1_opens_whole_in_another_place() {
    let p = project();
    p.touba(&["init", "../data/projects/p"]).succeeded();
    p.write("../data/studio.db", include_bytes!("../../fixtures/studio-v1/studio.db"));
    p.write("../data/projects/p/.touba/made-by-studio", include_bytes!("../../fixtures/studio-v1/made-by-studio"));
    let studio = Studio::start(&p, &[]);
    let commands = studio.get("commands?project=p").ok()["items"].take();
    let statuses: Vec<_> = commands.as_array().unwrap().iter().map(|command| &command["status"]).collect();
    assert_eq!(statuses, ["succeeded", "succeeded", "pending_approval", "failed", "succeeded"]);
    assert!(commands[1]["metadata"]["usage"]["steps"] == 4 && commands[1]["run_id"].is_string());
    assert_says(&studio.get("commands/4").ok(), &["run finished: ok"]);
    assert_eq!(studio.get("projects/p/runs").ok()["items"][0]["run_id"], commands[1]["run_id"]);
    assert_eq!(studio.begin("probe", json!({})), 6);
    assert_eq!(studio.send("DELETE", "projects/p?delete_directory=true", "").ok()["removed_directory"], true);
}

/// Nor is this one, which is that sample after its migration.
#[test]
fn a_database_of_version_2_opens_whole() {
    let p = project();
    p.touba(&["init", "../data/projects/p"]).succeeded();
    p.write("../data/studio.db", include_bytes!("../../fixtures/studio-v2/studio.db"));
    let studio = Studio::start(&p, &[]);
    assert_eq!(studio.get("commands?project=p").ok()["items"].as_array().unwrap().len(), 5);
    assert_eq!(studio.get("projects/p/runs").ok()["items"][0]["state"], "missing");
}
