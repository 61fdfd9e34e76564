//! `touba journal`.

use std::fs;

use touba_tests::{CHECKPOINT, Project, run_project};

/// Links the records to each other again, as someone would who rewrites a journal and its head.
const RECHAIN: &str = "import hashlib, json, re, sys\njournal, head = sys.argv[1:]\nlines, last = [], ''\n\
    for line in open(journal).read().splitlines():\n    lines.append(re.sub('\"prev\":\"\\\\w*\"', f'\"prev\":\"{last}\"', line) + '\\n')\n    \
    last = hashlib.sha256(lines[-1][:-1].encode()).hexdigest()\nopen(journal, 'w').writelines(lines)\n\
    stored = json.load(open(head))\njson.dump({**stored, 'records': len(lines), 'sha256': last}, open(head, 'w'))";

fn head_path(p: &Project) -> String {
    format!(".touba/heads/{}.json", p.run_id().unwrap())
}

#[test]
fn verify_finds_an_edit_a_reordering_and_a_cut_tail() {
    let p = run_project();
    p.write_entry("do(1); do(2)");
    p.prepare().run("default", &[]).completed();
    let (path, sound) = (p.journal_path(), p.read(&p.journal_path()));
    for (edit, words) in [
        ("2s/Do/No/", [":3:", "before this one was changed"]),
        ("$s/completed/failed/", [":8:", "head"]),
        ("3{h;d};4G", [":3:", "out of order"]),
        ("4d", [":4:", "missing"]),
        ("$p", [":9:", "out of order"]),
        ("$d", ["cut", "7 of 8"]),
        ("d", ["cut", "0 of 8"]),
        ("5s/.*/{/", [":5:", "not a record"]),
        ("1s/journal-v1/journal-v9/", ["version", "later"]),
    ] {
        p.bare("sed", &["-i", edit, &path]).succeeded();
        for command in ["verify", "show", "replay"] {
            p.journal(command, &[]).problem("RunJournalInvalid", &words);
        }
        p.write(&path, &sound);
    }
    // A record that a crash cut short had no effect.
    p.write(&path, sound + r#"{"seq":8,"pr"#);
    let verified = p.journal("verify", &[]).succeeded().json();
    assert!(verified["records"] == 8 && verified["partial_line"] == true);
    p.journal("purge", &[]).succeeded();
    assert_eq!(p.journal("verify", &[]).succeeded().json()["records"], 9);
    fs::remove_file(p.path(head_path(&p))).unwrap();
    p.journal("verify", &[]).problem("RunJournalInvalid", &["heads"]);
    p.touba(&["journal", "show", "../runs", "--output", "json"]).problem("RunNotFound", &[]);
}

#[test]
fn with_a_public_key_it_finds_a_rewrite() {
    let p = run_project();
    p.sh("for k in ../key ../other; do openssl genpkey -algorithm ed25519 -out $k; openssl pkey -in $k -pubout -out $k.pub; done; sed -i 's/$/\\r/' ../key").succeeded();
    p.write_entry("risky(1)");
    p.prepare().run("default", &["--signing-key", "../key.pub"]).ended("refused", "RunKeyInvalid");
    p.run("default", &["--signing-key", "../key"]).ended("pending_approval", "ApprovalRequired");
    p.touba(&["reject", CHECKPOINT, "--yes"]).succeeded();
    let verify = |key| p.journal("verify", &["--public-key", key]);
    assert_eq!(verify("../key.pub").succeeded().json()["unsigned_records"], 1);
    p.run("default", &["--resume"]).ended("refused", "RunKeyInvalid");
    p.run("default", &["--resume", "--signing-key", "../other"]).ended("refused", "RunKeyInvalid");
    p.run("default", &["--resume", "--signing-key", "../key"]).ended("failed", "ApprovalRejected");
    assert_eq!(verify("../key.pub").succeeded().json()["unsigned_records"], 0);
    verify("../other.pub").problem("RunJournalInvalid", &["not signed with this key"]);

    let (path, sound) = (p.journal_path(), p.read(&p.journal_path()));
    for edit in [r#"s/"approved":false/"approved":true/"#, r#"s/,"signature":"[0-9a-f]*"//"#] {
        p.write(&path, &sound);
        p.bare("sed", &["-i", edit, &path]).succeeded();
        p.bare("python3", &["-c", RECHAIN, &path, &head_path(&p)]).succeeded();
        p.journal("verify", &[]).succeeded();
        verify("../key.pub").problem("RunJournalInvalid", &["signed"]);
    }
    // A person's record needs no signature, but none can come after the end.
    let decision = sound.lines().nth(4).unwrap().replace(r#""seq":4"#, &format!(r#""seq":{}"#, sound.lines().count()));
    p.write(&path, sound.clone() + &decision);
    p.bare("python3", &["-c", RECHAIN, &path, &head_path(&p)]).succeeded();
    verify("../key.pub").problem("RunJournalInvalid", &["cannot follow"]);
}

#[test]
fn verifying_takes_flat_memory() {
    let p = run_project();
    p.prepare().run("default", &[]).completed();
    let (path, first) = (p.journal_path(), p.read(&p.journal_path()).lines().next().unwrap().to_owned());
    let record = |seq| {
        format!(r#"{{"seq":{seq},"prev":"","at":"","active_ms":0,"event":"run_stopped","reason":"{:1000}"}}"#, "")
    };
    p.write(&path, [first].into_iter().chain((1..50_000).map(record)).collect::<Vec<_>>().join("\n"));
    p.bare("python3", &["-c", RECHAIN, &path, &head_path(&p)]).succeeded();
    let verified = p.sh(&format!("ulimit -d 16000; touba journal verify {} --output json", p.run_id().unwrap()));
    assert_eq!(verified.succeeded().json()["records"], 50_000);
}

#[test]
fn replay_has_no_effect_and_reports_any_divergence() {
    let p = run_project();
    p.write_entry("return [do(1), code(do, {'code': '1 / 0'})]");
    p.prepare().run("hardened", &[]).completed();
    let journal = p.read(&p.journal_path());
    fs::rename(p.path("out"), p.path("moved")).unwrap();
    assert_eq!(p.journal("replay", &[]).succeeded().json()["calls"], 2);
    p.mkdir("out");
    for (entry, words) in [
        ("do(2)", "did not repeat call 0"),
        ("do(1)", "did not repeat call 1"),
        ("do(1); code(do, {'code': '1 / 0'}); helper(3)", "agent:t/Helper that is not on record"),
        ("do(1); code(do, {'code': '1 / 0'})", "another result"),
    ] {
        p.write_entry(entry);
        p.journal("replay", &[]).problem("HardenedSupplyChainEvidenceRequired", &["agent.py"]);
        p.prepare().journal("replay", &[]).problem("RunReplayDiverged", &[words]);
    }
    assert!(!p.exists("out/loaded") && p.read(&p.journal_path()) == journal);
}
