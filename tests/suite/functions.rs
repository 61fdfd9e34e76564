//! `touba call` of Python and JavaScript functions.

use serde_json::{Value, json};
use touba_tests::{Project, on_main_hosts, project};

fn call(p: &Project, handler: &str, source: &str) -> touba_tests::Run {
    p.write(handler.split(':').next().unwrap(), source);
    p.touba(&["call", handler, "--input", r#"{"n": 20}"#])
}

#[test]
fn functions_of_every_kind_are_called() {
    on_main_hosts(|p| {
        p.write("esm/package.json", r#"{"type": "module", "token": "private"}"#);
        for (handler, source) in [
            ("plain.py", "def handle(a): return a['n'] + 1"),
            ("named.py:add", "def handle(a): return 0\ndef add(a): return a['n'] + 1"),
            ("waits.py", "import asyncio\nasync def handle(a):\n    await asyncio.sleep(0)\n    return a['n'] + 1"),
            ("select.py", "async def handle(a): return a['n'] + 1"),
            ("guarded.py", "def handle(a): return a['n'] + 1\nif __name__ == '__main__': raise SystemExit(3)"),
            ("time.py", "import time\ndef handle(a): return a['n'] + bool(time.time())"),
            ("a b/é.v2.py", "\u{feff}def handle(a):\r\n    return a['n'] + 1\r\n"),
            ("default.mjs", "export default (a) => a.n + 1"),
            ("handle.mjs", "await 0; export async function handle(a) { return a.n + 1 }"),
            ("named.mjs:add", "export default () => 0; export const add = (a) => a.n + 1"),
            ("whole.cjs", "module.exports = async (a) => a.n + 1"),
            ("member.cjs:add", "module.exports = { one: 1, add(a) { return a.n + this.one } }"),
            ("plain.js", "Object.assign(exports, { handle: (a) => a.n + 1 })"),
            ("transpiled.js", "exports.__esModule = true; exports.default = (a) => a.n + 1"),
            ("a b/#%.mjs", "export default (a) => a.n + 1"),
            (
                "esm/src/typed.js",
                "import fs from 'node:fs'; export default (a) => a.n + !fs.readFileSync('esm/package.json').includes('private')",
            ),
        ] {
            assert_eq!(call(p, handler, source).value(), 21, "{handler}");
        }
    });
}

#[test]
fn code_paths_bring_modules_and_packages() {
    let p = project();
    p.write("app/__init__.py", "");
    p.write("app/util.py", "one = 1");
    p.write("app/tool.py", "from . import util\nfrom app.util import one\ndef handle(_): return one + util.one");
    assert_eq!(p.touba(&["call", "--code", "app", "app/tool.py"]).value(), 2);
    p.write("lib/deep/util.mjs", "export const fail = () => null.x");
    p.write("tool.mjs", "import { fail } from './lib/deep/util.mjs'; export default fail");
    let error = p.touba(&["call", "--code", "lib/**/*.{mjs,js}", "tool.mjs"]).failure("ProcessError");
    assert_eq!(error["position"], json!({"file": "lib/deep/util.mjs", "line": 1, "column": 32}));
}

#[test]
fn values_cross_unchanged_whatever_is_printed() {
    let p = project();
    p.write(
        "echo.py",
        "import os, sys\nprint('x' * 200_000)\nsys.stdin.read()\ndef handle(a):\n    os.write(1, b'{}')\n    return a",
    );
    p.write("echo.mjs", "export default (a) => { console.log('x'.repeat(200_000)); return a }");
    let value = json!({"text": "é😀\n\u{0}\"", "list": [null, true, -1.5, {}], "long": "y".repeat(300_000)});
    p.write("input.json", serde_json::to_string_pretty(&value).unwrap());
    for handler in ["echo.py", "echo.mjs"] {
        assert_eq!(p.touba(&["call", handler, "--input", "@input.json"]).value(), value);
        assert_eq!(p.sh(&format!("touba call {handler} --input - < input.json")).value(), value);
        assert_eq!(p.touba(&["call", handler]).value(), json!({}));
        assert_eq!(p.touba(&["call", handler, "--input", "-1", "--output", "text"]).stdout, "-1\n");
    }
    let big = "123456789012345678901234567890";
    assert!(p.touba(&["call", "echo.py", "--input", big]).stdout.contains(big));

    let malformed = p.touba(&["call", "echo.py", "--input", "{key: 1}"]);
    assert!(
        malformed.status == 2 && malformed.stdout.is_empty() && malformed.stderr.contains("column 2"),
        "{malformed:?}"
    );
}

#[test]
fn a_failure_has_its_class_and_position() {
    on_main_hosts(|p| {
        let has_columns = p.bare("python3", &["-c", "import sys; sys.exit(sys.version_info < (3, 11))"]).status == 0;
        for (handler, source, class, line, column) in [
            ("key.py", "def handle(a):\n    é = 1\n    return é + a['x']", "KeyError", 3, 16),
            ("library.py", "import json\ndef handle(a):\n    json.loads('{')", "ValueError", 3, 5),
            ("waits.py", "async def handle(a):\n    raise TimeoutError", "TimeoutError", 2, 5),
            ("load.py", "x = 1\nimport absent", "ModuleNotFoundError", 2, 1),
            ("syntax.py", "x = 1\ny = = 2", "SyntaxError", 2, 5),
            ("exits.py", "def handle(a):\n    exit(0)", "SystemExit", 2, 5),
            ("deep.py", "def handle(a):\n    return handle(a)", "RecursionError", 2, 12),
            ("type.mjs", "export default (a) =>\n  a.x.y", "TypeError", 2, 7),
            ("library.cjs", "module.exports = () => {\n  require('fs').readFileSync('/absent') }", "Error", 2, 17),
            (
                "later.mjs",
                "export default () => new Promise(() => setTimeout(() => {\n  absent }))",
                "ReferenceError",
                2,
                3,
            ),
            ("load.mjs", "\nthrow new RangeError()", "RangeError", 2, 7),
            ("import.mjs", "\nimport x from './absent.mjs'", "Error", 2, 15),
            ("package.mjs", "\nimport x from 'absent/part'", "Error", 2, 15),
            ("syntax.mjs", "let a;\nexport const b = ;", "SyntaxError", 2, 18),
            ("syntax.cjs", "let a;\n  const b = ;", "SyntaxError", 2, 13),
            ("syntax.js", "let a;\n  const b = ;", "SyntaxError", 2, 13),
            ("parse.mjs", "export default () =>\n  JSON.parse('{')", "SyntaxError", 2, 8),
            ("a (b)/c.mjs", "export default function named(a) {\n  a.x.y }", "TypeError", 2, 7),
        ] {
            let mut error = call(p, handler, source).failure("ProcessError");
            if !has_columns && handler.ends_with(".py") {
                error["position"]["column"] = column.into();
            }
            let position = json!({"file": handler, "line": line, "column": column});
            assert_eq!(error, json!({"code": "ToolHandlerProcessError", "class": class, "position": position}));
        }
    });
}

#[test]
fn other_endings_have_their_codes() {
    let p = project();
    for (handler, source, code, class) in [
        ("nan.py", "def handle(a): return [float('nan')]", "InvalidResponse", Value::Null),
        ("object.py", "def handle(a): return {1, 2}", "InvalidResponse", Value::Null),
        ("set.mjs", "export default () => new Set([1])", "InvalidResponse", Value::Null),
        ("map.mjs", "export default () => ({ x: new Map([[1, 2]]) })", "InvalidResponse", Value::Null),
        ("nan.mjs", "export default () => ({ x: NaN })", "InvalidResponse", Value::Null),
        ("cycle.mjs", "export default (a) => (a.a = a)", "InvalidResponse", Value::Null),
        ("pending.mjs", "export default () => new Promise(() => {})", "InvalidResponse", Value::Null),
        ("exit.py", "import os\ndef handle(a): os._exit(3)", "NonZeroExit", Value::Null),
        ("crash.py", "import ctypes\ndef handle(a): ctypes.string_at(0)", "ProcessError", "SIGSEGV".into()),
        ("none.py:other", "def handle(a): pass", "ProcessError", "FunctionNotFound".into()),
        ("none.cjs:toString", "exports.handle = () => 1", "ProcessError", "FunctionNotFound".into()),
    ] {
        let run = call(&p, handler, source);
        assert_eq!((run.failure(code)["class"].take(), run.status), (class, 1), "{handler}");
    }
    assert_eq!(call(&p, "nothing.mjs", "export default () => {}").value(), Value::Null);
    call(&p, "tool.rb", "").refused("PathInvalid", &["--"]);
    p.touba(&["call", "absent.py"]).refused("PathInvalid", &["absent.py"]);
    p.touba(&["call", "--interpreter", "node", "nan.py"]).refused("ExecutionFailed", &["CPython"]);
    let text = p.touba(&["call", "--output", "text", "crash.py"]);
    assert_eq!((text.stdout.as_str(), text.stderr.as_str()), ("", "touba: ToolHandlerProcessError: SIGSEGV\n"));
}

#[test]
fn a_call_ends_with_its_function_and_loses_no_buffered_write() {
    let p = project();
    p.mkdir("out");
    p.write(
        "busy.py",
        "import atexit, threading, time\nlog = open('out/log', 'w')\natexit.register(log.write, 'b')\n\
         def handle(_):\n    threading.Thread(target=time.sleep, args=[600]).start()\n    return log.write('a')",
    );
    assert_eq!(p.touba(&["call", "--write", "out", "busy.py"]).value(), 1);
    assert_eq!(p.read("out/log"), "ab");
    assert_eq!(call(&p, "busy.mjs", "export default () => { setInterval(() => {}, 9); return 1 }").value(), 1);
}

#[test]
fn the_active_venv_comes_before_path() {
    on_main_hosts(|p| {
        p.write("which.py", "import sys\ndef handle(_): return sys.executable");
        for (name, how) in [("linked", "--symlinks"), ("copied", "--copies")] {
            p.bare("python3", &["-m", "venv", "--without-pip", how, name]).succeeded();
            let run = p.touba_with(("VIRTUAL_ENV", &p.text(name)), &["call", "which.py"]);
            assert_eq!(run.value(), p.text(&format!("{name}/bin/python")));
        }
    });
}
