//! The `.tb` source.

use serde_json::json;
use touba_tests::run_project;

const CLEAN: &str = "# An example.\nmodule t\n\nimport other.things\n\nlimits run\n    max_run_ms as 30_000  // half a minute\n\n    \
    max_steps as 7\n\nagent Helper\n    max_tokens as 99\n    prompt \"\"\"\ntool NotOne\n\"\"\"\n\ntool Do(order: Text)\n    says \"# no comment\"\n";

#[test]
fn it_reads_the_same_however_it_was_saved() {
    let p = run_project();
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved = [
        CLEAN.into(),
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace("    ", "\t").replace(" as ", "\tas\t"),
    ];
    for text in saved.map(String::into_bytes).into_iter().chain([utf16]) {
        p.write("src/main.tb", text);
        let plan = p.prepare().json(".touba/build/default/touba.run-plan.json");
        assert_eq!(plan["budgets"], json!({"max_run_ms": 30_000, "max_steps": 7}));
    }
}

#[test]
fn each_mistake_gets_its_line_and_cause() {
    let p = run_project();
    for (source, words) in [
        ("module t\ntool Do\nlimits run\n  max_steps as 1", [":3:", "after a declaration"]),
        ("module t\nlimits run\n  max_steps as 1\nimport x", [":4:", "misplaced"]),
        ("limits run\n  max_steps as 1\nmodule t", [":1:", "`module`"]),
        ("module t\nlimits run\nmax_steps as 1", [":3:", "`max_steps` is misplaced"]),
        ("module t\ntool Do\n  max_steps as 1", [":3:", "`max_steps` is misplaced"]),
        ("module t\n  limits run", [":2:", "indented"]),
        ("module t\nlimits run\n  max_steps as 1\nlimits run", [":4:", "repeated"]),
        ("module t\r\nlimits run\r\n  max_steps as 1\r\n  max_steps as 2", [":4:", "`max_steps` is repeated"]),
        ("module t\nlimits run\n  max_tool_call as 1", [":3:", "Did you mean `max_tool_calls`"]),
        ("module t\nlimits run\n  max_run_ms as 30s", [":3:", "whole number"]),
        ("module t\nlimits run\n  max_steps as -1", [":3:", "whole number"]),
        ("module t\n\ntool Do\npublic tool Other", [":4:", "`Other` has no binding"]),
        ("", [":1:", "empty"]),
    ] {
        p.write("src/main.tb", source);
        p.touba(&["prepare", "--output", "json"]).problem("ProjectInvalid", &["src/main.tb", words[0], words[1]]);
    }
}
