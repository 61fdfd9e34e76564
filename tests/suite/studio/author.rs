//! The author, which is a script here. No model is asked.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};
use touba_tests::{Project, Run, Running, eventually, installed, on_main_hosts, project};

use super::Studio;
use super::client::{assert_says, stored};
use crate::network::{KEY, Web, make_certificates};

fn authored(p: &Project, policy: Value) -> std::process::Command {
    p.touba(&["init"]).succeeded();
    p.write("../author.py", include_str!("author.py"));
    p.write("../author.json", policy.to_string());
    Studio::command(p, &["--author-policy", "../author.json", "--", "python3", "../author.py"])
}

fn set_up(p: &Project, policy: Value) -> Studio {
    Studio::around(p, authored(p, policy).env("ANY_API_KEY", "key-of-the-machine"))
}

fn ask(studio: &Studio, answer: &str, sources: &[&str], status: &str) -> Value {
    studio.run("author", json!({"instruction": answer, "sources": sources}), status)
}

#[test]
fn the_author_gets_the_contracts_and_the_chosen_sources_and_can_reach_nothing() {
    on_main_hosts(|p| {
        p.write("../notes/file", "x");
        // Even a grant of everything around them shows neither the project nor the database.
        let studio = set_up(p, json!({"grants": ["filesystem_read"], "sandbox": {"read_paths": ["."]}}));
        let (root, port) = (p.root.display(), studio.port);
        let summary = format!(
            "str([list(sources), 'manifest_version' in context, 'ORDER' in context, [n for n in os.environ if 'KEY' in n or 'TOKEN' in n], \
             *(attempt(lambda: open('{root}/' + n)) == 'done' for n in ['notes/file', 'project/agent.py', 'data/studio.db']), \
             *(attempt(a) == 'done' for a in [lambda: open('{root}/notes/file', 'w'), os.fork, \
             lambda: __import__('socket').create_connection(('127.0.0.1', {port}))])])"
        );
        p.write("unchosen", "ORDER");
        let command = ask(&studio, &format!("{{'summary': {summary}, 'files': []}}"), &["./agent.py"], "succeeded");
        assert_says(&command, &["[['agent.py'], True, False, [], True, False, False, False, False, False]"]);
    });
}

#[test]
fn its_answer_only_becomes_proposals_which_the_operator_applies_or_rejects() {
    let p = project();
    let (studio, manifest) = (set_up(&p, json!({})), p.read("touba.manifest.json"));
    let edits = "{'files': [{'path': n, 'content': c + '\\n'} for n, c in [*sources.items(), ('new/tool.py', 'new')]]}";
    let command = ask(&studio, edits, &["agent.py", "touba.manifest.json"], "succeeded");
    assert_eq!(command["metadata"]["proposals"], json!(["1", "2", "3"]));
    assert!(p.read("touba.manifest.json") == manifest && !p.exists("new"));
    assert!(studio.get("projects/p/proposals/3").ok()["diff"].as_str().unwrap().ends_with("+new\n"));

    studio.save("agent.py", "mine").ok();
    assert_eq!(studio.get("projects/p/proposals/1").ok()["stale"], true);
    studio.post("projects/p/proposals/1/apply", json!({})).refused(409, "ProposalStale");
    studio.post("projects/p/proposals/1/reject", json!({})).ok();
    for id in ["2", "3"] {
        let _ = studio.post(&format!("projects/p/proposals/{id}/apply"), json!({})).ok();
    }
    assert_eq!(
        [p.read("agent.py"), p.read("touba.manifest.json"), p.read("new/tool.py")],
        ["mine", &(manifest + "\n"), "new\n"]
    );

    for (path, words) in [
        ("../outside", "WorkspacePathOutside"),
        (".git/hooks/pre-commit", "WorkspacePathProtected"),
        (".mcp.json", "WorkspacePathProtected"),
        ("agent.py", "which it was not sent"),
    ] {
        assert_says(
            &ask(&studio, &format!("{{'files': [{{'path': '{path}', 'content': ''}}]}}"), &[], "failed"),
            &[words],
        );
    }
    assert_says(&ask(&studio, "'no object'", &[], "failed"), &["no JSON object", "no object"]);
    assert_says(&ask(&studio, "1 / 0", &[], "failed"), &["ZeroDivisionError"]);
    assert_says(&ask(&studio, "1", &["../author.py"], "failed"), &["WorkspacePathOutside"]);
    p.write(".env", "KEY=key-of-the-machine");
    assert_says(&ask(&studio, "1", &[".env"], "failed"), &["Nothing was sent"]);
    assert_eq!(studio.get("projects/p/proposals").ok()["items"], json!([]));
}

#[test]
fn an_author_that_could_write_or_hold_a_key_is_refused_at_the_start() {
    let p = project();
    for (policy, words) in [
        (json!({"grants": ["filesystem_write"], "sandbox": {"write_paths": ["."]}}), "read-only"),
        (json!({"grants": ["network"]}), "whole network"),
        (json!({"grants": ["secret_read"], "secrets": ["A_API_KEY"]}), "secret_hosts"),
        (json!({"grnats": []}), "author.json:1"),
    ] {
        p.write("author.json", policy.to_string());
        let run = Run::of(&mut Studio::command(&p, &["--author-policy", "author.json", "--", "true"]));
        assert!(run.status == 1 && run.stderr.contains(words), "{run:#?}");
    }
    p.touba(&["init"]).succeeded();
    let order = json!({"command": "author", "project": "p", "instruction": "x"});
    Studio::on(&p).post("commands", order).refused(422, "StudioAuthorMissing");
}

#[test]
fn the_author_uses_a_key_at_its_host_without_holding_it() {
    let p = project();
    make_certificates(&p);
    let web = Web::start(&p, "model", Some("../good.pem"));
    let hosts = json!([web.host()]);
    let policy = json!({"grants": ["network", "secret_read"], "secrets": ["MODEL_KEY"],
        "sandbox": {"network_hosts": hosts, "secret_hosts": {"MODEL_KEY": hosts}}});
    let mut command = authored(&p, policy);
    let studio = Studio::around(&p, command.env("MODEL_KEY", KEY).env("SSL_CERT_FILE", p.path("../ca.pem")));
    let request = format!("u.Request('https://{}/echo', headers={{'X-Key': os.environ['MODEL_KEY']}})", web.host());
    let status = format!("(u := __import__('urllib.request').request).urlopen({request}).status");
    let summary =
        format!("str([{status}, os.environ['MODEL_KEY'][::-1] == '{}'])", String::from_iter(KEY.chars().rev()));
    assert_says(&ask(&studio, &format!("{{'summary': {summary}, 'files': []}}"), &[], "succeeded"), &["[200, False]"]);
    assert!(web.log().contains(KEY) && !stored(&p).contains(KEY));
}

#[test]
fn the_sources_and_the_authors_time_are_bounded() {
    let p = project();
    let (studio, nothing) = (set_up(&p, json!({})), "{'files': []}");
    ask(&studio, nothing, &["agent.py"; 64], "succeeded");
    let order = json!({"command": "author", "project": "p", "instruction": nothing, "sources": vec!["agent.py"; 65]});
    studio.post("commands", order).refused(400, "StudioRequestInvalid");
    p.write("large", "x".repeat(1 << 20));
    ask(&studio, nothing, &["large"], "succeeded");
    assert_says(&ask(&studio, nothing, &["large", "agent.py"], "failed"), &["the limit of 1 MiB"]);

    let p = project();
    let studio = set_up(&p, json!({"timeout_ms": 300}));
    assert_says(&ask(&studio, "__import__('time').sleep(300)", &[], "failed"), &["ToolHandlerTimeout"]);
}

#[test]
fn a_ninth_command_is_refused_until_one_has_ended() {
    let p = project();
    let studio = set_up(&p, json!({}));
    let ids = [(); 8].map(|()| studio.begin("author", json!({"instruction": "__import__('time').sleep(300)"})));
    studio.post("commands", json!({"command": "prepare", "project": "p"})).refused(409, "StudioBusy");
    studio.post(&format!("commands/{}/cancel", ids[0]), json!({})).ok();
    studio.ended(ids[0], "cancelled");
    let order = json!({"command": "prepare", "project": "p"});
    assert!(eventually(5, || studio.post("commands", order.clone()).status == 200));
}

#[test]
fn the_author_that_ships_asks_an_endpoint_with_the_real_client() {
    let p = project();
    p.touba(&["init"]).succeeded();
    make_certificates(&p);
    p.write("../endpoint.py", include_str!("endpoint.py"));
    let (mut endpoint, mut port) =
        (Running::start(&mut p.command("python3", &["../endpoint.py", "../good.pem", KEY])), String::new());
    BufReader::new(endpoint.0.stdout.take().unwrap()).read_line(&mut port).unwrap();
    let host = format!("localhost:{}", port.trim());
    p.sh("touba contract openai-author > ../author.py").succeeded();
    let policy = json!({"grants": ["network", "secret_read"], "secrets": ["OPENAI_API_KEY"],
        "sandbox": {"packages": ["openai"], "network_hosts": [host], "secret_hosts": {"OPENAI_API_KEY": [host]}}});
    p.write("../author.json", policy.to_string());
    let (python, url) = (installed("sdk-venv/bin/python"), format!("https://{host}/v1"));
    let with_key = |key: &str| {
        let flags = ["--author-policy", "../author.json", "--", &python, "../author.py", "a-model", &url];
        Studio::of(Studio::command(&p, &flags).env("OPENAI_API_KEY", key).env("SSL_CERT_FILE", p.path("../ca.pem")))
    };

    let studio = with_key(KEY);
    studio.post("projects", json!({"name": "p", "path": p.dir})).ok();
    ask(&studio, "Grüße", &["agent.py"], "succeeded");
    let proposal = studio.get("projects/p/proposals/1").ok();
    assert_eq!([&proposal["instruction"], &proposal["summary"]], ["Grüße", "a-model did."]);
    assert!(proposal["diff"].as_str().unwrap().contains("+# Grüße\n"));
    studio.save("agent.py", "").ok();
    assert_eq!(studio.get("projects/p/proposals").ok()["items"][0]["stale"], true);

    studio.stop(nix::sys::signal::Signal::SIGTERM);
    assert_says(&ask(&with_key("a-wrong-key"), "Again", &[], "failed"), &["Incorrect API key"]);
    endpoint.finish().succeeded();
}
