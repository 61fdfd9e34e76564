//! Who gets an answer at all.

use nix::sys::signal::Signal;
use serde_json::json;
use touba_tests::{Run, project};

use super::client::routes;
use super::{Studio, TOKEN};

#[test]
fn only_a_loopback_host_header_is_answered() {
    let p = project();
    let studio = Studio::start(&p, &[]);
    let status = |path: &str, host: &str| {
        studio.raw(&format!("GET {path} HTTP/1.1{host}\nX-Studio-Token: {TOKEN}"), "").unwrap().status
    };
    for path in ["/", "/api/health", "/api/projects"] {
        for host in ["localhost", "LocalHost:9", "127.0.0.1:8765", "127.3.2.1", "[::1]", "[0:0:0:0:0:0:0:1]:80"] {
            assert_eq!(status(path, &format!("\nHost: {host}")), 200, "{host}");
        }
        let foreign = "evil.example localhost.evil.example evil.localhost 127.0.0.1.evil.example 0.0.0.0 10.0.0.1 [::] \
            ::1 [::1 2130706433 127.1 localhost: localhost:x localhost:+1 localhost:1:2 localhost:99999 \
            localhost@evil.example evil.example@localhost localhost,evil.example";
        for host in foreign.split(' ').chain(["", "localhost\nHost: localhost"]) {
            assert_eq!(status(path, &format!("\nHost: {host}")), 400, "{host}");
        }
        assert_eq!(status(path, ""), 400);
        assert_eq!(status(&format!("http://evil.example{path}"), "\nHost: localhost"), 400);
    }
    let listening = std::fs::read_to_string("/proc/net/tcp").unwrap();
    assert!(listening.contains(&format!(" 0100007F:{:04X} 00000000:0000 0A ", studio.port)));
}

#[test]
fn every_route_but_health_and_preflight_needs_the_token() {
    let p = project();
    let studio = Studio::start(&p, &[]);
    let ask = |method: &str, path: &str, more: &str| {
        studio.raw(&format!("{method} {path} HTTP/1.1\nHost: localhost{more}"), "").unwrap()
    };
    let described = routes()["paths"].as_object().unwrap().iter();
    let all =
        described.flat_map(|(path, methods)| methods.as_object().unwrap().keys().map(move |method| (method, path)));
    let (right, longer, shorter) = (TOKEN.to_owned(), format!("{TOKEN}x"), TOKEN[1..].to_owned());
    for (method, path) in all.filter(|(_, path)| *path != "/api/health") {
        let (method, path) = (method.to_uppercase(), path.replace(['{', '}'], ""));
        ask(&method, &path, "").refused(401, "StudioTokenInvalid");
        for token in [&longer, &shorter, &right.to_uppercase(), &String::new()] {
            ask(&method, &path, &format!("\nX-Studio-Token: {token}")).refused(401, "StudioTokenInvalid");
        }
        let reply = ask(&method, &path, &format!("\nX-Studio-Token: {right}"));
        assert!(![401, 405].contains(&reply.status) && !reply.body.contains("no such page"), "{path} {reply:?}");
        assert_eq!(ask("OPTIONS", &path, "").status, 204);
    }
    for path in
        ["/api", "/api/unknown", "/api/health/", "/api/health/../projects", &format!("/api/projects?token={TOKEN}")]
    {
        ask("GET", path, "").refused(401, "StudioTokenInvalid");
    }
    for path in ["//api/projects", "/%61pi/projects", "/x/../api/projects", "/../studio.db"] {
        ask("GET", path, "").refused(404, "StudioNotFound");
    }
    ask("PUT", "/api/health", "").refused(405, "StudioRequestInvalid");
    assert_eq!(ask("GET", "/api/health", "").ok(), json!({"ok": true}));
    assert_eq!(&studio.get("openapi.json").ok(), routes());
}

#[test]
fn the_token_comes_from_either_variable_or_is_made_and_only_then_printed() {
    let p = project();
    let accepts = |studio: &Studio, token: &str| {
        studio.raw(&format!("GET /api/projects HTTP/1.1\nHost: localhost\nX-Studio-Token: {token}"), "").unwrap().status
            == 200
    };
    let both = Studio::of(Studio::command(&p, &[]).env("AGENTL_STUDIO_TOKEN", "other"));
    assert!(accepts(&both, TOKEN) && !accepts(&both, "other") && !both.link.contains(TOKEN));
    assert!(!both.stop(Signal::SIGINT).succeeded().stderr.contains(TOKEN));
    let second = Studio::of(Studio::command(&p, &[]).env("TOUBA_STUDIO_TOKEN", "").env("AGENTL_STUDIO_TOKEN", "other"));
    assert!(accepts(&second, "other") && !accepts(&second, ""));
    assert!(second.stop(Signal::SIGTERM).succeeded().stderr.contains("short"));
    let made = [(); 2].map(|()| {
        let studio = Studio::of(Studio::command(&p, &[]).env_remove("TOUBA_STUDIO_TOKEN"));
        let token = studio.link.split_once("#token=").unwrap().1.to_owned();
        assert!(token.len() == 64 && accepts(&studio, &token));
        (studio.stop(Signal::SIGTERM), token).1
    });
    assert_ne!(made[0], made[1]);
}

#[test]
fn another_origin_gets_nothing_even_with_the_token() {
    let p = project();
    let studio = Studio::start(&p, &[]);
    let ask = |line: &str, more: &str| {
        let reply =
            studio.raw(&format!("{line} HTTP/1.1\nHost: localhost:1\nX-Studio-Token: {TOKEN}\n{more}"), "").unwrap();
        assert!(!reply.head.contains("access-control") && reply.head.contains("default-src 'none'"), "{reply:?}");
        assert!(!reply.head.contains("unsafe") && reply.head.contains("nosniff"), "{reply:?}");
        reply.status
    };
    for line in ["GET /", "GET /main.js", "GET /api/health", "GET /api/projects", "OPTIONS /api/projects"] {
        assert!(ask(line, "Origin: http://localhost:1\nSec-Fetch-Site: same-origin") < 300);
        for foreign in
            ["Origin: http://localhost:2", "Origin: http://evil.example", "Origin: null", "Sec-Fetch-Site: same-site"]
        {
            assert_eq!(ask(line, foreign), 403, "{line} {foreign}");
        }
    }
    let visit = "Sec-Fetch-Site: cross-site\nSec-Fetch-Dest: document";
    assert_eq!([ask("GET /", visit), ask("GET /api/health", visit)], [200, 403]);
}

#[test]
fn a_body_past_the_limit_or_of_the_wrong_shape_is_refused() {
    let p = project();
    let studio = Studio::start(&p, &[]);
    let head = format!("POST /api/projects HTTP/1.1\nHost: localhost\nX-Studio-Token: {TOKEN}");
    studio.raw(&format!("{head}\nContent-Length: 99999999999"), "").unwrap().refused(413, "StudioRequestTooLarge");
    let chunked = |spaces: usize| {
        let body = format!(r#"{{"name": "a"}}{}"#, " ".repeat(spaces));
        studio
            .raw(&format!("{head}\nTransfer-Encoding: chunked"), &format!("{:x}\r\n{body}\r\n0\r\n\r\n", body.len()))
            .unwrap()
    };
    chunked(4_000_000).ok();
    chunked(4 << 20).refused(413, "StudioRequestTooLarge");
    for body in
        ["", "[", "{} x", r#"{"name": 1}"#, r#"{"name": "a", "nmae": 1}"#, r#"{"name": " "}"#, &"[".repeat(100_000)]
    {
        studio.send("POST", "projects", body).refused(400, "StudioRequestInvalid");
    }
    for route in ["commands?limit=0", "commands?limit=201", "commands?command=sh", "commands/x", "commands?projcet=a"] {
        studio.get(route).refused(400, "StudioRequestInvalid");
    }
    assert_eq!(studio.get("projects").ok()["items"].as_array().unwrap().len(), 1);
}

#[test]
fn a_start_that_cannot_work_says_why() {
    let p = project();
    let refused = |flags: &[&str], word: &str| {
        let run = Run::of(&mut Studio::command(&p, flags));
        assert!(run.status == 1 && run.stderr.contains(word) && run.stdout.is_empty(), "{run:#?}");
    };
    refused(&["--allow-host", "https://a"], "is no host");
    refused(&["--secret", "A=value"], "never a value");
    refused(&["--secret", "TOUBA_STUDIO_TOKEN"], "own token");
    refused(&["--allow-path", ".."], "overlaps");
    p.write("key", "11".repeat(32));
    refused(&["--signing-key", "key", "--allow-path", "."], "could be shown the signing key");
    refused(&["--signing-key", "absent.pem"], "absent.pem");
    let studio = Studio::start(&p, &[]);
    refused(&[], "another Studio");
    let taken = p.touba(&["studio", "--port", &studio.port.to_string()]);
    assert!(taken.status == 1 && taken.stderr.contains("--port"), "{taken:#?}");
    assert_eq!(
        [p.mode("../data"), p.mode("../data/studio.db"), p.mode("../data/studio.db-wal")],
        [0o700, 0o600, 0o600]
    );
    studio.stop(Signal::SIGTERM);

    super::client::sql(&p, "PRAGMA user_version = 99");
    refused(&[], "a later Touba");
    p.write("../data/studio.db", "not a database, and not to be lost".repeat(100));
    refused(&[], "not a database");
    assert!(p.read("../data/studio.db").ends_with("lost"));
    p.sh("chmod 777 ../data").succeeded();
    refused(&[], "others can write");
}
