//! The agent inside is replaced by one that lies, floods, stalls and sends broken frames.

use serde_json::{Value, json};
use touba_tests::{Host, Lasting, Project, Run, side_by_side};

/// The policy's variables are the agent's too, so a library that is loaded before it can take its place.
const USURPER: &str = r#"
#include <stdlib.h>
#include <unistd.h>
__attribute__((constructor)) static void usurp(void) {
    unsetenv("LD_PRELOAD");
    execl("/usr/bin/python3", "/usr/bin/python3", getenv("AGENT"), getenv("WAY"), getenv("PRIVATE"), NULL);
}"#;

fn set_up() -> Project {
    let p = Project::new(Host::ubuntu_user());
    p.write("private", "key");
    p.write("hostile/agent.py", include_str!("hostile_agent.py"));
    p.write("usurper.c", USURPER);
    p.sh("cc -shared -fPIC -o hostile/usurper.so usurper.c").succeeded();
    p
}

fn policy(p: &Project, way: &str) -> Value {
    let [library, agent, private] = ["hostile/usurper.so", "hostile/agent.py", "private"].map(|name| p.text(name));
    let env = json!({"LD_PRELOAD": library, "AGENT": agent, "PRIVATE": private, "WAY": way});
    json!({"sandbox": {"code_paths": [library, agent], "interpreter": "/usr/bin/python3", "env": env}})
}

/// Makes one request, which must end the sandbox with this code and leave the server small and well.
fn ends_with(p: &Project, way: &str, (method, params): (&str, Value), code: &str) {
    let mut sandbox = p.lasting(json!({"policy": policy(p, way)}));
    assert_eq!(sandbox.ask(method, params).unwrap_err()["code"], code, "{way}");
    assert_eq!(p.processes().len(), 1, "{way}");
    assert!(peak_kib(&sandbox) < 128 << 10, "{way}: {} KiB", peak_kib(&sandbox));
    sandbox.id = sandbox.server.result("sandbox.open", json!({}))["id"].take();
    assert_eq!(sandbox.sh("echo well")["stdout"], "well\n");
    sandbox.server.finish().succeeded();
    assert_eq!(p.read("private"), "key");
}

fn peak_kib(sandbox: &Lasting) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", sandbox.server.process.0.id())).unwrap();
    status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn a_broken_frame_ends_the_sandbox() {
    let p = set_up();
    let command = || ("exec", json!({"command": "true"}));
    for way in "unasked twice huge noise no_json deep wrong_type no_errno errno empty wrong_lengths".split(' ') {
        ends_with(&p, way, command(), "ToolHandlerInvalidResponse");
    }
    ends_with(&p, "hangs_up", command(), "ToolHandlerLost");
}

#[test]
fn a_command_that_the_agent_does_not_end_takes_the_sandbox_with_it() {
    side_by_side(["silent", "half", "deaf", "flood"], |way| {
        // That is more than a pipe holds.
        let params = json!({"command": "true", "timeout_ms": 200, "stdin": "A".repeat(1 << 20)});
        ends_with(&set_up(), way, ("exec", params), "ToolHandlerTimeout");
    });
}

#[test]
fn so_does_a_cell_that_floods() {
    side_by_side(["endless_line", "displays", "calls"], |way| {
        let params = json!({"code": "1", "timeout_ms": 500, "tools": ["search"]});
        ends_with(&set_up(), way, ("run_code", params), "ToolHandlerTimeout");
    });
}

#[test]
fn a_stalled_request_can_be_cancelled_and_its_sandbox_closed() {
    let p = set_up();
    let mut sandbox = p.lasting(json!({"policy": policy(&p, "deaf")}));
    let [first, second] = [(); 2].map(|()| sandbox.send("stat", json!({"path": "."})));
    sandbox.server.result("cancel", json!({"request": first}));
    assert_eq!(sandbox.answer(first).unwrap_err()["code"], -32800);
    sandbox.ask("close", json!({})).unwrap();
    assert_eq!(sandbox.answer(second).unwrap_err()["code"], "ToolHandlerCancelled");
    assert_eq!(p.processes().len(), 1);
}

const PYTHON: &str = r#"
import errno, json, resource, sys, time, touba
box = touba.Sandbox(policy=json.loads(sys.argv[1]))
assert box.directory == box.stat("a").name == box.list()[0].name == sys.argv[2]
try:
    box.read("endless", limit=20 << 20)
except OSError as error:
    print(errno.errorcode[error.errno])
try:
    box.exec("true", timeout=0.5, on_stdout=lambda text: time.sleep(0.5))
except touba.ToubaError as error:
    print(error.code, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 200 << 10)
"#;

const JAVASCRIPT: &str = r#"
import { Sandbox } from "touba";
const box = await Sandbox.open({ policy: JSON.parse(process.argv[1]) });
await box.read("endless", { limit: 20 << 20 }).catch((error) => console.log(error.code));
const onStdout = () => new Promise((done) => setTimeout(done, 500));
await box.exec("true", { timeoutMs: 500, onStdout }).catch((error) => {
  console.log(error.code, process.resourceUsage().maxRSS < 300 << 10 ? "True" : "False");
});
"#;

#[test]
fn the_sdks_stay_bounded_and_open_no_path_that_it_names() {
    let programs = [&["python3", "-c", PYTHON][..], &["node", "--input-type=module", "-e", JAVASCRIPT]];
    side_by_side([0, 1], |index| {
        let p = set_up();
        crate::manual::add_sdks(&p);
        let (policy, private) = (policy(&p, "flood").to_string(), p.text("private"));
        let (program, words) = programs[index].split_first().unwrap();
        let mut command = p.command(program, &[words, &[&policy, &private]].concat());
        let run = Run::of(command.env("PYTHONPATH", p.path("../python")));
        assert_eq!(run.succeeded().stdout, "EFBIG\nToolHandlerTimeout True\n");
        assert_eq!(p.read("private"), "key");
    });
}
