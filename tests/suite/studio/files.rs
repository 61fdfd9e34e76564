//! The editor, and the history behind it.

use serde_json::json;
use touba_tests::{Project, on_main_hosts, project};

use super::Studio;

fn set_up() -> (Project, Studio) {
    let p = project();
    p.touba(&["init"]).succeeded();
    let studio = Studio::on(&p);
    (p, studio)
}

#[test]
fn no_path_or_link_leads_out_of_the_project_or_into_its_records() {
    let (p, studio) = set_up();
    p.write("../project-other/file", "private");
    p.write(".touba/runs/r/values/v", "private");
    p.init_git();
    for (name, target) in [("to-file", "../project-other/file"), ("to-dir", "../project-other"), ("dangling", "../new")]
    {
        p.link(name, target);
    }
    p.link("to-values", ".touba/runs");
    p.link("inside", "agent.py");
    let put = |path: &str| studio.send("PUT", "projects/p/file", &json!({"path": path, "content": "x"}).to_string());
    let outside =
        ["../project-other/file", "data/../../project-other/file", "to-file", "to-dir/file", "to-dir/new", "dangling"];
    for path in outside.into_iter().chain([p.text("../project-other/file").as_str()]) {
        studio.get(&format!("projects/p/file?path={}", path.replace('.', "%2E"))).refused(403, "WorkspacePathOutside");
        studio
            .send("DELETE", &format!("projects/p/file?path={path}&version=x"), "")
            .refused(403, "WorkspacePathOutside");
        put(path).refused(403, "WorkspacePathOutside");
    }
    for path in ["..", "to-dir", "/"] {
        studio.get(&format!("projects/p/files?path={path}")).refused(403, "WorkspacePathOutside");
    }
    for path in [".touba/runs/r/values/v", "to-values/r/values/v"] {
        studio.get(&format!("projects/p/file?path={path}")).refused(403, "WorkspacePathDenied");
    }
    for path in [".git/hooks/pre-commit", ".touba/made-by-studio", "touba.lock.json", ".mcp.json"] {
        put(path).refused(403, "WorkspacePathProtected");
    }
    put("a\0b").refused(400, "ToolInputInvalid");
    studio.get("projects/p/history/..%2Flast").refused(404, "WorkspaceRecordNotFound");
    assert!(p.read("../project-other/file") == "private" && !p.exists("../new") && !p.exists("../project-other/new"));

    assert_eq!(studio.get("projects/p/file?path=inside").ok()["path"], "agent.py");
    put("new/deep/file").ok();
    let listed = studio.get("projects/p/files?path=.").body;
    assert!(listed.contains("\"new\"") && !listed.contains(".git\"") && !listed.contains(".touba\""), "{listed}");
}

#[test]
fn each_write_is_archived_and_one_over_anothers_change_is_refused() {
    let (p, studio) = set_up();
    let put = |content: &str, version: &serde_json::Value| {
        studio.send("PUT", "projects/p/file", &json!({"path": "f", "content": content, "version": version}).to_string())
    };
    let first = put("one\n", &json!(null)).ok()["version"].take();
    put("again\n", &json!(null)).refused(409, "FileExists");
    let second = put("two\n", &first).ok();
    put("stale\n", &first).refused(409, "FileChanged");
    p.write("f", "theirs\n");
    put("mine\n", &second["version"]).refused(409, "FileChanged");
    studio.send("DELETE", "projects/p/file?path=f&version=old", "").refused(409, "FileChanged");
    assert_eq!(p.read("f"), "theirs\n");

    let archived = format!("projects/p/history/{}", second["archived"].as_str().unwrap());
    assert!(studio.get(&archived).ok()["diff"].as_str().unwrap().ends_with("-theirs\n+one\n"));
    let replaced = studio.post(&format!("{archived}/restore"), json!({})).ok()["archived"].take();
    studio.send("DELETE", &format!("projects/p/file?path=f&version={}", first.as_str().unwrap()), "").ok();
    put("gone\n", &first).refused(409, "FileChanged");
    p.review(&["history", "restore", replaced.as_str().unwrap()]).succeeded();
    assert_eq!(p.read("f"), "theirs\n");

    let newest = studio.get("projects/p/history?path=f&limit=3").ok();
    let rest = studio.get(&format!("projects/p/history?before={}", newest["next"].as_str().unwrap())).ok();
    let causes = [&newest, &rest]
        .map(|page| page["items"].as_array().unwrap().iter().map(|it| &it["cause"]).collect::<Vec<_>>());
    assert_eq!(
        (causes.concat(), &rest["next"]),
        (["restore", "remove", "restore", "save", "save"].map(|it| json!(it)).iter().collect(), &json!(null))
    );

    let version = studio.get("projects/p/file?path=f").ok()["version"].take();
    let statuses: Vec<_> = std::thread::scope(|scope| {
        let saves = ["a", "b", "c", "d"].map(|content| scope.spawn(|| put(content, &version).status));
        saves.map(|save| save.join().unwrap()).into()
    });
    assert_eq!(statuses.iter().filter(|status| **status == 200).count(), 1, "{statuses:?}");
}

#[test]
fn a_save_keeps_the_files_encoding_line_endings_and_mode_and_can_mend_the_settings() {
    let (p, studio) = set_up();
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for (old, new) in [
        (b"\xef\xbb\xbfcaf\xc3\xa9\r\nold\r\n".to_vec(), b"\xef\xbb\xbfcaf\xc3\xa9\r\nnew\r\nmore\r\n".to_vec()),
        (b"caf\xe9\r\nold\n".to_vec(), b"caf\xe9\r\nnew\nmore\n".to_vec()),
        (utf16("\u{feff}café\r\nold\r\n"), utf16("\u{feff}café\r\nnew\r\nmore\r\n")),
    ] {
        p.script("f", old);
        assert_eq!(studio.get("projects/p/file?path=f").ok()["content"], "café\nold\n");
        studio.save("f", "café\nnew\nmore\n").ok();
        assert_eq!((std::fs::read(p.path("f")).unwrap(), p.mode("f")), (new, 0o755));
    }
    p.write("binary", b"a\0b");
    studio.get("projects/p/file?path=binary").refused(422, "FileBinary");
    p.sh("mkfifo pipe").succeeded();
    studio.get("projects/p/file?path=pipe").refused(422, "FileUnusable");
    studio.save("large", &"x".repeat((1 << 20) + 1)).refused(413, "FileTooLarge");

    let sound = p.read("touba.project.json");
    studio.save("touba.project.json", "{\n,").ok();
    assert!(studio.get("projects/p/rights").body.contains("touba.project.json:2"));
    studio.save("touba.project.json", &sound).ok();
    studio.get("projects/p/rights").ok();
}

#[test]
fn removing_a_link_is_refused_and_leaves_its_target() {
    on_main_hosts(|p| {
        p.touba(&["init"]).succeeded();
        p.write("real/file", "text");
        p.link("link", "real/file");
        p.link("chain", "link");
        p.link("directory", "real");
        let studio = Studio::on(p);
        let remove = |path: &str| {
            let opened = studio.get(&format!("projects/p/file?path={path}")).ok();
            let version = opened["version"].as_str().unwrap();
            studio.send("DELETE", &format!("projects/p/file?path={path}&version={version}"), "")
        };
        for path in ["link", "chain", "./real/../link", &p.text("link")] {
            let reply = remove(path);
            reply.refused(422, "FileUnusable");
            assert!(reply.body.contains("is a link to") && p.read("chain") == "text", "{reply:?}");
        }
        // As with `rm`, a link on the way to a file is followed.
        remove("directory/file").ok();
        assert!(!p.exists("real/file") && p.path("link").is_symlink() && p.path("directory").is_symlink());
    });
}

#[test]
fn toubas_own_places_stay_protected_on_a_host_that_cannot_confine() {
    on_main_hosts(|p| {
        p.touba(&["init"]).succeeded();
        p.write("cache/touba/copy", "kept");
        for flaw in [("TOUBA_MAX_LANDLOCK_ABI", "1"), ("TOUBA_BWRAP_COMMAND", "missing/bwrap")] {
            let mut command = Studio::command(p, &[]);
            command.env("XDG_CACHE_HOME", p.path("cache")).env("XDG_CONFIG_HOME", p.path("config"));
            command.env("TOUBA_BWRAP_COMMAND", p.path("bwrap")).env("TOUBA_SANDBOX_LAUNCHER", p.path("launcher"));
            p.script("bwrap", "#!/bin/sh\n");
            p.script("launcher", "#!/bin/sh\n");
            let studio = Studio::around(p, command.env(flaw.0, flaw.1));
            assert!(studio.get("projects/p/rights").ok()["problem"].is_object());

            let bwrap = if flaw.0 == "TOUBA_BWRAP_COMMAND" { flaw.1 } else { "bwrap" };
            for path in [bwrap, "launcher", "config/touba/presets/new.toml"] {
                studio.save(path, "planted").refused(403, "WorkspacePathProtected");
            }
            studio.get("projects/p/file?path=cache/touba/copy").refused(403, "WorkspacePathDenied");
            studio.save("cache/touba/new", "planted").refused(403, "WorkspacePathDenied");
            studio.save("config/other", flaw.0).ok();
            assert_eq!(p.read("config/other"), flaw.0);
            studio.send("DELETE", "projects/p", "").ok();
            studio.stop(nix::sys::signal::Signal::SIGTERM);
        }
    });
}

#[test]
fn history_shows_and_undoes_only_what_lies_in_the_project_or_an_allowed_path() {
    let p = touba_tests::run_project();
    p.write("../outside/far", "old\n");
    p.write("out/near", "old\n");
    for script in ["echo new | tee ../outside/far > out/near", "echo newer > ../outside/far"] {
        p.sh(&format!("touba exec --undoable --rw out --rw ../outside --preset shell -- sh -c '{script}'")).succeeded();
    }
    let studio = Studio::on(&p);
    let shown = studio.get("projects/p/changes/1").ok();
    let diff = shown["diff"].as_str().unwrap();
    assert!(diff.contains("near") && !diff.contains("far") && shown["notes"].to_string().contains("--allow-path"));
    studio.get("projects/p/changes/2").refused(403, "StudioRightNotAllowed");
    studio.post("projects/p/changes/2/undo", json!({})).refused(403, "StudioRightNotAllowed");
    assert!(studio.post("projects/p/changes/1/undo", json!({})).ok()["notes"].to_string().contains("--allow-path"));
    assert_eq!([p.read("out/near"), p.read("../outside/far")], ["old\n", "newer\n"]);
    studio.stop(nix::sys::signal::Signal::SIGTERM);

    Studio::start(&p, &["--allow-path", "../outside"]).post("projects/p/changes/2/undo", json!({})).ok();
    assert_eq!(p.read("../outside/far"), "new\n");
}
