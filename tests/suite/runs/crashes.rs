//! Kills, interruptions and a full disk.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use nix::sys::signal::{SIGINT, SIGKILL};
use serde_json::{Value, json};
use touba_tests::{CHECKPOINT, Project, Running, eventually, on_run_hosts, run_project};

const STEPS: usize = 9;

/// Does what an operator would, who can look up whether a call had its effect.
fn attend(p: &Project, report: &Value) {
    for call in report["waiting"].as_array().into_iter().flatten() {
        let (id, run) = (call["call_id"].as_str().unwrap(), report["run_id"].as_str().unwrap());
        let done = p.effects().into_iter().find(|(known, _)| known == id).map(|(_, input)| input.to_string());
        let how = done.as_ref().map_or(vec!["--retry"], |value| vec!["--done", value]);
        let settled = p.touba(&[&["resolve", run, "--call", id], &how[..]].concat());
        // The one call that this cannot settle is the one that waits for approval.
        assert!(settled.status == 0 || call["ref"] == "tool:t/Risky", "{settled:#?}");
    }
    if report["status"] == "pending_approval" {
        p.touba(&["approve", CHECKPOINT, "--yes"]).succeeded();
    }
}

#[test]
fn sigkill_at_200_instants_loses_no_step_and_repeats_no_effect() {
    let p = run_project();
    p.write_entry(
        "pool = ThreadPoolExecutor(2)\nreturn [*pool.map(do, range(4)), risky(4), *pool.map(do, range(5, 9))]",
    );
    p.prepare();
    let (mut kills, mut seed, mut endings) = (0, 0x2545_f491_4f6c_dd1d_u64, HashSet::new());
    let (mut last_run, mut journal) = (None, String::new());
    // The first sitting is left alone, to learn how long one takes here.
    let mut span = None;
    for _ in 0..5000 {
        let flags: &[_] = if p.run_id() == last_run { &[] } else { &["--resume"] };
        let (began, mut running) = (Instant::now(), Running::start(&mut p.run_command("default", flags)));
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        if let Some(span) = span
            && kills < 200
        {
            let instant = began + Duration::mul_f64(span, (seed >> 40) as f64 / f64::from(1 << 24));
            while Instant::now() < instant && running.0.try_wait().unwrap().is_none() {
                std::thread::sleep(Duration::from_micros(200));
            }
            running.0.kill().unwrap();
        }
        let run = running.finish();
        span.get_or_insert(began.elapsed());
        assert!(eventually(5, || p.processes().is_empty()));
        if p.run_id() != last_run {
            p.journal("verify", &[]).succeeded();
            assert!(p.read(&p.journal_path()).starts_with(&journal));
            journal = p.read(&p.journal_path());
        }
        if run.status == -9 {
            kills += 1;
            continue;
        }
        let report = run.json();
        endings.insert(report["reason"].to_string());
        if report["status"] != "completed" {
            attend(&p, &report);
            continue;
        }
        let mut inputs: Vec<_> = p.effects().into_iter().map(|(_, input)| input.as_u64().unwrap()).collect();
        inputs.sort_unstable();
        assert_eq!((json!(inputs), &report["usage"]["steps"]), (report["value"].clone(), &json!(STEPS)));
        assert_eq!(inputs, Vec::from_iter(0..STEPS as u64));
        if kills >= 200 {
            let expected = ["null", r#""ApprovalRequired""#, r#""RunEffectUncertain""#];
            return assert_eq!(endings, expected.map(String::from).into());
        }
        p.write("out/log", "");
        (last_run, journal) = (p.run_id(), String::new());
    }
    panic!("{kills} kills, and the runs ended with {endings:?}");
}

#[test]
fn an_effect_without_a_recorded_end_is_for_a_person_to_settle() {
    on_run_hosts(|p| {
        p.write_entry("return do({'code': \"os.path.exists('out/quick') or time.sleep(600)\"})");
        p.prepare().run("hardened", &["--resume"]).ended("refused", "RunNotFound");
        for (signal, how, value, effects) in
            [(SIGINT, &["--done", "7"][..], json!(7), 1), (SIGKILL, &["--retry"], json!(true), 2)]
        {
            p.sh("rm -f out/*").succeeded();
            let running = Running::start(&mut p.run_command("hardened", &[]));
            assert!(eventually(20, || p.effects().len() == 1));
            p.run("hardened", &["--resume"]).ended("refused", "RunBusy");
            running.signal(signal);
            let run = running.finish();
            assert!(signal == SIGKILL || run.ended("failed", "RunInterrupted")["waiting"].is_array());
            assert!(eventually(5, || p.processes().is_empty()));

            p.write("out/quick", "");
            let report = p.run("hardened", &["--resume"]).ended("failed", "RunEffectUncertain");
            let resolve = [&["resolve", report["run_id"].as_str().unwrap(), "--output", "json"], how].concat();
            p.touba(&resolve).succeeded();
            p.touba(&resolve).problem("RunNotFound", &[]);
            let done = p.run("hardened", &["--resume"]).ended("completed", "");
            assert!(done["value"] == value && done["usage"]["steps"] == 1 && p.effects().len() == effects);
            assert!(p.effects().iter().all(|(id, _)| report["waiting"][0]["call_id"] == **id));
        }
    });
}

#[test]
fn a_full_disk_gives_a_clear_error_and_loses_nothing() {
    let p = run_project();
    p.write_entry("return [len(do({'code': f'\"{n}\" * 3000'})) for n in range(6)]");
    p.write(
        "fill.sh",
        r#"mkdir .touba; mount -t tmpfs -o size=1m none .touba && touba prepare --mode write >&2 || exit
        run="touba run --run-plan .touba/build/default/touba.run-plan.json --output json"
        for pages in 0 2 4 6 8; do
            rm -rf out/log .touba/runs/*; cat /dev/zero > .touba/filler; truncate -s -$((pages * 4))K .touba/filler
            $run; rm .touba/filler; id=$(ls .touba/runs)
            if [ -n "$id" ]; then touba resolve $id --done '"done"' >&2; $run --resume; touba journal verify $id >&2 || exit; wc -l < out/log; fi
        done"#,
    );
    let run = p.bare("unshare", &["-Urm", "sh", "fill.sh"]).succeeded();
    let mut lines = run.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let (mut failures, mut resumed) = (0, 0);
    while let Some(report) = lines.next() {
        assert!(report["hint"].as_str().unwrap().contains("disk is full"), "{report}");
        failures += 1;
        if report["status"] == "failed" {
            assert!(
                report["reason"] == "RunStorageFailed"
                    && lines.next().unwrap()["status"] == "completed"
                    && lines.next().unwrap() == 6
            );
            resumed += 1;
        }
    }
    assert!(failures == 5 && resumed >= 2, "{run:#?}");
}
