//! `--secret NAME@HOST`. Handlers print in hexadecimal or reversed, so that the redaction of output hides nothing.

use touba_tests::{Project, installed, on_main_hosts, project};

use super::{KEY, Web, exec, make_certificates};

const GET: &str = "import os, sys, urllib.request as u\nkey = os.environ['KEY']\n\
    def get(address, **more):\n    try: return u.urlopen(u.Request(address, headers={'X-Key': key, **more}))\n    \
    except u.HTTPError as error: return error\n\
    def show(reply): print(f'{reply.status} {reply.reason} {reply.headers} {reply.read()}'[::-1])\n";

/// Gives what it has shown, the right way round.
fn python(p: &Project, flags: &[&str], code: &str) -> String {
    let run = exec(p, flags, &["python3", "-c", &format!("{GET}{code}")]).succeeded();
    assert!(!run.stderr.contains(KEY));
    run.stdout.chars().rev().collect()
}

#[test]
fn the_secret_reaches_its_host_over_verified_tls_and_nothing_else() {
    on_main_hosts(|p| {
        make_certificates(p);
        let [own, other] = ["own", "other"].map(|name| Web::start(p, name, Some("../good.pem")));
        let (forged, plain) = (Web::start(p, "forged", Some("../bad.pem")), Web::start(p, "plain", None));
        let secrets = [&own, &forged, &plain].map(|web| format!("--secret=KEY@{}", web.host()));
        let allowed = format!("--allow-host={}", other.host());
        let flags: Vec<_> = secrets.iter().chain([&allowed]).map(String::as_str).collect();
        let show = |address: String, more: &str| python(p, &flags, &format!("show(get('{address}'{more}))"));

        let echoed = show(format!("https://{}/echo", own.host()), "");
        let mask = "*".repeat(KEY.len());
        assert!(own.log().contains(KEY) && echoed.matches(&mask).count() == 2 && !echoed.contains(KEY), "{echoed}");
        assert!(show(format!("https://{}/gzip", own.host()), "").contains(&format!("b'{mask}'")));
        assert!(show(format!("https://{}/echo", own.host()), ", Host='other.localhost'").contains("403"));
        assert!(
            show(format!("https://{}/echo", forged.host()), "").contains("could not be verified")
                && !forged.log().contains("GET")
        );

        show(format!("https://{}/to/https://{}/echo", own.host(), other.host()), "");
        show(format!("http://{}/echo", plain.host()), "");
        assert!(
            [other.log(), plain.log()].iter().all(|log| log.contains("touba-placeholder-KEY") && !log.contains(KEY))
        );
        let issuer = |web: &Web| {
            exec(p, &flags, &["curl", "-sv", &format!("https://{}/echo", web.host())]).stderr.contains("CN=Touba")
        };
        assert!(issuer(&own) && !issuer(&other), "only the secret's host is intercepted");
    });
}

#[test]
fn the_handler_finds_the_secret_nowhere() {
    on_main_hosts(|p| {
        make_certificates(p);
        let search = format!(
            "import glob\nwanted = {:?}[::-1].encode()\ndef has(path):\n    try: return wanted in open(path, 'rb').read()\n    except OSError: return False\n\
             paths = glob.glob('/proc/*/environ') + glob.glob('/proc/*/cmdline') + glob.glob('/.touba/*') + glob.glob('/etc/**', recursive=True)\n\
             print(str([any(map(has, paths)), 'PRIVATE' in open(os.environ.get('SSL_CERT_FILE', '/dev/null')).read()])[::-1])",
            KEY.chars().rev().collect::<String>()
        );
        assert_eq!(python(p, &["--allow-process", "--secret", "KEY@localhost"], &search).trim(), "[False, False]");
        assert_eq!(python(p, &["--allow-process", "--secret", "KEY"], &search).trim(), "[True, False]");
    });
}

#[test]
fn real_clients_trust_the_proxy_and_basic_credentials_are_filled_in_and_scrubbed() {
    let p = project();
    make_certificates(&p);
    let (web, python) = (Web::start(&p, "web", Some("../good.pem")), installed("venv/bin/python"));
    let flags = format!(
        "--secret KEY@{0} --secret KEY@127.0.0.1:{1} --preset shell --allow-command curl --allow-command node --allow-command {python} --package requests",
        web.host(),
        web.port
    );
    for client in [
        "curl -fsS -u me:$KEY $1 $1",
        "curl -fsS -u $KEY: -x socks5h://${all_proxy#*//} $(echo $1 | sed s/localhost/127.0.0.1/)",
        "$2 -c 'import os, sys, requests; print(requests.get(sys.argv[1], auth=(\"x\", os.environ[\"KEY\"])).text)' $1",
        "node -e 'fetch(process.argv[1], {headers: {authorization: `Bearer ${process.env.KEY}`}}).then((r) => r.text()).then(console.log)' $1",
    ] {
        let (before, address) = (web.log().matches(KEY).count(), format!("https://{}/echo", web.host()));
        let run =
            exec(&p, &flags.split(' ').collect::<Vec<_>>(), &["sh", "-c", client, "-", &address, &python]).succeeded();
        assert!(
            web.log().matches(KEY).count() > before && run.stdout.contains(&"*".repeat(KEY.len())),
            "{client}: {run:?}"
        );
    }
}

#[test]
fn a_reply_streams_and_a_secret_that_is_split_across_its_parts_is_scrubbed() {
    let p = project();
    make_certificates(&p);
    p.mkdir("out");
    let web = Web::start(&p, "web", Some("../good.pem"));
    let code = format!(
        "import http.client\nreply = get('https://{0}/stream'); first = reply.read(6); open('out/seen', 'w')\n\
         body = os.urandom(3_000_000); assert u.urlopen('https://{0}/', body).read() == body\n\
         link = http.client.HTTPSConnection(os.environ['all_proxy'][7:]); link.set_tunnel('{0}'); link.connect(); s = link.sock\n\
         s.sendall(f'GET /socket HTTP/1.1\\r\\nHost: {0}\\r\\nConnection: Upgrade\\r\\nUpgrade: websocket\\r\\nX-Key: {{key}}\\r\\n\\r\\n'.encode())\n\
         lines = s.makefile('rb'); list(iter(lines.readline, b'\\r\\n')); s.sendall(b'ping\\n')\n\
         print((first + reply.read() + b' ' + lines.read(lines.read(2)[1])).decode()[::-1])",
        web.host()
    );
    let mask = "*".repeat(KEY.len());
    let flags = ["--secret", &format!("KEY@{}", web.host()), "--write", "out", "--timeout", "30s"];
    assert_eq!(python(&p, &flags, &code).trim(), format!("first {mask} last ping {mask} s"));
}

#[test]
fn a_host_that_echoes_and_pauses_confirms_no_guess_and_its_events_still_arrive() {
    let p = project();
    make_certificates(&p);
    let web = Web::start(&p, "web", Some("../good.pem"));
    let code = format!(
        "def seen(guess):\n    reply = get('https://{}/guess/' + guess); text = reply.read(13); reply.fp.raw._sock.settimeout(0.5)\n    \
         try:\n        for _ in range(100): text += reply.read(1)\n    except OSError: return text\n\
         print(str([seen('{}'), seen('sk-wrong')])[::-1])",
        web.host(),
        &KEY[..8]
    );
    let seen = python(&p, &["--secret", &format!("KEY@{}", web.host())], &code);
    assert_eq!(seen.trim(), r"[b'data: event\n\nsaid ', b'data: event\n\nsaid ']");
}

#[test]
fn a_secret_that_is_split_across_the_fragments_of_a_websocket_message_is_masked() {
    let p = project();
    make_certificates(&p);
    let web = Web::start(&p, "web", Some("../good.pem"));
    let code = format!(
        "import http.client\n\
         link = http.client.HTTPSConnection(os.environ['all_proxy'][7:]); link.set_tunnel('{0}'); link.connect(); s = link.sock\n\
         s.sendall(f'GET /fragments HTTP/1.1\\r\\nHost: {0}\\r\\nConnection: Upgrade\\r\\nUpgrade: websocket\\r\\nX-Key: {{key}}\\r\\n\\r\\n'.encode())\n\
         lines = s.makefile('rb'); list(iter(lines.readline, b'\\r\\n')); frames = []\n\
         while not frames or frames[-1][0] != 0x80: first, length = lines.read(2); frames.append((first, lines.read(length)))\n\
         assert frames[0][0] == 0x01 and (0x89, b'ping') in frames and all(first in (0, 0x80, 0x89) for first, _ in frames[1:])\n\
         print(b''.join(part for first, part in frames if first != 0x89).decode()[::-1])",
        web.host()
    );
    let message = python(&p, &["--secret", &format!("KEY@{}", web.host())], &code);
    assert_eq!(message.trim(), format!("a {} z", "*".repeat(KEY.len())));
}
