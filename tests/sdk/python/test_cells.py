"""`run_code`, and the host's tools."""

import asyncio
import functools
import http.server
import json
import os
import pathlib
import subprocess
import sys
import threading
import zipfile

import pytest
import touba


def test_a_cell_gives_its_output_and_its_last_expression(box):
    cell = box.run_code("import sys\nx = 6\nprint('out'); print('err', file=sys.stderr)\n'é' * x")
    assert (cell.text, cell.stdout, cell.stderr, cell.error) == ("'éééééé'", "out\n", "err\n", None)
    assert cell.results == [{"text/plain": "'éééééé'"}]
    assert box.run_code("x += 1").text is None
    assert box.run_code("x").text == "7"
    assert box.run_code("import os; os.system('echo child');").stdout == "child\n"
    assert box.run_code("!echo shell").stdout == "shell\n"


def test_a_traceback_shows_the_lines_of_the_cells_alone(box):
    box.run_code("def half(n):\n    return n / 0")
    error = box.run_code("kept = 1\nhalf(4)").error
    assert (error.name, error.message) == ("ZeroDivisionError", "division by zero")
    assert "half(4)" in error.traceback and "return n / 0" in error.traceback and "touba" not in error.traceback
    assert box.run_code("def (").error.name == "SyntaxError"
    assert box.run_code("raise SystemExit(2)").error.name == "SystemExit"
    assert box.run_code("input()").error.name == "EOFError"
    assert box.run_code("kept").text == "1"


def test_an_objects_rich_forms_are_results(box):
    cell = box.run_code(
        "class Rich:\n"
        "    def __repr__(self): return 'rich'\n"
        "    def _repr_html_(self): return '<b>'\n"
        "    def _repr_png_(self): return b'\\x89PNG'\n"
        "    def _repr_json_(self): return {'a': [1]}\n"
        "    def _repr_markdown_(self): raise ValueError\n"
        "display(1)\n"
        "Rich()"
    )
    forms = {"text/plain": "rich", "text/html": "<b>", "image/png": "iVBORw==", "application/json": {"a": [1]}}
    assert (cell.results, cell.images) == ([{"text/plain": "1"}, forms], [b"\x89PNG"])


def test_await_works_at_the_top_level_on_one_loop(box):
    box.run_code(
        "import asyncio\nqueue = asyncio.Queue()\ntask = asyncio.ensure_future(queue.get())\nawait asyncio.sleep(0)"
    )
    assert box.run_code("await queue.put(5)\nawait task").text == "5"
    assert box.run_code("asyncio.run(asyncio.sleep(0, 'also'))").text == "'also'"


def test_a_timeout_keeps_the_variables_any_number_of_times(box):
    box.run_code("import asyncio, subprocess, time; count = 0")
    stalls = ["while True: pass", "time.sleep(600)", "await asyncio.sleep(600)", "subprocess.run(['sleep', '600'])"]
    for stall in stalls * 3:
        cell = box.run_code(f"count += 1; print('begun')\n{stall}", timeout=0.3)
        assert (cell.timed_out, cell.restarted, cell.stdout) == (True, False, "begun\n"), stall
    assert box.run_code("count").text == "12"


@pytest.mark.parametrize(
    "fatal",
    ["import os; os._exit(3)", "import time\nwhile True:\n try: time.sleep(600)\n except BaseException: pass"],
)
def test_an_interpreter_that_dies_or_cannot_be_interrupted_restarts_and_says_so(box, fatal):
    box.run_code("lost = 1; open('kept', 'w').close()")
    cell = box.run_code(fatal, timeout=1)
    assert cell.restarted and cell.error
    assert box.run_code("lost").error.name == "NameError"
    assert [entry.name for entry in box.list()] == ["kept"]


def test_the_next_cell_tells_of_a_restart_in_one_that_was_given_up(box):
    deaf = "import signal, time; signal.signal(2, signal.SIG_IGN); print(); time.sleep(600)"
    with pytest.raises(ZeroDivisionError):
        box.run_code(deaf, on_stdout=lambda _: 1 / 0)
    assert [box.run_code("1").restarted for _ in range(2)] == [True, False]


def test_a_long_text_is_cut_with_a_mark_and_through_no_secret(monkeypatch):
    monkeypatch.setenv("KEY", "sk-" + "QZ" * 40)
    with touba.Sandbox(secrets=["KEY"], max_output=1000) as box:
        box.run_code("import os; key = os.environ['KEY']")
        for text in ["'x' * 960 + key + 'y' * 5000", "[key] * 100"]:
            for code in [text, f"display({text})", f"raise ValueError({text})"]:
                cell = box.run_code(code)
                said = repr([cell, cell.results])
                assert cell.truncated and "cut]" in said and "QZ" not in said, code


def test_output_arrives_while_the_cell_runs(box):
    code = "import os, time\nprint('a')\nwhile not os.path.exists('seen'): time.sleep(0.01)\n1"
    cell = box.run_code(code, on_stdout=lambda text: box.write("seen", text), timeout=20)
    assert (cell.text, cell.stdout) == ("1", "a\n")


def test_it_has_this_python_but_not_its_packages(box):
    assert box.run_code("import sys; sys.version").text == repr(sys.version)
    assert box.run_code("import pytest").error.name == "ModuleNotFoundError"
    with touba.Sandbox(packages=["pytest"]) as other:
        assert other.run_code("import pytest; pytest.__version__").text == repr(pytest.__version__)
        assert other.exec("pytest --version").exit_code == 0


def test_a_workspace_brings_its_own_environment():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "work/.venv"], check=True)
    [site] = pathlib.Path("work/.venv/lib").glob("*/site-packages")
    (site / "own.py").write_text("N = 7")
    with touba.Sandbox(workspace="work") as box:
        assert box.run_code("import own; own.N").text == "7"
        box.exec("rm .venv/bin/python; echo broken >.venv/bin/python")
    with touba.Sandbox(workspace="work") as box:
        assert box.run_code("import own").error.name == "ModuleNotFoundError"


def test_a_package_that_a_sandbox_has_planted_leads_the_next_nowhere():
    os.mkdir("work")
    os.mkdir("backend")
    for name, text in {
        "package.json": "{}",
        "backend/package.json": '{"name": "backend"}',
        "backend/.env": "key",
    }.items():
        pathlib.Path(name).write_text(text)
    with touba.Sandbox(workspace="work", packages=["pytest"]) as box:
        box.write("node_modules/pytest/package.json", '{"dependencies": {"backend": "1"}}')
        assert box.exec("ln -s ../../backend node_modules/backend").exit_code == 0
    with touba.Sandbox(workspace="work", packages=["pytest"]) as box:
        assert [box.exec(line).exit_code for line in ("cat ../backend/.env", "pytest --version")] == [1, 0]


def test_nor_does_a_workspace_that_is_itself_a_package():
    os.mkdir("node_modules")
    for name, dependency in {"site": "ui", "ui": "backend", "backend": "absent"}.items():
        os.mkdir(name)
        os.symlink(f"../{name}", f"node_modules/{name}")
        pathlib.Path(name, "package.json").write_text(json.dumps({"name": name, "dependencies": {dependency: "1"}}))
    pathlib.Path("package.json").write_text("{}")
    for options, status in [({"workspace": "ui"}, 1), ({}, 0)]:
        with touba.Sandbox(packages=["site"], **options) as box:
            statuses = [box.exec(f"cat {os.getcwd()}/{name}/package.json").exit_code for name in ("site", "backend")]
            assert statuses == [0, status]


def test_without_a_network_pip_says_so_and_an_environment_can_be_made(box):
    assert "has no network" in box.exec("pip install --retries 0 --index-url http://127.0.0.1:1 small").stderr
    assert box.exec("python -m venv made && made/bin/pip --version").exit_code == 0


def test_pip_installs_from_a_listed_index_into_the_sandbox_alone():
    os.makedirs("index/small")
    with zipfile.ZipFile("index/small/small-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("small.py", "def main(): print('installed')")
        wheel.writestr("small-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: small\nVersion: 1\n")
        wheel.writestr("small-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("small-1.dist-info/entry_points.txt", "[console_scripts]\nsmall = small:main\n")
        wheel.writestr("small-1.dist-info/RECORD", "")
    pages = functools.partial(http.server.SimpleHTTPRequestHandler, directory=os.path.abspath("index"))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), pages) as index:
        threading.Thread(target=index.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{index.server_port}"
        install = f"pip install --retries 0 --index-url http://{host} small"
        with touba.Sandbox(allow_hosts=[host]) as box, touba.Sandbox() as other:
            assert box.run_code("import small").error.name == "ModuleNotFoundError"
            cell = box.run_code(f"%{install}\nimport small; small.main()")
            assert cell.stdout.endswith("installed\n"), cell
            assert box.exec("small").stdout == "installed\n"
            assert other.exec(install).exit_code == 1
            assert other.run_code("import small").error.name == "ModuleNotFoundError"
        index.shutdown()


def test_a_cell_calls_the_tools_that_it_is_given_and_no_others(box):
    calls = []

    def search(*args, **kwargs):
        calls.append((args, kwargs))
        return {"found": ["é"]}

    cell = box.run_code("kept = search\nsearch('a', [1], limit=2)", tools={"search": search})
    assert (cell.text, calls) == ("{'found': ['é']}", [(("a", [1]), {"limit": 2})])
    assert box.run_code("search()").error.name == "NameError"
    assert box.run_code("kept()", tools={"other": search}).error
    assert len(calls) == 1
    assert box.run_code("nested()", tools={"nested": lambda: box.exec("echo a").stdout}).text == r"'a\n'"


def test_a_tools_failure_is_raised_in_the_cell():
    def fail():
        raise ValueError("no such order")

    tools = {"fail": fail, "odd": object, "large": lambda: "x" * 2000, "take": len}
    with touba.Sandbox(max_payload=1000) as box:
        assert box.run_code("try: fail()\nexcept ValueError as e: print(e)", tools=tools).stdout == "no such order\n"
        assert box.run_code("take('x' * 900)", tools=tools).text == "900"
        for code, words in [
            ("odd()", "JSON"),
            ("take({1})", "JSON"),
            ("large()", "1000"),
            ("take('x' * 2000)", "1000"),
        ]:
            assert words in box.run_code(code, tools=tools).error.message, code


def test_the_async_twin_awaits_tools_and_a_cancelled_cell_keeps_the_variables():
    async def main():
        has_begun = asyncio.Event()

        async def double(number):
            await asyncio.sleep(0)
            has_begun.set()
            return 2 * number

        async with touba.AsyncSandbox() as box:
            task = asyncio.create_task(
                box.run_code("x = double(4); print()\nwhile True: pass", tools={"double": double})
            )
            await has_begun.wait()
            await asyncio.sleep(0.3)
            task.cancel()
            cells = await asyncio.gather(*(box.run_code(f"x + {number}") for number in range(5)))
        return [cell.text for cell in cells]

    assert asyncio.run(asyncio.wait_for(main(), 60)) == ["8", "9", "10", "11", "12"]
