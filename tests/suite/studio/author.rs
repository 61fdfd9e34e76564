//! The author, which is a script here. No model is asked.

use serde_json::{Value, json};
use touba_tests::{Project, Run, on_main_hosts, project};

use super::Studio;
use super::client::assert_says;

fn set_up(p: &Project, policy: Value) -> Studio {
    p.touba(&["init"]).succeeded();
    p.write("../author.py", include_str!("author.py"));
    p.write("../author.json", policy.to_string());
    let mut command = Studio::command(p, &["--author-policy", "../author.json", "--", "python3", "../author.py"]);
    Studio::around(p, command.env("ANY_API_KEY", "key-of-the-machine"))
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
    ["2", "3"].iter().for_each(|id| _ = studio.post(&format!("projects/p/proposals/{id}/apply"), json!({})).ok());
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
