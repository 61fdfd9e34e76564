//! Making, registering and deleting projects.

use nix::sys::signal::Signal;
use serde_json::json;
use touba_tests::project;

use super::client::sql;
use super::{HOSTILE, Studio};

#[test]
fn a_name_stays_text_and_gives_a_plain_slug_of_its_own() {
    let p = project();
    let studio = Studio::start(&p, &[]);
    for (name, slug) in [
        ("My Orders", "my-orders"),
        ("my orders!", "my-orders-2"),
        ("../../escape", "escape"),
        ("'); DROP TABLE projects; --", "drop-table-projects"),
        ("注文", "project"),
        (HOSTILE, "img-src-x-onerror-alert-1-31m-0-t"),
    ] {
        studio.post("projects", json!({"name": name})).ok();
        assert_eq!(studio.get(&format!("projects/{slug}")).ok()["name"], name);
        assert!(p.exists(&format!("../data/projects/{slug}/agent.py")));
    }
    studio.get("projects/..%2Fprojects%2Fescape").refused(404, "StudioNotFound");
    assert!(!studio.stop(Signal::SIGTERM).stderr.contains('\u{1b}'));
}

#[test]
fn a_registered_directory_overlaps_nothing_and_is_never_removed() {
    let p = project();
    for directory in [".", "..", "inner", "../project-2", "../data/projects/own", "../home", "../linked"] {
        p.touba(&["init", directory]).succeeded();
    }
    p.link("../alias", "project");
    p.link("../linked/.touba", "../tmp");
    p.touba(&["init", "../shared/in"]).succeeded();
    let studio = Studio::around(&p, &mut Studio::command(&p, &["--allow-path", "../shared"]));
    let register = |path: &str| studio.post("projects", json!({"name": "other", "path": path}));
    for name in
        [".", "..", "inner", "../alias", "../data/projects/own", "../tmp", "../absent", "../linked", "../shared/in"]
    {
        register(&p.text(name)).refused(422, "StudioProjectInvalid");
    }
    register("../project-2").refused(422, "StudioProjectInvalid");
    register(&p.text("../home")).refused(422, "WorkspaceInvalid");
    register(&p.text("../project-2")).ok();

    assert_eq!(studio.send("DELETE", "projects/p?delete_directory=true", "").ok()["removed_directory"], false);
    assert!(p.exists("agent.py"));
    register(&p.text("inner")).ok();
    p.sh("mv inner moved; ln -s moved inner").succeeded();
    studio.get("projects/other-2/files?path=.").refused(422, "StudioProjectInvalid");
}

#[test]
fn a_deletion_removes_what_studio_made_and_follows_no_link() {
    let p = project();
    let studio = Studio::start(&p, &[]);
    p.write("precious", "x");
    studio.post("projects", json!({"name": "p"})).ok();
    studio.save("agent.py", "edited").ok();
    let id = studio.run("gates", json!({}), "failed")["id"].take();
    p.link("../data/projects/p/data/outside", &p.dir);
    p.sh("chmod 555 ../data/projects/p/data .").succeeded();
    assert_eq!(studio.send("DELETE", "projects/p?delete_directory=true", "").ok()["removed_directory"], true);
    assert!(p.exists("precious") && p.mode(".") == 0o555 && p.listing("../data/projects").is_empty());
    studio.get(&format!("commands/{id}")).refused(404, "StudioNotFound");

    studio.post("projects", json!({"name": "p"})).ok();
    assert_eq!(studio.get("projects/p/history").ok()["items"], json!([]));
    assert_eq!(studio.send("DELETE", "projects/p", "").ok()["removed_directory"], false);
    assert_eq!(studio.post("projects", json!({"name": "p"})).ok()["slug"], "p-2");
    let again = studio.post("projects", json!({"name": "x", "path": p.path("../data/projects/p")})).ok();
    assert!(again["slug"] == "p" && again["made_by_studio"] == true);
}

#[test]
fn a_tampered_row_deletes_nothing() {
    let p = project();
    let studio = Studio::start(&p, &[]);
    p.touba(&["init"]).succeeded();
    p.touba(&["init", "../data/projects/by-hand"]).succeeded();
    p.link("../data/projects/linked", "victim");
    for name in ["victim", "p"] {
        let _ = studio.post("projects", json!({"name": name})).ok();
    }
    // The mark alone is not enough, and nor is the place.
    let mark = p.read("../data/projects/p/.touba/made-by-studio");
    p.write(".touba/made-by-studio", &mark);
    let before = [p.listing("."), p.listing("../data/projects")];
    let victims_mark = p.read("../data/projects/victim/.touba/made-by-studio");
    for (slug, path, mark) in [
        ("p", p.dir.to_str().unwrap(), &mark),
        ("p", "projects/../../project", &mark),
        ("p", "projects", &mark),
        ("p", "projects/victim/", &victims_mark),
        ("../../project", "projects/../../project", &mark),
        ("by-hand", "projects/by-hand", &mark),
        ("linked", "projects/linked", &victims_mark),
    ] {
        sql(&p, &format!("UPDATE projects SET slug = '{slug}', path = '{path}', mark = '{mark}' WHERE id = 2"));
        let route = format!("projects/{}?delete_directory=true", slug.replace('/', "%2F"));
        studio.send("DELETE", &route, "").refused(422, "StudioProjectInvalid");
        assert_eq!(before, [p.listing("."), p.listing("../data/projects")], "{slug} {path}");
    }
    for path in ["/etc", "..", &p.text("../data/projects/victim")] {
        sql(&p, &format!("UPDATE projects SET slug = 'p', path = '{path}', mark = NULL WHERE id = 2"));
        studio.get("projects/p/files?path=.").refused(422, "StudioProjectInvalid");
    }
    sql(&p, &format!("UPDATE projects SET slug = 'p', path = 'projects/p', mark = '{mark}' WHERE id = 2"));
    assert_eq!(studio.send("DELETE", "projects/p?delete_directory=true", "").ok()["removed_directory"], true);
}

#[test]
fn the_data_lies_in_the_users_data_directory_by_default() {
    let p = project();
    for (chosen, place) in [(String::new(), "../home/.local/share"), (p.text("../chosen"), "../chosen")] {
        let mut command = p.command("touba", &["studio", "--port", "0"]);
        let studio = Studio::of(command.env("TOUBA_STUDIO_TOKEN", super::TOKEN).env("XDG_DATA_HOME", chosen));
        studio.post("projects", json!({"name": "p"})).ok();
        assert!(p.exists(&format!("{place}/touba/studio/projects/p/agent.py")));
    }
}
