//! `network_hosts`.

use serde_json::json;
use touba_tests::{Run, eventually, installed, on_every_host, on_main_hosts, project};

use super::{Web, exec, make_certificates};

#[test]
fn real_clients_reach_the_listed_server_unchanged_and_no_other() {
    on_main_hosts(|p| {
        make_certificates(p);
        p.write("file", "content");
        p.init_git();
        p.sh(&format!("git update-server-info; mkdir out; cp -r {} wheels", installed("wheels"))).succeeded();
        let (python, is_root) = (installed("venv/bin/python"), p.host.uid == 0);
        // Each account takes one scheme, which keeps the test short.
        let (scheme, certificate) = if is_root { ("http", None) } else { ("https", Some("../good.pem")) };
        let [listed, other] = ["listed", "other"].map(|name| Web::start(p, name, certificate));
        let clients = [
            "curl -fsSL $1/file",
            "curl -fsSL -x socks5h://${all_proxy#*//} $1/file",
            "git clone -q $1/.git $HOME/copy && cat $HOME/copy/file",
            "$2 -m pip download -q --retries 0 --no-index -f $1/wheels/ -d $HOME/got flit_core && ls $HOME/got/*.whl >&2 && printf content",
            "$2 -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode(), end=\"\")' $1/file",
            "$2 -c 'import sys, requests; r = requests.get(sys.argv[1]); r.raise_for_status(); print(r.text, end=\"\")' $1/file",
            "node -e 'fetch(process.argv[1]).then((r) => r.text()).then((text) => process.stdout.write(text))' $1/file",
            "node -e 'const u = process.argv[1]; require(u.split(\":\")[0]).get(u, (r) => r.pipe(process.stdout))' $1/file",
        ];
        let flags = format!(
            "--allow-host {} --preset shell --preset git --allow-command curl --allow-command node --allow-command {python} \
             --package pip --package requests",
            listed.host()
        );
        let fetch = |client: &str, address: &str| {
            exec(p, &flags.split_whitespace().collect::<Vec<_>>(), &["sh", "-c", client, "-", address, &python])
        };
        for client in clients {
            assert_eq!(
                fetch(client, &format!("{scheme}://{}", listed.host())).succeeded().stdout,
                "content",
                "{client}"
            );
            assert_ne!(fetch(client, &format!("{scheme}://{}", other.host())).stdout, "content", "{client}");
        }
        let by_redirect = |to: &Web| format!("{scheme}://{}/to/{scheme}://{}", listed.host(), to.host());
        assert!(
            fetch(clients[0], &by_redirect(&listed)).stdout == "content"
                && fetch(clients[0], &by_redirect(&other)).status != 0
        );
        assert_eq!(other.log(), "");
    });
}

#[test]
fn a_listed_port_is_the_only_way_out_and_an_empty_list_has_none() {
    on_every_host(|p| {
        let web = Web::start(p, "web", None);
        p.write(
            "tool.py",
            "import socket, urllib.request\ndef works(attempt):\n    try: attempt()\n    except OSError: return False\n    return True\n\
             def handle(port):\n    socket.socket(socket.AF_INET, socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', port))\n    \
             return [works(lambda: socket.create_connection(('127.0.0.1', port))), works(lambda: urllib.request.urlopen(f'http://localhost:{port}/echo'))]",
        );
        let (port, host) = (web.port.to_string(), web.host());
        let call = |flags: &[&str]| p.touba(&[&["call", "tool.py", "--input", &port], flags].concat());
        p.write("none.json", r#"{"grants": ["network"], "sandbox": {"network_hosts": []}}"#);
        assert_eq!(
            [call(&["--policy", "none.json"]).value(), call(&["--allow-host", "localhost"]).value()],
            [json!([false, false]), json!([false, false])]
        );
        assert_eq!(web.log(), "");
        let policy = json!({"grants": ["network"], "sandbox": {"network_hosts": [host]}});
        let mut server = p.serve(&[]);
        let id = server.open("tool.py", policy, 1);
        assert!(server.call(&id, web.port)["value"] == json!([true, true]) && !web.log().contains("datagram"));
        assert_eq!(call(&["--allow-network"]).value(), json!([true, true]));
        assert!(eventually(5, || web.log().contains("datagram")));
    });
}

const RAW: &str = "import os, socket, ssl, sys\nport = int(sys.argv[1])\n\
    def proxy(): return socket.create_connection(('127.0.0.1', int(os.environ['all_proxy'].split(':')[2])))\n\
    def ask(request):\n    s = proxy(); s.sendall(request.encode()); return s, s.recv(4096)[9:12].decode()\n\
    def tunnel(host='localhost'): return ask(f'CONNECT {host}:{port} HTTP/1.1\\r\\n\\r\\n')\n";

#[test]
fn a_name_that_only_looks_right_or_that_tls_contradicts_reaches_nothing() {
    let p = project();
    make_certificates(&p);
    let (web, plain) = (Web::start(&p, "web", Some("../good.pem")), Web::start(&p, "plain", None));
    let run = |web: &Web, code: &str| {
        exec(&p, &["--allow-host", &web.host()], &["python3", "-c", &format!("{RAW}{code}"), &web.port.to_string()])
            .succeeded()
            .stdout
    };
    let code = "print(*(tunnel(host)[1] for host in ['evillocalhost', 'x.localhost', '127.0.0.1', '2130706433', 'a\\0.localhost', 'localhost@x']))\n\
        s = proxy(); s.sendall(b'\\5\\1\\0\\5\\1\\0\\3\\13localhost\\0x' + port.to_bytes(2, 'big')); print(s.makefile('rb').read()[3])";
    assert!(run(&web, code) == "403 403 403 400 400 403\n2\n" && web.log().is_empty());

    let code = "for name in 'other.localhost', 'localhost':\n    \
        try: ssl.create_default_context().wrap_socket(tunnel()[0], server_hostname=name); print('reached')\n    \
        except ssl.SSLError as error: print(error.reason)";
    assert_eq!(run(&web, code), "TLSV1_ALERT_ACCESS_DENIED\nreached\n");
    assert!(web.log().contains("hello localhost") && !web.log().contains("other"));

    run(
        &plain,
        "ask(f'GET http://localhost:{port}/echo HTTP/1.1\\r\\nHost: other\\r\\nProxy-Authorization: x\\r\\n\\r\\n')",
    );
    assert!(plain.log().contains(&format!("GET /echo HTTP/1.1 {}   None", plain.host())), "{}", plain.log());
}

#[test]
fn connections_are_bounded_and_end_with_the_call() {
    let p = project();
    let web = Web::start(&p, "web", None);
    let code = "held = [tunnel() for _ in range(128)]\nmore = proxy(); more.sendall(f'CONNECT localhost:{port} HTTP/1.1\\r\\n\\r\\n'.encode())\n\
        more.settimeout(0.5)\ntry: more.recv(1)\nexcept TimeoutError: print('waits')\n\
        held.pop()[0].close(); more.settimeout(30); print(more.recv(12).decode())";
    let policy = json!({"grants": ["network"], "sandbox": {"network_hosts": [web.host()]}});
    let mut server = p.serve(&[]);
    let outcome = server.result(
        "exec",
        json!({"argv": ["python3", "-c", format!("{RAW}{code}"), web.port.to_string()], "policy": policy}),
    );
    assert_eq!(outcome["stdout"], "waits\nHTTP/1.1 200\n", "{outcome}");
    assert!(eventually(10, || web.log().matches("closed").count() == 129));
}

#[test]
fn an_upstream_proxy_is_given_listed_hosts_only() {
    let p = project();
    let [upstream, local] = ["upstream", "local"].map(|name| Web::start(&p, name, None));
    let address = format!("http://user:pass@127.0.0.1:{}", upstream.port);
    let curl = |words: &[&str]| {
        let flags = ["exec", "--allow-host", "*.api.invalid", "--allow-host", &local.host(), "--", "curl", "-fs"];
        Run::of(
            p.command("touba", &[&flags, words].concat()).envs([("HTTPS_PROXY", &address), ("http_proxy", &address)]),
        )
        .stdout
    };
    assert!(
        curl(&["http://other.invalid/echo"]).is_empty()
            && curl(&[&format!("http://{}/echo", local.host())]) == "hello  "
    );
    assert_eq!(upstream.log(), "");
    assert!(
        curl(&["http://a.api.invalid/echo"]) == "hello  " && curl(&["-p", "http://b.api.invalid/echo"]) == "hello  "
    );
    for line in [
        "GET http://a.api.invalid/echo HTTP/1.1 a.api.invalid   Basic dXNlcjpwYXNz",
        "CONNECT b.api.invalid:80 HTTP/1.1 Basic dXNlcjpwYXNz",
    ] {
        assert!(upstream.log().contains(line), "{}", upstream.log());
    }
}

#[test]
fn a_host_list_is_checked_and_shown() {
    let p = project();
    let show =
        |flags: &str| p.touba(&[vec!["policy", "show", "--output", "json"], flags.split(' ').collect()].concat());
    show("--allow-host https://api.example").refused("PolicyInvalid", &["no scheme"]);
    show("--allow-host api.example --allow-network").refused("PolicyInvalid", &["whole network"]);
    p.write("policy.json", r#"{"sandbox": {"network_hosts": ["api.example"]}}"#);
    show("--policy policy.json").refused("GrantMissing", &["network"]);
    p.write("policy.json", r#"{"grants": ["network", "secret_read"], "secrets": ["KEY"], "sandbox": {"secret_hosts": {"KEY": ["api.example"]}}}"#);
    show("--policy policy.json").refused("PolicyInvalid", &["network_hosts"]);
    let shown = show("--secret KEY@api.example").json();
    assert!(
        shown["network"] == "proxy"
            && shown["network_hosts"] == json!(["api.example"])
            && shown["secret_hosts"]["KEY"][0] == "api.example"
    );
    assert!(!show("--read .").stdout.contains("proxy"));
}

#[test]
fn a_websocket_counts_against_the_limit_on_connections() {
    let p = project();
    let web = Web::start(&p, "web", None);
    let code = "def ask_to_upgrade():\n \
            s = proxy()\n \
            s.sendall(f'GET http://localhost:{port}/socket HTTP/1.1\\r\\nHost: localhost:{port}\\r\\n'\n  \
            'Connection: Upgrade\\r\\nUpgrade: websocket\\r\\n\\r\\n'.encode())\n \
            return s\n\
        held = [ask_to_upgrade() for _ in range(128)]\n\
        assert all(s.recv(4096).startswith(b'HTTP/1.1 101') for s in held)\n\
        more = ask_to_upgrade(); more.settimeout(0.5)\n\
        try: more.recv(1)\n\
        except TimeoutError: print('waits')\n\
        held.pop().close(); more.settimeout(30); print(more.recv(12).decode())";
    let (script, port) = (format!("{RAW}{code}"), web.port.to_string());
    let policy = json!({"grants": ["network"], "sandbox": {"network_hosts": [web.host()]}});
    let outcome = p.serve(&[]).result("exec", json!({"argv": ["python3", "-c", script, port], "policy": policy}));
    assert_eq!(outcome["stdout"], "waits\nHTTP/1.1 101\n", "{outcome}");
}
