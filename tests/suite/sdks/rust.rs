//! The Rust client's sandboxes, forks and cancellation.

use std::time::Duration;

use serde_json::json;
use touba_client::{CallOptions, Cancel, Client, Code, Error, Exec, HostAnswer, Reuse};
use touba_tests::{Project, eventually, project};

const SHORT: Duration = Duration::from_millis(200);

fn client(p: &Project) -> Client {
    Client::start_with(p.command("touba", &[])).unwrap()
}

/// Starts some work, and cancels it once it has made the file `begun`.
fn cancelled<T: Send>(p: &Project, work: impl FnOnce(&Cancel) -> Result<T, Error> + Send) -> String {
    let cancel = Cancel::new();
    std::thread::scope(|scope| {
        let working = scope.spawn(|| work(&cancel));
        assert!(eventually(20, || std::fs::remove_file(p.path("begun")).is_ok()));
        cancel.cancel();
        working.join().unwrap().err().unwrap().code
    })
}

#[test]
fn a_sandbox_has_commands_processes_and_files() {
    let p = project();
    let sandbox = client(&p).sandbox(&json!({}), None).unwrap();
    let content: Vec<u8> = (0..5 << 20).map(|index: u32| (index % 251) as u8).collect();
    sandbox.write("a/file", &content).unwrap();
    assert!(sandbox.read("a/file").unwrap() == content);
    assert_eq!(sandbox.exec(Exec::program(["cmp", "-", "file"]).cwd("a").stdin(content)).unwrap().exit_code, 0);
    assert_eq!(sandbox.list("a").unwrap()[0].size, sandbox.stat("a/file").unwrap().size);
    assert_eq!(sandbox.read_up_to("a/file", 9).unwrap_err().code, "EFBIG");
    sandbox.remove("a").unwrap();
    assert_eq!(sandbox.read("a/file").unwrap_err().code, "ENOENT");

    let done = sandbox.exec(Exec::shell("echo $WORD; sleep 600").env("WORD", "w").timeout(5 * SHORT)).unwrap();
    assert_eq!((done.stdout.as_str(), done.timed_out), ("w\n", true));

    let process = sandbox.spawn(Exec::shell("read line; stty size").pty(30, 100)).unwrap();
    assert_eq!(process.read(Some(SHORT)).unwrap_err().code, "ETIMEDOUT");
    process.write(b"\n").unwrap();
    assert_eq!(process.wait(None).unwrap().stdout, "\r\n30 100\r\n");

    sandbox.exec(Exec::shell("sleep 600 &")).unwrap();
    drop(sandbox);
    assert_eq!(p.processes(), []);
}

#[test]
fn a_cell_keeps_its_variables_and_calls_its_tools() {
    let p = project();
    let sandbox = client(&p).sandbox(&json!({}), None).unwrap();
    let mut printed = Vec::new();
    let code = Code::new("x = first(6); print(x); fail()")
        .tool("first", |arguments, _| Ok(arguments[0].clone()))
        .tool("fail", |_, _| Err("no such order".into()))
        .on_output(|output| printed.extend(output.stdout));
    assert_eq!(sandbox.run_code(code).unwrap().error.unwrap().message, "no such order");
    assert_eq!(printed, b"6\n");
    assert!(sandbox.run_code(Code::new("while True: pass").timeout(SHORT)).unwrap().timed_out);
    assert_eq!(sandbox.run_code(Code::new("x * 7")).unwrap().text.unwrap(), "42");
}

#[test]
fn a_command_a_cell_and_a_call_are_cancelled() {
    let p = project();
    p.write("tool.py", "import time\ndef handle(_): open('begun', 'w'); time.sleep(600)");
    let client = client(&p);
    let sandbox = client.sandbox(&json!({}), Some(&p.dir)).unwrap();
    let policy = json!({"grants": ["filesystem_write"], "sandbox": {"write_paths": ["."]}});
    let tool = client.confine("tool.py", &policy, Reuse::Pool(1)).unwrap();

    let cell = "x = 1; open('begun', 'w')\nwhile True: pass";
    let codes = [
        cancelled(&p, |cancel| sandbox.exec(Exec::shell("touch begun; exec sleep 600").cancel(cancel))),
        cancelled(&p, |cancel| sandbox.run_code(Code::new(cell).cancel(cancel))),
        cancelled(&p, |cancel| tool.call_with(&json!({}), &CallOptions::default().cancel(cancel))),
    ];
    assert_eq!(codes, ["ToolHandlerCancelled"; 3]);
    assert!(eventually(5, || p.processes().iter().all(|(_, name)| name != "sleep")));
    assert_eq!(sandbox.run_code(Code::new("x")).unwrap().text.unwrap(), "1");
    let late = tool.call_with(&json!({}), &CallOptions::default().timeout(SHORT)).unwrap_err();
    assert_eq!(late.code, "ToolHandlerTimeout");
}

#[test]
fn forked_calls_share_one_load() {
    let p = project();
    p.write("tool.py", "import os\nLOAD = os.urandom(8).hex()\ndef handle(_): return LOAD");
    let is_shared = |reuse| {
        let tool = client(&p).confine("tool.py", &json!({}), reuse).unwrap();
        tool.call(&json!({})).unwrap() == tool.call(&json!({})).unwrap()
    };
    assert_eq!([is_shared(Reuse::Fork(1)), is_shared(Reuse::Pool(1))], [true, false]);
}

#[test]
fn a_snapshot_is_restored_in_another_sandbox() {
    let p = project();
    let [one, other] = [(); 2].map(|()| client(&p).sandbox(&json!({}), None).unwrap());
    one.write("file", b"saved").unwrap();
    other.restore(&one.snapshot().unwrap()).unwrap();
    assert_eq!(other.read("file").unwrap(), b"saved");
}

#[test]
fn a_client_has_secrets_by_value_answers_questions_and_publishes() {
    let p = project();
    let (asked, questions) = std::sync::mpsc::channel();
    let client = client(&p).with_secret("KEY", "dummy-value").asking(move |host, port| {
        asked.send(format!("{host}:{port}")).unwrap();
        HostAnswer::No
    });
    let sandbox = client.sandbox(&json!({"grants": ["secret_read"], "secrets": ["KEY"]}), None).unwrap();
    let code = "import os, socket; print(os.environ['KEY'][::-1]); socket.create_connection(('a.invalid', 80)).recv(1)";
    let cell = sandbox.run_code(Code::new(code)).unwrap();
    assert_eq!((cell.stdout.trim(), &*cell.network_problems[0].reason), ("eulav-ymmud", "the operator refused it"));
    assert_eq!(questions.try_recv().unwrap(), "a.invalid:80");

    sandbox.run_code(Code::new("server = socket.create_server(('127.0.0.1', 3000))")).unwrap();
    let mut outside = std::net::TcpStream::connect(("127.0.0.1", sandbox.publish(3000, 0).unwrap())).unwrap();
    std::io::Write::write_all(&mut outside, b"in").unwrap();
    assert_eq!(sandbox.run_code(Code::new("server.accept()[0].recv(2)")).unwrap().text.unwrap(), "b'in'");
}
