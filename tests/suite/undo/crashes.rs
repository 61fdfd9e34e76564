//! Kills and full disks.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use touba_tests::{Dice, Run, Running, eventually, on_main_hosts, project};

use super::{change, fingerprint, list, start, undo};

#[test]
fn after_a_kill_the_change_is_closed_at_once_so_later_edits_are_not_in_it() {
    on_main_hosts(|p| {
        p.write("work", "mine");
        let running = start(p, "done", "rm work; touch ../tmp/done; sleep 60");
        running.signal(Signal::SIGKILL);
        running.finish();
        assert!(eventually(10, || p.processes().is_empty()));
        p.write("later", "mine too");
        assert_eq!(list(p)[0]["interrupted"], true);
        undo(p, &[]).succeeded();
        assert!(p.read("work") == "mine" && p.exists("later"));
    });
}

#[test]
fn if_every_process_is_killed_the_next_use_finds_the_change_and_keeps_its_secret() {
    const KEY: &str = "dummy-key-0123456789";
    let p = project();
    p.write("work", "mine");
    let words =
        ["exec", "--dev", "--secret", "KEY", "--", "sh", "-c", "echo $KEY | tee $KEY > leak; rm work; sleep 60"];
    let running = Running::start(p.command("touba", &words).env("KEY", KEY));
    assert!(eventually(30, || !p.exists("work")));
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        for (id, _) in p.processes() {
            let _ = kill(Pid::from_raw(id), signal);
        }
    }
    running.finish();
    change(&p, "rm leak");
    for id in ["1", "2"] {
        let shown = p.touba(&["changes", "show", id]).succeeded();
        assert!(!shown.stdout.contains(KEY) && shown.stderr.contains("Set KEY"), "{shown:?}");
        let shown = p.touba_with(("KEY", KEY), &["changes", "show", id]).stdout;
        assert!(shown.contains("[redacted]") && !shown.contains(KEY), "{shown}");
    }
    assert!(!undo(&p, &["--since", "1"]).succeeded().stdout.contains(KEY));
    assert_eq!(p.read("work"), "mine");
}

#[test]
fn a_kill_of_an_undo_at_any_moment_can_be_finished() {
    let (p, mut dice) = (project(), Dice(18));
    p.sh("for d in $(seq 20); do mkdir $d; for f in $(seq 15); do echo $d $f > $d/$f; done; touch f$d; done; chmod 555 1?")
        .succeeded();
    let before = fingerprint(&p);
    let wreck = "chmod u+w 1?; rm -r ?; for d in 1?; do for f in $d/*; do echo x > $f; done; done
                 for f in f*; do rm $f; mkdir $f; touch $f/x; done; touch 1 2 3; chmod 555 1?";
    let (mut span, mut finished) = (Duration::ZERO, 0);
    for round in 0..30 {
        let id = change(&p, wreck)["id"].as_str().unwrap().to_owned();
        let (began, running) = (Instant::now(), Running::start(&mut p.command("touba", &["undo", &id])));
        // Every fifth runs to its end, and shows how long that takes just now.
        if round % 5 == 0 {
            running.finish().succeeded();
            span = began.elapsed();
        } else {
            std::thread::sleep(span * dice.below(100) as u32 / 100);
            running.signal(Signal::SIGKILL);
            running.finish();
            finished += usize::from(undo(&p, &[&id]).succeeded().json()["finished"] == true);
        }
        assert_eq!(fingerprint(&p), before, "round {round}");
    }
    assert!(
        finished > 0
            && list(&p).iter().all(|it| it["unfinished"] == false && (it["kind"] == "undo" || it["undone"] == true))
    );
    p.sh("chmod -R u+w .");
}

#[test]
fn on_a_full_disk_a_command_that_asked_is_refused_and_any_other_runs_and_says_so() {
    let p = project();
    p.write("work", "mine\n".repeat(20_000));
    let run = |fill: &str, flag: &str, name: &str| {
        let line = format!(
            "mkdir -p ../state/touba/workspaces; mount -t tmpfs -o size=1m none ../state/touba/workspaces
             export XDG_STATE_HOME=$PWD/../state; {fill}; touba exec --rw . {flag} --output json -- touch {name}"
        );
        Run::of(&mut p.command("unshare", &["-Urm", "sh", "-c", &line]))
    };
    for pages in [0, 3, 30] {
        let fill = format!(
            "f=../state/touba/workspaces/filler; cat /dev/zero > $f 2> /dev/null; truncate -s -{}K $f",
            4 * pages
        );
        run(&fill, "--undoable", "refused").refused("Unavailable", &["snapshot", "Free some space"]);
        let ran = run(&fill, "--dev", &format!("ran{pages}")).succeeded();
        assert!(ran.stderr.contains("not recorded") && ran.json()["changes"]["not_recorded"].is_string(), "{ran:?}");
        assert!(p.exists(&format!("ran{pages}")) && !p.exists("refused"));
    }
    assert_eq!(run("true", "--undoable", "control").succeeded().json()["changes"]["id"], "1");
}
