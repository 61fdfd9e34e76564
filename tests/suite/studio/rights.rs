//! What a project may ask for under Studio. Each refused project is one that the command line prepares.

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use touba_tests::{Project, run_project};

use super::Studio;
use super::client::{assert_says, stored};
use crate::network::{KEY, Web, make_certificates};

fn binding(studio: &Studio, name: &str) -> Value {
    let rights = studio.get("projects/p/rights").ok();
    rights["bindings"].as_array().unwrap().iter().find(|binding| binding["ref"] == name).unwrap().clone()
}

/// Gives `tool:t/Do` these keys, on top of those that it began with.
fn ask_for(p: &Project, keys: Value) {
    p.edit("touba.manifest.json", |manifest| {
        let mut tool = manifest["bindings"]["agent:t/Helper"].clone();
        tool["grants"] = json!(["filesystem_read", "filesystem_write", "process", "network", "secret_read"]);
        tool["sandbox"]["network_hosts"] = json!([]);
        for (key, value) in keys.as_object().unwrap() {
            let holder = if ["handler", "secrets"].contains(&key.as_str()) { &mut tool } else { &mut tool["sandbox"] };
            holder[key] = value.clone();
            holder.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        }
        manifest["bindings"]["tool:t/Do"] = tool;
    });
}

#[track_caller]
fn assert_refused(p: &Project, studio: &Studio, words: &str) {
    let effects = p.effects().len();
    p.prepare();
    assert_eq!(binding(studio, "tool:t/Do")["problem"]["code"], "StudioRightNotAllowed", "{words}");
    assert_says(&studio.run("prepare", json!({}), "refused"), &["StudioRightNotAllowed", words]);
    assert_says(&studio.run("run", json!({"profile": "default"}), "refused"), &["StudioRightNotAllowed", words]);
    assert_eq!(p.effects().len(), effects);
}

#[test]
fn a_binding_is_confined_and_its_paths_stay_in_the_project_unless_the_operator_allows_more() {
    let p = run_project();
    p.write("../outside/data.py", "def handle(call): return 1");
    p.script("../outside/program", "#!/bin/sh\n");
    p.write("../home/.config/touba/presets/own.toml", "version = 1\n");
    p.write("../package.json", "{}");
    p.write("../outside/package.json", r#"{"name": "linked"}"#);
    p.link("node_modules/linked", "../../outside");
    let studio = Studio::on(&p);
    for (keys, words) in [
        (json!({"required": false, "network_hosts": null}), "no unconfined binding"),
        (json!({"network_hosts": null}), "whole network"),
        (json!({"network_hosts": ["localhost:1"]}), "--allow-host localhost:1"),
        (json!({"presets": ["own"]}), "built-in presets"),
        (json!({"read_paths": ["../outside"]}), "--allow-path"),
        (json!({"write_paths": ["out/../../outside"]}), "--allow-path"),
        (
            json!({"handler": {"kind": "function", "path": "tools/assess_order.mjs"}, "packages": ["linked"]}),
            "--allow-path",
        ),
        (json!({"state_dir": "../state"}), "--allow-path"),
        (json!({"code_paths": ["../out*/*.py"]}), "data.py"),
        (json!({"allowed_commands": ["../outside/program"]}), "--allow-path"),
        (json!({"handler": {"kind": "function", "path": "../outside/data.py"}}), "data.py"),
        (json!({"handler": {"kind": "process", "command": "python3", "args": ["../outside/data.py"]}}), "data.py"),
    ] {
        ask_for(&p, keys);
        assert_refused(&p, &studio, words);
    }
    assert!(!p.exists("../state"));

    ask_for(&p, json!({"read_paths": ["out", "../outside"]}));
    p.write_entry("return do({'code': 'os.listdir(\"../outside\")'})");
    studio.stop(Signal::SIGTERM);
    let studio = Studio::start(&p, &["--allow-path", "../outside"]);
    studio.run("prepare", json!({}), "succeeded");
    studio.run("run", json!({"profile": "default"}), "succeeded");

    // A plan is a file of the project's too.
    p.write("../private.py", "");
    p.edit(".touba/build/default/touba.run-plan.json", |plan| plan["entry_sdk"] = json!([p.text("../private.py")]));
    assert_says(&studio.run("run", json!({"profile": "default"}), "refused"), &["private.py lies outside"]);
    p.sh("mv src/main.tb ../outside; ln -s ../../outside/main.tb src").succeeded();
    assert_says(&studio.run("prepare", json!({}), "refused"), &["src/main.tb leads outside"]);
}

#[test]
fn a_secret_goes_only_by_an_allowed_name_to_a_host_that_was_allowed_for_it() {
    let p = run_project();
    make_certificates(&p);
    let [general, tied] = ["general", "tied"].map(|name| Web::start(&p, name, Some("../good.pem")));
    let (allow, tie) = (format!("--allow-host={}", general.host()), format!("--secret=TIED_API_KEY@{}", tied.host()));
    let mut command = Studio::command(&p, &[&allow, &tie, "--secret=LISTED"]);
    command.envs(
        ["ANY_API_KEY", "TIED_API_KEY", "LISTED", "DATABASE_PASSWORD"].map(|name| (name, format!("{KEY}-{name}"))),
    );
    let studio = Studio::around(&p, command.env("SSL_CERT_FILE", p.path("../ca.pem")));
    let send = |name: &str, host: String| {
        ask_for(&p, json!({"secrets": [name], "network_hosts": [host], "secret_hosts": {name: [host]}}));
        let request = format!("u.Request(\"https://{host}/echo\", headers={{\"X-Key\": os.environ[\"{name}\"]}})");
        p.write_entry(&format!(
            "return do({{'code': '(u := __import__(\"urllib.request\").request).urlopen({request}).status'}})"
        ));
    };
    for (name, host) in [
        ("DATABASE_PASSWORD", general.host()),
        ("TOUBA_STUDIO_TOKEN", general.host()),
        ("ANY_API_KEY", tied.host()),
        ("ANY_API_KEY", "*.localhost".into()),
        ("TIED_API_KEY", general.host()),
    ] {
        send(name, host.clone());
        assert_refused(&p, &studio, &format!("it would send {name} to {host}"));
    }
    ask_for(&p, json!({"secrets": ["ANY_API_KEY"], "network_hosts": [general.host()]}));
    assert_refused(&p, &studio, "asks for the value of ANY_API_KEY");
    assert_eq!([general.log(), tied.log()], ["", ""]);

    for (name, web) in [("ANY_API_KEY", &general), ("LISTED", &general), ("TIED_API_KEY", &tied)] {
        send(name, web.host());
        studio.run("prepare", json!({}), "succeeded");
        studio.run("run", json!({"profile": "hardened"}), "succeeded");
        assert!(web.log().contains(&format!("{KEY}-{name}")));
        assert_eq!(binding(&studio, "tool:t/Do")["secrets"], json!({name: [web.host()]}));
    }
    assert!(!stored(&p).contains(KEY) && !studio.get("settings").body.contains(KEY));
}

#[test]
fn the_table_shows_each_bindings_rights_and_whose_code_has_drifted() {
    let p = touba_tests::project();
    p.touba(&["init"]).succeeded();
    p.prepare();
    let studio = Studio::on(&p);
    assert_eq!(studio.get("projects/p/rights").ok()["drift"], json!([]));
    studio.save("tools/issue_refund.py", "def handle(call): pass\n").ok();
    let [read, refund] =
        ["ReadOrder", "IssueRefund"].map(|name| binding(&studio, &format!("tool:orders.review/{name}")));
    let row = |it: &Value| json!([it["read_paths"], it["write_paths"], it["requires_approval"], it["drift"]]);
    assert_eq!(row(&read), json!([["data"], [], false, []]));
    assert_eq!(row(&refund), json!([[], ["out"], true, [{"path": "tools/issue_refund.py", "change": "changed"}]]));
    assert!(
        read["programs"][0].as_str().unwrap().contains("python")
            && read["code_paths"] == json!(["tools/read_order.py"])
    );
}
