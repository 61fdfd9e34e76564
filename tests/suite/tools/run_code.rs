//! `run_code` over MCP.

use serde_json::{Value, json};
use touba_tests::{Server, on_main_hosts, project};

fn run(server: &mut Server, code: &str) -> Value {
    server.tool("run_code", json!({"code": code})).unwrap()
}

#[test]
fn it_is_offered_only_if_the_settings_ask() {
    let p = project();
    let names = |mut server: Server| server.result("tools/list", json!({}))["tools"].to_string();
    assert!(!names(p.mcp(&[])).contains("run_code"));
    assert!(p.tool("run_code", json!({"code": "1"})).stdout.contains("`harness.run_code`"));
    p.configure(json!({"run_code": true}));
    assert!(names(p.mcp(&[])).contains("run_code"));
    assert_eq!(p.tool("run_code", json!({"code": "1"})).value()["text"], "1");
    assert_eq!(p.processes(), []);
}

#[test]
fn it_keeps_variables_reads_the_workspace_and_gives_images_as_images() {
    on_main_hosts(|p| {
        p.write("data", "41");
        p.configure(json!({"run_code": true}));
        let mut server = p.mcp(&[]);
        assert_eq!(run(&mut server, "n = int(open('data').read()); display('a')")["displayed"], json!(["'a'"]));
        assert!(run(&mut server, "open('data', 'w')")["error"].as_str().unwrap().contains("Read-only"));
        let late = server.tool("run_code", json!({"code": "while True: pass", "timeout_seconds": 0.2})).unwrap();
        assert_eq!([&late["timed_out"], &run(&mut server, "n + 1")["text"]], [&json!(true), &json!("42")]);

        let request =
            server.send_tool("run_code", json!({"code": "class A:\n  def _repr_png_(_): return b'png'\nA()"}));
        let result = server.response(request)["result"].take();
        assert_eq!(result["content"][1], json!({"type": "image", "mimeType": "image/png", "data": "cG5n"}));
        assert!(!result["content"][0].to_string().contains("cG5n"));
        let tools = server.result("tools/list", json!({}))["tools"].take();
        assert!(jsonschema::is_valid(&tools[6]["outputSchema"], &result["structuredContent"]), "{result}");
        server.finish().succeeded();
        assert_eq!(p.processes(), []);
    });
}

#[test]
fn a_denied_file_that_appears_or_is_replaced_later_stays_hidden() {
    let p = project();
    p.configure(json!({"run_code": true}));
    let mut server = p.mcp(&["--deny", "**/.env"]);
    assert_eq!(run(&mut server, "1")["restarted"], false);
    // The last file would get the inode of the one before it.
    for line in ["echo key >.env", "echo key >draft; mv draft .env", "rm .env; echo key >.env"] {
        p.sh(line).succeeded();
        let cell = run(&mut server, "open('.env').read()");
        assert!(cell["restarted"] == true && cell["error"].to_string().contains("PermissionError"), "{cell}");
    }
    p.write("other", "open");
    let cell = run(&mut server, "open('other').read()");
    assert_eq!([&cell["text"], &cell["restarted"]], [&json!("'open'"), &json!(false)]);
}

#[test]
fn it_has_the_projects_own_packages_and_outlives_a_limit() {
    let p = project();
    p.sh("python3 -m venv --without-pip .venv; echo 'N = 7' >$(echo .venv/lib/*/site-packages)/own.py").succeeded();
    p.configure(json!({"run_code": true, "policy": {"sandbox": {"limits": {"max_memory_bytes": 100 << 20}}}}));
    let mut server = p.mcp(&[]);
    let error = server.tool("run_code", json!({"code": "import time; a = b'x' * 10**9; time.sleep(20)"})).unwrap_err();
    assert_eq!(error["code"], "ToolHandlerMemoryExceeded");
    let cell = run(&mut server, "import own; own.N");
    assert_eq!([&cell["text"], &cell["restarted"]], [&json!("7"), &json!(true)], "{cell}");
}
