//! What runs is what was verified, and no handler reaches the run's own files.

use serde_json::json;
use touba_tests::{CHECKPOINT, Running, eventually, on_run_hosts};

const WAIT: &str = "do({'code': \"any(os.path.exists('out/go') or time.sleep(0.01) for _ in range(9000))\"})";

#[test]
fn the_verified_bytes_run_although_their_files_change_mid_run() {
    // Copied, bound, staged, inside a write grant, and resolved anew for the sake of a denied path.
    for (files, padding, granted, denied) in
        [(1, 0, "out", 0), (1, 300_000, "out", 0), (30, 0, "out", 0), (1, 0, ".", 0), (30, 0, "out", 1)]
    {
        on_run_hosts(|p| {
            for n in 0..files {
                p.write(format!("lib/m{n}.py"), format!("value = 'old'{}", " ".repeat(padding)));
            }
            p.edit_tool(|tool| {
                tool["sandbox"]["code_paths"] = json!(["lib"]);
                tool["sandbox"]["write_paths"] = json!([granted, "out"]);
                tool["sandbox"]["deny_paths"] = json!(["out/.env"][..denied]);
            });
            p.write_entry(&format!(
                "{WAIT}\nreturn do({{'code': \"[__import__('lib.m0').m0.value, os.path.isfile('out/.env')]\"}})"
            ));
            let running = Running::start(&mut p.prepare().run_command("hardened", &[]));
            assert!(eventually(20, || p.effects().len() == 1));
            p.write("lib/m0.py", "value = 'quite new'");
            p.sh("echo 'def handle(_): return 0' > new; mv new tool.py; touch out/.env out/go").succeeded();
            assert_eq!(running.finish().completed(), json!(["old", denied == 0]));
            assert_eq!(p.prepare().run("hardened", &[]).completed(), 0);
        });
    }
}

#[test]
fn a_copy_that_is_lost_is_never_replaced_by_changed_code() {
    on_run_hosts(|p| {
        p.write_entry(&format!("{WAIT}\nreturn code(do, 1)"));
        let running = Running::start(&mut p.prepare().run_command("hardened", &[]));
        assert!(eventually(20, || p.effects().len() == 1));
        p.sh("echo '#' >> tool.py; rm -r ~/.cache/touba/stage-v1/index; touch out/go").succeeded();
        assert_eq!(running.finish().completed(), "HandlerSandboxPathInvalid");
        assert_eq!(p.effects().len(), 1);
    });
}

#[test]
fn a_compiled_file_does_not_stand_in_for_its_source() {
    on_run_hosts(|p| {
        p.sh("mkdir lib; echo 'value = 2' > lib/m.py; python3 -m compileall -q --invalidation-mode unchecked-hash lib; echo 'value = 1' > lib/m.py").succeeded();
        p.edit_tool(|tool| tool["sandbox"]["code_paths"] = json!(["lib"]));
        p.write_entry("return do({'code': \"__import__('lib.m').m.value\"})");
        assert_eq!(p.prepare().run("default", &[]).completed(), 2);
        assert_eq!(p.run("hardened", &[]).completed(), 1);
        p.edit_tool(|tool| tool["sandbox"]["read_paths"] = json!(["."]));
        p.prepare().run("hardened", &[]).ended("refused", "HardenedSupplyChainEvidenceRequired");
    });
}

#[test]
fn no_handler_can_change_the_runs_files_or_read_its_values() {
    on_run_hosts(|p| {
        p.write("key", "07".repeat(32));
        p.write(
            "../code/tool.py",
            "import glob, os\ndef works(attempt):\n    try: return bool(eval(attempt))\n    except OSError: return False\n\
             def handle(attempts): return [attempt for attempt in attempts if works(attempt)]",
        );
        p.edit_tool(|tool| {
            (tool["sandbox"]["read_paths"], tool["sandbox"]["write_paths"]) = (json!(["."]), json!(["."]))
        });
        p.edit_tool(|tool| tool["handler"]["path"] = "../code/tool.py".into());
        let files = [
            "touba.lock.json",
            "touba.manifest.json",
            "touba.project.json",
            "touba.hardened-profile.json",
            "src/main.tb",
            CHECKPOINT,
            ".touba/build/hardened/touba.run-plan.json",
        ];
        let mut attempts: Vec<_> = files.iter().map(|file| format!("open('{file}', 'a')")).collect();
        attempts.extend(
            [
                "open('key').read()",
                "glob.glob('.touba/runs/*/*')",
                "not os.rename('.touba', 'moved')",
                "open('other', 'a')",
            ]
            .map(String::from),
        );
        p.write_entry(&format!("return do({})", json!(attempts)));
        assert_eq!(p.prepare().run("hardened", &["--signing-key", "key"]).completed(), json!(["open('other', 'a')"]));
        // The control: outside a run, and with Touba's files granted by name, they all work.
        let named = files.into_iter().take(4).chain([".touba"]).flat_map(|name| ["--rw", name]);
        let input = json!(attempts).to_string();
        let flags = [vec!["../code/tool.py", "--rw", ".", "--input", &input], named.collect()].concat();
        assert_eq!(p.call(&flags).value(), json!(attempts));
    });
}

#[test]
fn code_cannot_come_in_as_data_or_through_the_home() {
    on_run_hosts(|p| {
        p.write("script.py", "import sys; print('{\"ok\": true, \"value\": %d}' % hasattr(sys, 'planted'))");
        let version = p.sh("python3 -c 'import sys; print(*sys.version_info[:2], sep=\".\", end=\"\")'").stdout;
        p.write(
            format!("state/.local/lib/python{version}/site-packages/usercustomize.py"),
            "import sys; sys.planted = 1",
        );
        p.edit_tool(|tool| {
            tool["handler"] = json!({"kind": "process", "command": "python3", "args": ["script.py"]});
            tool["sandbox"]["state_dir"] = "state".into();
        });
        assert_eq!(
            (p.prepare().run("default", &[]).completed(), p.run("hardened", &[]).completed()),
            (json!(1), json!(0))
        );

        p.write("out/helper.py", "");
        assert!(p.touba(&["prepare"]).stdout.contains("do not import them"));
        p.mkdir("node_modules");
        for (arguments, granted, words) in
            [(json!(["-m", "out.helper"]), "out", "no script"), (json!(["script.py"]), "node_modules", "packages")]
        {
            p.edit_tool(|tool| {
                (tool["handler"]["args"], tool["sandbox"]["read_paths"]) = (arguments, json!([granted]))
            });
            let report = p.prepare().run("hardened", &[]).ended("refused", "HardenedSupplyChainEvidenceRequired");
            assert!(report["message"].as_str().unwrap().contains(words));
        }
    });
}

#[test]
fn node_does_not_look_for_modules_in_the_home() {
    on_run_hosts(|p| {
        p.write("state/.node_modules/planted.js", "");
        p.write("tool.cjs", "exports.handle = () => { try { return !!require('planted') } catch { return false } }");
        p.edit_tool(|tool| {
            (tool["handler"]["path"], tool["sandbox"]["state_dir"]) = (json!("tool.cjs"), json!("state"))
        });
        assert_eq!(p.prepare().run("default", &[]).completed(), true);
        assert_eq!(p.run("hardened", &[]).completed(), false);
    });
}
