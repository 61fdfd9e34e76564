//! The SDKs, installed from the checkout as a user would.

mod rust;
mod suites;

use std::path::Path;
use std::process::Command;

use serde_json::json;
use touba_tests::{Project, eventually, installed, project};

fn set_up() -> Project {
    let p = project();
    p.write("data/file", "x");
    p.write("private", "y");
    p.write("never_loads.py", "import time; time.sleep(600)");
    p.write(
        "tool.mjs",
        "import fs from 'node:fs';\nexport const read = (name) => fs.readFileSync(name, 'utf8');\n\
         export const add = (n) => n + Number(process.env.N);\nexport const spin = (on) => { while (on); return 1 };\n\
         export const variables = () => [process.env.LANG, 'https_proxy' in process.env];\n\
         export const echo = (input) => input;",
    );
    // The checkout may be out of an ordinary user's reach.
    let sdk = Path::new(env!("CARGO_MANIFEST_DIR")).join("../sdk");
    assert!(Command::new("cp").arg("-r").args([sdk, p.path("../sdk")]).status().unwrap().success());
    p
}

#[test]
fn python() {
    let p = set_up();
    p.write("sdk_check.py", include_str!("sdk_check.py"));
    let install = format!(
        "{} --python venv/bin/python install -q --no-index --find-links {} ../sdk/python",
        installed("venv/bin/pip"),
        installed("wheels")
    );
    let run = p.sh(&format!("python3 -m venv --without-pip venv && {install} && venv/bin/python sdk_check.py"));
    assert_eq!(run.succeeded().stdout, "passed\n");

    p.write("app/__init__.py", "ONE = 1");
    p.write("app/cli.py", "import touba\nfrom . import ONE\ndef one(): return ONE\nif __name__ == '__main__': print(touba.confine(one, code=['app'])())");
    assert_eq!(p.sh("venv/bin/python -m app.cli").succeeded().stdout, "1\n");
    assert!(eventually(5, || p.processes().is_empty()));
}

#[test]
fn javascript() {
    let p = set_up();
    p.write("sdk_check.mjs", include_str!("sdk_check.mjs"));
    p.write("package.json", "{}");
    p.write("sleep.py", "import os, time\ndef handle(seconds): return time.sleep(seconds) or os.getpid()");
    let run = p.sh("npm install --silent --offline --no-audit --install-links ../sdk/js && node sdk_check.mjs");
    assert_eq!(run.succeeded().stdout, "passed\n");
    assert!(eventually(5, || p.processes().is_empty()));
}

#[test]
fn rust() {
    let p = set_up();
    let confine = |path| {
        let policy = json!({"grants": ["filesystem_read"], "sandbox": {"read_paths": [path]}});
        touba_client::confine_with(p.command("touba", &[]), "tool.mjs:read", &policy)
    };
    let read = confine("data").unwrap();
    std::thread::scope(|scope| {
        let other = scope.spawn(|| read.call(&json!("private")).unwrap_err());
        assert_eq!(read.call(&json!("data/file")).unwrap(), "x");
        assert_eq!(other.join().unwrap().to_string(), "ToolHandlerProcessError Error at tool.mjs:2");
    });
    p.write("odd.py", "def handle(is_odd): return '\\udc80' if is_odd else 'plain'");
    let odd = touba_client::confine_with(p.command("touba", &[]), "odd.py", &json!({})).unwrap();
    assert_eq!(odd.call(&json!(true)).unwrap_err().code, "ToolHandlerInvalidResponse");
    assert_eq!(odd.call(&json!(false)).unwrap(), "plain");
    drop(odd);
    assert_eq!(confine("absent").err().unwrap().code, "HandlerSandboxPathInvalid");
    drop(read);
    assert!(eventually(1, || p.processes().is_empty()));
}
