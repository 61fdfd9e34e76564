"""Real clients reach a listed host with no proxy setting. Beside each, an unlisted port receives nothing."""

import concurrent.futures
import shutil
import subprocess
from pathlib import Path

import grpc
import pytest
import touba
from world import INSTALLED, KEY, MASK, PUBLIC, SERVERS, Deaf, printed, problems, run, started

NO_PROXY = [word for name in ["no_proxy", "NO_PROXY"] for word in ["--env", f"{name}=*"]]


def reaches_only(host, port, flags, command, address=PUBLIC):
    """`command` is given the host and a port. It gives what that prints for the listed one."""
    flags = [*flags, "--allow-host", f"{host}:{port}", "--"]
    with Deaf(address, port + 1):
        refused = run(*flags, *command, host, port + 1)
    assert not refused["ok"] and f":{port + 1}" in str(problems(refused)), refused["stderr"]
    return printed(run(*flags, *command, host, port))


def python(code):
    return ["python", "-c", f"import os, sys; host, port = sys.argv[1], int(sys.argv[2])\n{code}"]


def test_psycopg():
    subprocess.run([SERVERS / "initdb", "--auth=trust", "--no-sync", "data"], check=True)
    Path("data/pg_hba.conf").write_text("host all all all trust\n")
    code = """import psycopg
print(psycopg.connect(host=host, port=port, user='user', dbname='postgres').execute('SELECT 6 * 7').fetchone())"""
    flags = ["--package", "psycopg", "--package", "psycopg-binary"]
    with started(SERVERS / "postgres", "-D", "data", "-h", f"{PUBLIC},127.0.0.1", "-k", "", port=5432):
        for host, address in [("db.test", PUBLIC), ("127.0.0.1", "127.0.0.1"), ("localhost", "127.0.0.1")]:
            assert reaches_only(host, 5432, flags, python(code), address) == "(42,)"


def test_redis():
    code = "import redis; client = redis.Redis(host, port, retry=None); client.set('a', 7); print(client.get('a'))"
    with started(SERVERS / "redis-server", "--bind", PUBLIC, "--protected-mode", "no", "--save", "", port=6379):
        assert reaches_only("db.test", 6379, ["--package", "redis"], python(code)) == "b'7'"


@pytest.mark.parametrize("family", ["0", "socket.AF_INET"])
def test_aiohttp_with_a_secret(web, family):
    code = f"""import aiohttp, asyncio, socket
async def main():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(family={family})) as session:
        headers = {{'X-Key': os.environ['KEY']}}
        replies = [session.get(f'https://{{host}}:{{port}}/', headers=headers) for _ in range(30)]
        print(*{{await reply.text() for reply in await asyncio.gather(*replies)}})
asyncio.run(main())"""
    flags = ["--package", "aiohttp", "--secret", "KEY@api.test"]
    assert reaches_only("api.test", 443, flags, python(code)) == f"hello {MASK}"
    assert web.seen == [("/", KEY)] * 30


@pytest.mark.parametrize("has_tls", [False, True])
def test_grpcio_streams_and_with_tls_has_a_secret(chain, has_tls):
    seen = []

    def echo(requests, context):
        seen.append(dict(context.invocation_metadata())["key"])
        context.set_trailing_metadata([("last", seen[-1])])
        return (request + seen[-1].encode() for request in requests)

    server = grpc.server(concurrent.futures.ThreadPoolExecutor())
    methods = {"Echo": grpc.stream_stream_rpc_method_handler(echo)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test", methods)])
    if has_tls:
        server.add_secure_port(f"{PUBLIC}:50051", grpc.ssl_server_credentials([(chain.read_bytes(),) * 2]))
    else:
        server.add_insecure_port(f"{PUBLIC}:50051")
    # Each request is made only once the last has been answered.
    code = f"""import grpc, queue
address = f'{{host}}:{{port}}'
channel = grpc.secure_channel(address, grpc.ssl_channel_credentials()) if {has_tls} else grpc.insecure_channel(address)
requests = queue.Queue(); requests.put(b'1')
echo = channel.stream_stream('/test/Echo')
replies = echo(iter(requests.get, None), metadata=[('key', os.environ['KEY'])], timeout=20)
first = next(replies); requests.put(b'2'); requests.put(None)
print(first.decode(), *[reply.decode() for reply in replies], replies.trailing_metadata()[0].value)"""
    server.start()
    try:
        flags = ["--package", "grpcio", "--secret", "KEY@api.test:50051", *NO_PROXY]
        said = reaches_only("api.test", 50051, flags, python(code))
    finally:
        server.stop(None).wait()
    shown = MASK if has_tls else "touba-placeholder-KEY-value"
    assert (said, seen) == (f"1{shown} 2{shown} {shown}", [KEY if has_tls else shown])


def test_git_over_ssh():
    for name in ["host", "key"]:
        subprocess.run([SERVERS / "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", name], check=True)
    commit = (
        "git init -q origin; cd origin; echo kept > file; git add .; git -c user.name=a -c user.email=a commit -qm a"
    )
    subprocess.run(commit, shell=True, check=True)
    here = Path.cwd()
    settings = [f"ListenAddress={PUBLIC}", f"AuthorizedKeysFile={here}/key.pub", "StrictModes=no", "PidFile=none"]
    sshd = [SERVERS / "sshd", "-De", "-f", "/dev/null", "-h", here / "host", *(f"-o{line}" for line in settings)]
    ssh = f"ssh -i {here}/key -o StrictHostKeyChecking=no"
    flags = ["--preset", "git", "--allow-command", "ssh", "--read", "key", "--env", f"GIT_SSH_COMMAND={ssh}"]
    clone = ["sh", "-c", f"git clone -q ssh://user@$0:$1{here}/origin ~/copy && cat ~/copy/file"]
    with started(*sshd, port=22):
        assert reaches_only("api.test", 22, flags, clone) == "kept"


@pytest.mark.parametrize("package", ["old-axios", "axios"])
def test_axios(web, package):
    code = f"""const [host, port] = process.argv.slice(1), headers = {{'X-Key': process.env.KEY}};
        const axios = require('module').createRequire('{INSTALLED}/')('{package}');
        axios.get(`https://${{host}}:${{port}}/`, {{headers}}).then((r) => console.log(r.data))"""
    command, flags = ["node", "-e", code], ["--read", INSTALLED / "node_modules"]
    assert reaches_only("api.test", 443, [*flags, "--secret", "KEY@api.test"], command) == f"hello {MASK}"
    assert reaches_only("api.test", 443, [*flags, "--env", "KEY=plain"], command) == "hello plain"
    assert web.seen == [("/", KEY), ("/", "plain")]


def test_node_with_options_of_its_own(web):
    code = "fetch(`https://${process.argv[1]}:${process.argv[2]}`).then((r) => r.text()).then(console.log)"
    flags = ["--env", "NODE_OPTIONS=--max-old-space-size=512"]
    assert reaches_only("api.test", 443, flags, ["node", "-e", code]) == "hello"
    assert printed(run("--allow-host", "api.test", "--", "node", "-p", "process.env.NODE_OPTIONS")) == "undefined"


def test_a_client_with_its_own_bundle_hears_why(web):
    code = "import stripe; stripe.api_base = 'https://api.test'; stripe.api_key = 'x'; stripe.max_network_retries = 0\n"
    flags = ["--package", "stripe", "--secret", "KEY@api.test", "--", "python", "-c"]
    assert problems(run(*flags, f"{code}stripe.Balance.retrieve()")) == [("api.test:443", "certificate")]
    assert web.seen == []
    run(*flags, f"{code}import os; stripe.ca_bundle_path = os.environ['SSL_CERT_FILE']; stripe.Balance.retrieve()")
    assert web.seen == [("/v1/balance", "")]


def test_vite_reloads_a_page_in_chromium():
    shutil.copytree(INSTALLED / "node_modules", "node_modules", symlinks=True, ignore=shutil.ignore_patterns("playw*"))
    Path("index.html").write_text('<p></p><script type="module" src="/main.js"></script>')
    Path("main.js").write_text("document.querySelector('p').textContent = 'one'; import.meta.hot.accept();")
    browse = f"""const fs = require('fs'), {{ chromium }} = require('{INSTALLED}/node_modules/playwright-core');
        (async () => {{
          const browser = await chromium.launch({{ executablePath: '/usr/bin/chromium' }});
          const page = await browser.newPage();
          const connected = page.waitForEvent('console', (message) => message.text().includes('[vite] connected'));
          await page.goto(process.argv[1]); await connected; await page.waitForSelector('text=one');
          await page.evaluate('window.kept = "the same page"');
          fs.writeFileSync('main.js', fs.readFileSync('main.js', 'utf8').replace('one', 'two'));
          await page.waitForSelector('text=two'); console.log(await page.evaluate('window.kept'));
          await browser.close();
        }})();"""
    with touba.Sandbox(dev=True) as box, Deaf("127.0.0.1", 5174):
        server = box.spawn(["node", "node_modules/vite/bin/vite.js"])
        said = b""
        while b"ready in" not in said:
            said += server.read(60) or pytest.fail(said.decode())
        address = f"http://127.0.0.1:{box.publish(5173)}"
        assert subprocess.check_output(["node", "-e", browse, address], text=True, timeout=120) == "the same page\n"
        assert box.exec("curl -s 127.0.0.1:5174").exit_code == 7


def test_in_an_agent_tool_npm_fails_before_its_timeout_and_the_result_names_the_host():
    Path("package.json").write_text("{}")
    words = '{"command": "npm", "args": ["install", "--registry", "https://registry.test", "x"]}'
    said = subprocess.run(
        ["touba", "tool", "execute_process", "--input", words], stdout=subprocess.PIPE
    ).stdout.decode()
    assert '"exit_code":1' in said and '{"host":"registry.test","code":"unlisted"' in said, said
