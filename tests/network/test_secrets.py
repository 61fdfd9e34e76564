"""A secret's host answers as it would through a plain tunnel, and is still masked."""

import concurrent.futures
import gzip
import json
import os
import socket
import subprocess
import zlib
from pathlib import Path

import brotli
import pytest
import touba
import zstandard
from world import KEY, MASK, PUBLIC, Web, certificate, printed, problems, run, started

ENCODERS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress, "zstd": zstandard.compress}
GET = """import os, urllib.request as u
def get(address, method='GET'):
    return u.urlopen(u.Request(address, headers={'X-Key': os.environ['KEY']}, method=method))
"""


def curl(*words, env=None):
    """Prints in hexadecimal, so that the redaction of output hides nothing."""
    flags = ["--secret", "KEY@api.test", "--allow-host", "other.test", "--preset", "system", "--", "bash", "-c"]
    line = f'set -o pipefail; curl -sSf -H "X-Key: $KEY" {" ".join(words)} | head -c 999 | od -An -vtx1'
    outcome = run(*flags, line, env=env)
    return {**outcome, "stdout": bytes.fromhex(outcome["stdout"]).decode()}


def test_compressed_replies_are_masked_and_bounded(chain):
    routes = {
        f"/{name}": lambda it, name=name: it.reply(ENCODERS[name](f"hello {it.key}".encode()), name)
        for name in ENCODERS
    }
    routes["/unknown"] = lambda it: it.reply(it.key.encode(), "compress")
    routes["/bomb"] = lambda it: it.reply(zstandard.compress(bytes(1 << 20)) * 4096, "zstd")
    with Web(PUBLIC, 443, chain, routes):
        for name in ENCODERS:
            assert printed(curl("--compressed", f"https://api.test/{name}")) == f"hello {MASK}"
        assert "content-encoding: gzip" in printed(curl("-I https://api.test/gzip")).lower()
        for words, reason in [
            ("https://api.test/unknown", "cannot be masked"),
            ("-o /dev/null https://api.test/bomb", "expands"),
        ]:
            outcome = curl(words)
            assert not outcome["ok"] and reason in outcome["network_problems"][0]["reason"], outcome


@pytest.mark.parametrize("kind", ["grpc-web+proto", "connect+proto", "grpc;charset=utf-8"])
def test_a_compressed_message_is_refused(chain, kind):
    def message(flag, header):
        def answer(it):
            body = gzip.compress(it.key.encode()) if flag else it.key.encode()
            head = f"HTTP/1.1 200 OK\r\nContent-Type: application/{kind}\r\n{header}"
            head += f"Content-Length: {len(body) + 5}\r\n\r\n"
            it.wfile.write(head.encode() + bytes([flag, 0, 0, 0, len(body)]) + body)

        return answer

    routes = {"/plain": message(0, "Grpc-Encoding: gzip\r\n"), "/flag": message(1, "")}
    with Web(PUBLIC, 443, chain, routes):
        assert MASK in printed(curl("https://api.test/plain"))
        outcome = curl("https://api.test/flag")
        assert outcome["stdout"] == "" and "compressed" in outcome["network_problems"][0]["reason"]


def test_replies_over_http_2_do_not_hold_each_other_up(chain):
    serve = f"""const pem = fs.readFileSync('{chain}'), bytes = require('crypto').randomBytes(800000);
        const body = zlib.brotliCompressSync(bytes, {{ params: {{ [zlib.constants.BROTLI_PARAM_QUALITY]: 1 }} }});
        http2.createSecureServer({{ key: pem, cert: pem, maxSessionMemory: 100 }}, (_, reply) => {{
          reply.setHeader('content-encoding', 'br'); reply.end(body);
        }}).listen(443, '{PUBLIC}');"""
    fetch = """const session = http2.connect('https://api.test');
        const get = async () => Buffer.concat(await session.request({}).toArray()).length;
        Promise.all(Array.from({ length: 16 }, get)).then((all) => (console.log(...new Set(all)), session.close()));"""
    with started("node", "-e", serve, port=443):
        assert printed(run("--secret", "KEY@api.test", "--", "node", "-e", fetch)) == "800000"


def test_only_a_few_large_decoders_exist_at_once(chain):
    code = f"""{GET}import socket; socket.setdefaulttimeout(2); held = []
try:
    for _ in range(20): held.append(get('https://api.test/'))
except OSError: print(len(held))
held.pop().close(); held.pop().close(); socket.setdefaulttimeout(30); print(get('https://api.test/').status)"""
    body = brotli.compress(bytes(30 << 20), quality=1)
    with Web(PUBLIC, 443, chain, {"/": lambda it: it.reply(body, "br")}):
        assert printed(run("--secret", "KEY@api.test", "--", "python", "-c", code)) == "6\n200"


def test_a_compressed_stream_arrives_as_it_is_sent(chain):
    def stream(it):
        encoder = zlib.compressobj(wbits=31)
        it.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n")
        it.wfile.write(encoder.compress(f"data: {it.key}\n\n".encode()) + encoder.flush(zlib.Z_SYNC_FLUSH))
        it.rfile.read(1)

    with Web(PUBLIC, 443, chain, {"/": stream}):
        code = f"{GET}print(get('https://api.test/').readline().decode()[::-1])"
        assert printed(run("--secret", "KEY@api.test", "--", "python", "-c", code))[::-1] == f"data: {MASK}"


def test_a_body_may_end_without_close_notify_unless_it_has_a_length(chain):
    def abruptly(head):
        def answer(it):
            it.wfile.write(f"HTTP/1.1 200 OK\r\n{head}\r\nhello {it.key}".encode())
            socket.socket.shutdown(it.connection, socket.SHUT_RDWR)

        return answer

    with Web(PUBLIC, 443, chain, {"/": abruptly(""), "/short": abruptly("Content-Length: 99\r\n")}):
        assert printed(curl("https://api.test/")) == f"hello {MASK}"
        assert not curl("https://api.test/short")["ok"]


@pytest.mark.parametrize("names", [[], ["-addext", "subjectAltName=DNS:api.test"]])
def test_a_certificate_that_signs_itself_counts_if_it_is_trusted_and_for_that_host(names):
    own = certificate("own.pem", "-subj", "/CN=api.test", *names)
    twin = certificate("twin.pem", "-subj", "/CN=api.test", *names)
    other = certificate("other.pem", "-subj", "/CN=api.test.other", *[name.replace("api", "other") for name in names])
    for served, trusted in [(own, own), (own, twin), (other, other)]:
        with Web(PUBLIC, 443, served) as web:
            outcome = curl("https://api.test/", env={"SSL_CERT_FILE": os.path.abspath(trusted)})
        assert (outcome["ok"], web.seen) == ((True, [("/", KEY)]) if trusted == own else (False, []))


def test_a_placeholder_that_is_not_filled_in_is_named_with_the_reason(web):
    with Web(PUBLIC, 80) as plain:
        for words, reason in [
            ("https://api.test/?key=$KEY", "in the URL"),
            ("http://api.test/", "no TLS"),
            ("--noproxy '*' http://api.test/", "no TLS"),
        ]:
            [problem] = curl(words)["network_problems"]
            assert problem["code"] == "unfilled" and reason in problem["reason"]
    assert KEY not in str(plain.seen) and problems(curl("https://api.test/")) == []

    Path("tool.py").write_text(f"{GET}def handle(_): u.urlopen('https://api.test', os.environ['KEY'].encode()); 1 / 0")
    with pytest.raises(touba.ToubaError, match="in the body") as failure:
        touba.confine("tool.py", secrets=["KEY@api.test"])()
    assert failure.value.network_problems[0].host is None


def test_an_upstream_proxy_may_have_tls(web, chain):
    def tunnel(it):
        it.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection((PUBLIC, 443)) as server:
            for end in (server, it.connection):
                end.settimeout(0.01)
            for _ in range(1000):
                for source, sink in [(server, it.connection), (it.connection, server)]:
                    try:
                        sink.sendall(source.recv(1 << 16))
                    except TimeoutError:
                        pass

    with Web(PUBLIC, 8443, chain, {"api.test:443": tunnel}) as proxy:
        outcome = curl("--noproxy '*' https://api.test/", env={"https_proxy": "https://proxy.test:8443"})
        assert (printed(outcome), proxy.seen) == (f"hello {MASK}", [("api.test:443", "")])
        unverified = curl("https://api.test/", env={"https_proxy": "https://db.test:8443"})
        assert "certificate" in unverified["network_problems"][0]["reason"] and len(proxy.seen) == 1


def test_one_process_serves_many_tenants(web):
    Path("tool.py").write_text(
        f"{GET}def handle(n): return [get(f'https://api.test/{{n}}').read().decode(), os.environ['HELD'][::-1]]"
    )

    def serve(tenant):
        secrets = {
            "KEY": touba.Secret(f"tenant-key-{tenant}", hosts=["api.test"]),
            "HELD": touba.Secret(f"held-{tenant}"),
        }
        assert "tenant" not in repr(secrets)
        with touba.Sandbox(secrets=secrets) as box:
            assert box.run_code(f"{GET}get('https://api.test/{tenant}').status").text == "200"
        return touba.confine("tool.py", secrets=secrets, pool=1)(tenant)

    with concurrent.futures.ThreadPoolExecutor() as threads:
        assert list(threads.map(serve, range(3))) == [["hello " + "*" * 12, f"{n}-dleh"] for n in range(3)]
    assert sorted(web.seen) == [(f"/{n}", f"tenant-key-{n}") for n in [0, 0, 1, 1, 2, 2]]
    for wrong in [lambda: touba.Secret("x", hosts=[]), lambda: touba.confine("tool.py", secrets={"KEY": "x"})]:
        with pytest.raises((TypeError, ValueError)):
            wrong()


def test_javascript_has_secrets_questions_and_ports(web):
    Path("main.mjs").write_text("""
        import { Sandbox, Secret, confine } from "touba";
        import { inspect } from "node:util";
        const secrets = { KEY: new Secret("tenant-key-js", { hosts: ["api.test"] }) }, asked = [];
        const askHosts = async (host, port) => (asked.push(`${host}:${port}`), host === "a.wild.test" ? "run" : "no");
        const get = confine(async (url) => (await fetch(url, { headers: { "X-Key": process.env.KEY } })).text(),
          { secrets, askHosts, errorDetail: "message" });
        const said = [await get("https://api.test"), await get("https://a.wild.test"), await get("https://a.wild.test")];
        const refused = await get("https://b.wild.test").catch((error) => error.networkProblems[0].host);
        const box = await Sandbox.open({ secrets });
        await box.write("index.html", "inside");
        await (await box.spawn("python3 -um http.server 8000")).read();
        const page = await (await fetch(`http://127.0.0.1:${await box.publish(8000)}`)).text();
        await box.close();
        console.log(JSON.stringify([said[0], said[2], refused, asked, page, inspect(secrets).includes("tenant")]));""")
    said = json.loads(subprocess.check_output(["node", "main.mjs"], timeout=120))
    hello, asked = "hello touba-placeholder-KEY-value", ["a.wild.test:443", "b.wild.test:443"]
    assert said == ["hello " + "*" * 13, hello, "b.wild.test:443", asked, "inside", False]
    assert web.seen[0] == ("/", "tenant-key-js")


@pytest.mark.usefixtures("newest_abi")
@pytest.mark.parametrize("abi", ["6", "99"])
def test_forks_have_hosts_and_secrets_and_nothing_of_each_others_network(web, monkeypatch, abi):
    monkeypatch.setenv("TOUBA_MAX_LANDLOCK_ABI", abi)
    Path("tool.py").write_text(f"""{GET}import socket, ssl
LOADED, ADDRESS = os.urandom(8).hex(), socket.gethostbyname('api.test')
get('https://api.test/load').read()
def handle(name):
    server = socket.socket(); server.bind(('127.0.0.1', 7000)); server.listen()
    client = socket.create_connection(('127.0.0.1', 7000)); server.accept()[0].close(); client.close()
    direct = socket.create_connection((ADDRESS, 443))
    direct = ssl.create_default_context().wrap_socket(direct, server_hostname='api.test')
    return [LOADED, socket.gethostbyname(name), get('https://api.test/call').read().decode(), direct.version()]
""")
    tool = touba.confine("tool.py", secrets=["KEY@api.test"], allow_hosts=["*.wild.test"], reuse="fork")
    results = [tool(f"n{number}.wild.test") for number in range(20)]
    assert results == [results[0]] * 20 and results[0][2] == f"hello {MASK}"
    assert web.seen == [("/load", KEY)] + [("/call", KEY)] * 20
