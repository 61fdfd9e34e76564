//! What is particular to a sandbox that was started ahead of its call. The rest run warm through `Project::expect`.

use std::time::Duration;

use serde_json::{Value, json};
use touba_tests::{Project, Running, Server, eventually, on_main_hosts, patience};

fn rw(path: &str) -> Value {
    json!({"grants": ["filesystem_read", "filesystem_write", "process"], "sandbox": {"read_paths": [path], "write_paths": [path]}})
}

/// Calls in a pool of one, once that is full.
#[track_caller]
fn warm(p: &Project, server: &mut Server, id: &Value, input: impl Into<Value>) -> Value {
    server.until_waiting(p, 1);
    let outcome = server.call(id, input);
    assert!(server.was_warm());
    outcome
}

#[test]
fn a_call_leaves_nothing_for_the_next() {
    on_main_hosts(|p| {
        p.write(
            "leave.py",
            "import mmap, os, time\nfrom attempts import processes\nmemory, shared = [], mmap.mmap(-1, 1)\n\
             files = [open(place + '/left', 'a+b', 0) for place in (os.environ['HOME'], os.environ['TMPDIR'], '/dev/shm')]\n\
             def look(): return [len(memory), shared[0], sum(file.tell() for file in files), len({1, *processes()})]\n\
             def handle(_):\n    found = look()\n    memory.append(1); shared[0] = 1\n    for file in files: file.write(b'x')\n    \
             if not os.fork(): os.setsid(); time.sleep(60)\n    return [found, look()]",
        );
        let mut server = p.serve(&[]);
        p.prepare_attempts(&[]);
        let id = server.open("leave.py", json!({"grants": ["process"], "sandbox": {"code_paths": ["attempts.py"]}}), 1);
        for _ in 0..3 {
            assert_eq!(warm(p, &mut server, &id, 0)["value"], json!([[0, 0, 0, 2], [1, 1, 3, 3]]));
        }
        server.finish().succeeded();
        assert_eq!(p.processes(), []);
    });
}

#[test]
fn the_clock_starts_with_the_input_and_a_failure_says_no_more_than_cold() {
    on_main_hosts(|p| {
        let timeout = patience(1);
        p.write("tool.mjs", "export default ({ secret, spin }) => { console.error(secret); while (spin); if (secret) throw new TypeError(secret); return 1 }");
        let mut server = p.serve(&[]);
        let id = server.open("tool.mjs", json!({"timeout_ms": timeout.as_millis() as u64}), 1);
        // Nothing is awaited here. The point is that the sandbox is older than its timeout when it is called.
        std::thread::sleep(timeout + Duration::from_millis(300));
        assert_eq!(warm(p, &mut server, &id, json!({}))["value"], 1);
        assert_eq!(warm(p, &mut server, &id, json!({"spin": true}))["error"]["code"], "ToolHandlerTimeout");
        let failed = warm(p, &mut server, &id, json!({"secret": "Sesame"}));
        assert!(failed["error"]["class"] == "TypeError" && failed["error"]["position"]["line"] == 1);
        assert!(!(failed.to_string() + &server.stderr()).contains("Sesame"));

        // Killing the server ends the sandbox that waits, stopped as it is.
        server.until_waiting(p, 1);
        drop(server);
        assert!(eventually(1, || p.processes().is_empty()));
    });
}

/// `tick` adds a byte to a file every 5 ms. A call ends once it has seen that file grow.
const TICKER: &str = "
import ctypes, os, threading, time
def tick(file='out/ticks'):
    for _ in range(3000):
        open(file, 'a').write('.')
        time.sleep(0.005)
def handle(_):
    size = os.path.getsize('out/ticks')
    return any(os.path.getsize('out/ticks') > size or time.sleep(0.005) for _ in range(3000))
";

/// The control: the same code, unconfined, gets to tick 60 times.
fn let_a_free_ticker_run(p: &Project) {
    p.write("free-ticks", "");
    let mut free = Running::start(&mut p.command("python3", &["-c", &format!("{TICKER}tick('free-ticks')")]));
    assert!(eventually(20, || p.read("free-ticks").len() >= 60));
    free.0.kill().unwrap();
    free.finish();
}

#[test]
fn a_waiting_sandbox_cannot_run() {
    on_main_hosts(|p| {
        p.mkdir("out");
        // A timer that sends SIGCONT, which is 18. It first fires after half a second, when the handler has stopped: a
        // recent kernel does not repeat a timer whose signal was ignored, so one that fired earlier would do nothing.
        let timer = "libc, timer = ctypes.CDLL(None), ctypes.c_void_p()\n\
                     assert not libc.timer_create(1, (ctypes.c_int * 16)(0, 0, 18), ctypes.byref(timer))\n\
                     assert not libc.timer_settime(timer, 0, (ctypes.c_long * 4)(0, 10**7, 0, 5 * 10**8), None)\n";
        let thread = "threading.Thread(target=tick).start()\n";
        for (start, may_wait) in
            [(thread.into(), true), (format!("{timer}{thread}"), false), ("os.fork() or tick()".into(), false)]
        {
            p.write("tool.py", format!("{TICKER}{start}"));
            p.write("out/ticks", "");
            let mut server = p.serve(&[]);
            let id = server.open("tool.py", rw("out"), 1);
            assert!(may_wait || eventually(5, || p.processes().len() == 1), "{start}");
            let ticks = p.read("out/ticks");
            let_a_free_ticker_run(p);
            assert_eq!(p.read("out/ticks"), ticks);
            assert_eq!(server.call(&id, 0)["value"], true);
            assert_eq!(server.was_warm(), may_wait);
            assert_ne!(p.read("out/ticks"), ticks);
            server.finish();
        }
    });
}

#[test]
fn loading_has_its_own_timeout_and_its_failure_reaches_the_call() {
    on_main_hosts(|p| {
        p.write("slow.py", "while True: pass");
        p.write("broken.py", "print('x' * 500_000)\n1 / 0");
        let mut server = p.serve(&[]);
        let (slow, broken) =
            (server.open("slow.py", json!({"timeout_ms": 200}), 2), server.open("broken.py", json!({}), 2));
        assert_eq!(p.processes().len(), 1);
        assert_eq!(server.call(&slow, 0)["error"]["code"], "ToolHandlerTimeout");
        assert_eq!(server.call(&broken, 0)["error"]["position"]["line"], 2);
    });
}

#[test]
fn a_change_takes_effect_on_the_very_next_call() {
    on_main_hosts(|p| {
        let tool = |version| {
            format!("import os\nfrom lib import helper\ndef handle(code): return [{version}, helper.value, eval(code)]")
        };
        p.write("tool.py", tool(1));
        p.write("lib/helper.py", "value = 1");
        p.write("file", "old");
        p.write("data/a", "");
        let policy = json!({"grants": ["filesystem_read"], "sandbox": {"read_paths": ["file", "data"], "code_paths": ["lib"], "deny_paths": ["data/.env"]}});
        let mut server = p.serve(&[]);
        let id = server.open("tool.py", policy, 1);
        for (change, code, expected, stays_warm) in [
            ("true", "0", json!([1, 1, 0]), true),
            ("touch data/b", "len(os.listdir('data'))", json!([1, 1, 2]), true),
            ("sed 's/\\[1/[2/' tool.py > new; cat new > tool.py", "0", json!([2, 1, 0]), false),
            ("echo -n value = 3 > lib/helper.py", "0", json!([2, 3, 0]), false),
            ("touch lib/new.py", "os.path.exists('lib/new.py')", json!([2, 3, true]), false),
            ("echo -n new > new; mv new file", "open('file').read()", json!([2, 3, "new"]), false),
            ("mv data old; mkdir data", "os.listdir('data')", json!([2, 3, []]), false),
            ("touch data/.env", "os.path.isfile('data/.env')", json!([2, 3, false]), false),
        ] {
            server.until_waiting(p, 1);
            p.sh(change).succeeded();
            if change.contains(".env") && !p.host.has_namespaces {
                assert_eq!(server.call(&id, code)["error"]["code"], "HandlerSandboxUnsupportedPolicy");
                return;
            }
            assert_eq!((server.call(&id, code)["value"].take(), server.was_warm()), (expected, stays_warm), "{change}");
        }
        // The new directory is likely to get the old one's inode number, and has no mask on it.
        for _ in 0..2 {
            server.until_waiting(p, 1);
            p.sh("rm -r data/.env; mkdir data/.env; touch data/.env/key").succeeded();
            assert_eq!(server.call(&id, "os.listdir('data/.env')")["value"][2], json!([]));
            assert!(!server.was_warm());
        }
        p.sh("rm -r data; ln -s old data").succeeded();
        assert_eq!(server.call(&id, "0")["error"]["code"], "HandlerSandboxPathInvalid");
    });
}

#[test]
fn a_path_that_is_denied_during_a_call_is_hidden_from_the_next_loading() {
    on_main_hosts(|p| {
        p.mkdir("ws");
        p.write(
            "tool.py",
            "import os\nif os.path.isfile('ws/.env'): open('ws/seen', 'w')\n\
             is_reloaded = os.path.exists('ws/created')\n\
             def handle(names):\n    for name in names: open(name, 'w')\n    return is_reloaded",
        );
        p.write("bystander.py", "def handle(_): pass");
        let (mut server, mut policy) = (p.serve(&[]), rw("ws"));
        policy["sandbox"]["deny_paths"] = json!(["ws/.env"]);
        let id = server.open("tool.py", policy, 1);
        assert_eq!(warm(p, &mut server, &id, ["ws/.env", "ws/created"])["value"], false);

        // A refill begins as a call ends. One that used the old mounts, which do not hide the new file, would be under
        // way before this later pool has loaded. Let it finish, since the next call would cut it short.
        let bystander = server.open("bystander.py", json!({}), 1);
        server.result("close", json!({"id": bystander}));
        assert!(eventually(20, || p.processes().iter().all(|(_, name)| name != "bwrap")));
        assert!(!p.exists("ws/seen"));
        if !p.host.has_namespaces {
            assert_eq!(server.call(&id, ["ws/other"])["error"]["code"], "HandlerSandboxUnsupportedPolicy");
            return;
        }

        // The next call notices the change, and the pool is filled again. That loading does not see the file either.
        assert_eq!(server.call(&id, ["ws/other"])["value"], true);
        assert_eq!(warm(p, &mut server, &id, ["ws/other"])["value"], true);
        assert!(!p.exists("ws/seen"));

        // The control: without the denial, loading sees it.
        server.open("tool.py", rw("ws"), 1);
        assert!(p.exists("ws/seen"));
    });
}

#[test]
fn an_edit_among_many_files_of_code_takes_effect_on_the_very_next_call() {
    on_main_hosts(|p| {
        for number in 0..400 {
            p.write(format!("lib/part{}/m{number}.py", number % 4), "value = 1");
        }
        p.sh("ln lib/part1/m1.py elsewhere").succeeded();
        p.write(
            "tool.py",
            "from lib.part0 import m0\nfrom lib.part1 import m1\ndef handle(_): return [m0.value, m1.value]",
        );
        let mut server = p.serve(&[]);
        let id = server.open("tool.py", json!({"sandbox": {"code_paths": ["lib"]}}), 1);
        for (change, expected, stays_warm) in [
            ("touch unrelated", [1, 1], true),
            ("echo -n value = 2 > lib/part0/m0.py", [2, 1], false),
            ("echo -n value = 3 > elsewhere", [2, 3], false),
            ("cp -r lib/part0 new; echo value = 4 > new/m0.py; mv lib/part0 old; mv new lib/part0", [4, 3], false),
        ] {
            server.until_waiting(p, 1);
            p.sh(change).succeeded();
            assert_eq!(
                (server.call(&id, 0)["value"].take(), server.was_warm()),
                (json!(expected), stays_warm),
                "{change}"
            );
        }
    });
}
