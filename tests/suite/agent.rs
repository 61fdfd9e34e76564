//! `touba agent`, with a script for an agent. `make test-agents` runs the real ones.

use touba_tests::{Project, Run, on_main_hosts, project};

const KEY: &str = "the-real-key-0123";

fn add_profile(p: &Project, name: &str) {
    let profile = "version = 1\ncommand = 'sh'\nargs = ['-c']\nkeys = { KEY = ['a.test'], OTHER = ['b.test'] }\n\
                   files.'.agent/settings' = 'first'\n";
    p.write(format!("../home/.config/touba/agents/{name}.toml"), profile);
}

fn agent(p: &Project, words: &[&str], line: &str) -> Run {
    p.touba_with(("KEY", KEY), &[&["agent"], words, &["--", line]].concat())
}

#[test]
fn an_agent_edits_the_project_and_has_neither_its_key_nor_the_env_files() {
    on_main_hosts(|p| {
        add_profile(p, "own");
        for name in [".env", "app/.env.local", ".env.example", ".env.test"] {
            p.write(name, format!("{name}\n"));
        }
        let line = "echo $KEY > made; cat .env app/.env.local .env.example .env.test; exit 7";
        let run = agent(p, &["own", "--read", ".env.test"], line);
        assert_eq!((run.status, &*run.stdout), (7, ".env.example\n.env.test\n"), "{run:?}");
        assert_eq!(p.read("made"), "touba-placeholder-KEY-value\n");
        assert_eq!(p.touba(&["exec", "--dev", "--", "sh", "-c", line]).stdout.lines().count(), 4);

        let shown = p.touba_with(("KEY", KEY), &["policy", "show", "--agent", "own", "--output", "json"]).json();
        assert_eq!(shown["network_hosts"], serde_json::json!(["a.test"]));
        assert!(shown["hidden_paths"].as_array().unwrap().contains(&p.text(".env").into()));
    });
}

#[test]
fn each_agent_has_a_lasting_home_of_its_own() {
    let p = project();
    add_profile(&p, "one");
    add_profile(&p, "two");
    p.write("../home/.agent/settings", "the user's");
    let line = "cat ~/.agent/settings; printf changed > ~/.agent/settings";
    let seen = ["one", "one", "two"].map(|name| agent(&p, &[name], line).succeeded().stdout);
    assert_eq!(seen, ["first", "changed", "first"]);
    assert_eq!(p.read("../home/.agent/settings"), "the user's");
    assert_ne!(p.touba(&["exec", "--dev", "--", "sh", "-c", "cat ~/.agent/settings"]).status, 0);
}

#[test]
fn a_hidden_file_that_git_tracks_is_pointed_out() {
    let p = project();
    add_profile(&p, "own");
    p.write(".env.test", "");
    p.init_git();
    p.write(".env", "");
    let said = agent(&p, &["own"], "true").succeeded().stderr;
    assert!(said.lines().count() == 1 && said.contains("--read .env.test"), "{said}");
    p.sh("git update-index --assume-unchanged .env.test").succeeded();
    assert_eq!(agent(&p, &["own"], "git diff; git add -A").succeeded().stderr, "");
}

#[test]
fn an_agent_cannot_uncover_a_file_by_shutting_its_directory_for_the_next_run() {
    let p = project();
    add_profile(&p, "own");
    p.write("app/.env", "private");
    for mode in ["000", "100", "400"] {
        p.sh(&format!("chmod {mode} app")).succeeded();
        let run = agent(&p, &["own"], "echo started; chmod 700 app; cat app/.env");
        assert_eq!(run.stdout, "started\n", "{mode}: {run:?}");
    }
    p.sh("chmod 700 app").succeeded();
}

#[test]
fn a_mistake_is_refused_with_its_cure() {
    let p = project();
    add_profile(&p, "own");
    p.write("../home/.config/touba/agents/flawed.toml", "command = 'sh'\nhost = []\n");
    for (run, part) in [
        (p.touba(&["agent", "own"]), "Export KEY or OTHER."),
        (p.touba(&["agent", "claud"]), "`claude`"),
        (p.touba(&["agent", "flawed"]), "flawed.toml:2: unknown field `host`"),
        (agent(&p, &["own", "--allow-network"], "true"), "--allow-host"),
        (Run::of(p.command("touba", &["agent", "own"]).current_dir(&p.home)), "your home directory"),
    ] {
        assert!(run.status == 125 && run.stderr.contains(part), "{run:?}");
    }
}

#[test]
fn a_profile_of_version_1_still_runs() {
    let p = project();
    p.write("../home/.config/touba/agents/sample.toml", include_str!("../fixtures/agent-profile-v1.toml"));
    let run = p.touba_with(("SAMPLE_KEY", KEY), &["agent", "sample", "--", "echo $MODE $SAMPLE_KEY; cat ~/.sample/rc"]);
    assert_eq!(run.succeeded().stdout, "quiet touba-placeholder-SAMPLE_KEY-value\nupdates = off\n");
}

#[test]
fn what_a_linked_env_file_leads_to_is_hidden_under_any_grant_that_does_not_name_it() {
    let p = project();
    add_profile(&p, "own");
    p.write("../shared/keys", "private");
    p.link(".env", "../shared/keys");
    for flag in ["--read", "--code", "--state"] {
        assert_eq!(agent(&p, &["own", flag, "../shared"], "echo started; cat .env").stdout, "started\n", "{flag}");
    }
    assert_eq!(agent(&p, &["own", "--read", "../shared/keys"], "cat .env").stdout, "private");
}
