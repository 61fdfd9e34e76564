"""The commands and files of a `Sandbox`."""

import asyncio
import errno
import gc
import hashlib
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import touba


def test_a_command_gets_its_input_directory_and_variables(box):
    box.mkdir("a/b")
    done = box.exec("cat; pwd; echo $WORD >&2; exit 3", stdin="é\n", cwd="a/b", env={"WORD": "two words"})
    assert done == touba.CommandResult(3, None, f"é\n{box.directory}/a/b\n", "two words\n", False, False)
    assert box.exec(["echo", "$HOME; *"]).stdout == "$HOME; *\n"
    assert box.exec(["absent"]).exit_code == 127
    assert box.exec("kill -TERM $$").signal == signal.SIGTERM
    with pytest.raises(FileNotFoundError, match="nowhere"):
        box.exec("true", cwd="nowhere")


def test_a_timeout_kills_the_commands_descendants_and_no_other(box, long_time, is_running):
    other = box.spawn(["cat"])
    done = box.exec(f"echo begun; setsid sleep {long_time} & sleep {long_time}", timeout=1)
    assert (done.timed_out, done.stdout) == (True, "begun\n")
    assert not is_running(long_time)
    other.write("still here", end=True)
    assert other.wait().stdout == "still here"


def test_what_is_left_in_the_background_goes_on_until_the_sandbox_closes(long_time, is_running, eventually):
    with touba.Sandbox() as box:
        assert box.exec(f"sleep {long_time} & echo left").stdout == "left\n"
        eventually(lambda: is_running(long_time))
    assert not is_running(long_time)
    with pytest.raises(touba.ToubaError):
        box.exec("true")
    box.close()


def test_a_sandbox_that_is_dropped_or_whose_owner_dies_ends(long_time, is_running, eventually):
    box = touba.Sandbox()
    box.exec(f"sleep {long_time} &")
    eventually(lambda: is_running(long_time))
    del box
    gc.collect()
    eventually(lambda: not is_running(long_time))

    program = f"import touba; box = touba.Sandbox(); box.exec('sleep {long_time}')"
    with subprocess.Popen([sys.executable, "-c", program]) as owner:
        eventually(lambda: is_running(long_time))
        owner.kill()
    eventually(lambda: not is_running(long_time))


def test_output_arrives_while_the_command_runs(box):
    parts = []

    def answer(text):
        parts.append(text)
        box.write("seen", "")

    # The two bytes of "é" are printed apart.
    line = r"printf 'a\303'; until [ -e seen ]; do sleep 0.01; done; printf '\251'; echo e >&2"
    done = box.exec(line, on_stdout=answer, timeout=20)
    assert (parts, done.stdout, done.stderr) == (["a", "é"], "aé", "e\n")


def test_a_listener_that_raises_ends_the_command(box, long_time, is_running, eventually):
    with pytest.raises(ZeroDivisionError):
        box.exec(f"echo; sleep {long_time}", on_stdout=lambda _: 1 / 0)
    eventually(lambda: not is_running(long_time))


def test_long_output_keeps_its_ends_and_a_listener_gets_all_of_it():
    with touba.Sandbox(max_output="1K") as box:
        parts = []
        done = box.exec("seq 1000000", on_stdout=parts.append)
        assert done.truncated and len(done.stdout) < 1200
        assert done.stdout.startswith("1\n2\n") and done.stdout.endswith("999999\n1000000\n")
        assert "".join(parts).split() == [str(number) for number in range(1, 1000001)]


def test_a_listener_may_take_its_time_and_a_reader_that_was_away_is_told_what_it_missed(box):
    lines = "".join(f"{number}\n" for number in range(1, 900001))
    unread, parts = box.spawn("seq 900000"), []
    box.exec("seq 900000", on_stdout=lambda text: (time.sleep(0 if parts else 6), parts.append(text)))
    assert "".join(parts) == lines
    unread.wait()
    _, mark, rest = b"".join(unread).decode().split("\n", 2)
    assert mark == f"[touba: {len(lines) - len(rest)} bytes cut]" and lines.endswith(rest)


def test_a_process_that_is_only_waited_for_is_not_held_back(box):
    assert box.spawn("seq 200000", timeout=4.5).wait().exit_code == 0


def test_a_terminals_input_ends_inside_a_line_and_a_blocked_write_holds_up_nothing(box):
    cat = box.spawn(["cat"], pty=True)
    cat.write("abc", end=True)
    assert cat.wait(timeout=20).stdout == "abcabc"
    deaf = box.spawn("stty raw -echo; echo; sleep 600", pty=True)
    deaf.read()
    with ThreadPoolExecutor() as threads:
        writing = threads.submit(deaf.write, "x" * 10**6)
        time.sleep(0.3)
        deaf.resize(10, 10)
        assert not writing.done()
        deaf.kill()


def test_a_file_past_the_limit_fails_and_the_sandbox_goes_on():
    with touba.Sandbox(max_file="1M") as box:
        with pytest.raises(OSError) as refusal:
            box.write("file", bytes(2**21))
        assert refusal.value.errno == errno.EFBIG
        assert box.exec("exec head -c 2M /dev/zero >file").signal == signal.SIGXFSZ


def test_what_a_stream_holds_back_confirms_no_guess_at_an_unseen_secret(monkeypatch):
    monkeypatch.setenv("KEY", "0123456789abcdef")
    with touba.Sandbox(secrets=["KEY@api.example.test"]) as box:
        for guess in [b"01234", b"01235"]:
            cat = box.spawn(["cat"])
            cat.write(b" " + guess)
            assert [cat.read(timeout=20), cat.read(timeout=20)] == [b" ", guess]


def test_a_process_is_written_to_read_and_signalled(box):
    process = box.spawn("trap 'echo bye; exit 7' TERM; read line; echo $line; while :; do sleep 0.01; done 2>&-")
    with pytest.raises(TimeoutError):
        process.read(timeout=0.05)
    process.write("hello\n")
    assert process.read() == b"hello\n"
    with pytest.raises(TimeoutError):
        process.wait(timeout=0.05)
    process.signal(signal.SIGTERM)
    assert b"".join(process) == b"bye\n"
    assert (process.wait().exit_code, process.wait().stdout) == (7, "hello\nbye\n")
    process.kill()


def test_a_terminal_has_a_size_and_takes_ctrl_c(box):
    shell = box.spawn(["bash", "--norc"], pty=(30, 100))

    def until(text, seen=b""):
        while text not in seen:
            seen += shell.read(timeout=20)

    shell.write("stty size\n")
    until(b"30 100")
    shell.resize(40, 120)
    shell.write("stty size; python3 -c 'import time; print(6 * 7); time.sleep(600)'\n")
    until(b"40 120\r\n42\r\n")
    shell.write("\x03")
    until(b"KeyboardInterrupt")
    shell.write("exit 5\n")
    assert shell.wait(timeout=20).exit_code == 5


def test_a_server_inside_is_reached_from_inside(box, eventually):
    box.write("page", "content")
    box.spawn(["python", "-m", "http.server", "3000"])
    fetch = "import urllib.request as r; print(r.urlopen('http://localhost:3000/page').read().decode())"
    eventually(lambda: box.exec(["python", "-c", fetch]).stdout == "content\n")


def test_large_binary_content_passes_whole(box):
    content = random.Random(1).randbytes(9 * 2**20)
    box.write("deep/er/file", content)
    assert box.read("deep/er/file") == content
    assert box.exec("sha256sum", stdin=content).stdout.split()[0] == hashlib.sha256(content).hexdigest()
    assert box.exec("true", stdin=content).exit_code == 0
    with pytest.raises(OSError) as refusal:
        box.read("deep/er/file", limit=1000)
    assert refusal.value.errno == errno.EFBIG


def test_files_are_listed_described_and_removed(box):
    box.write("d/b", "é")
    box.write("d/a/inner", b"")
    box.exec("ln -s b d/link; chmod 640 d/b")
    listed = [(entry.name, entry.is_dir, entry.is_link) for entry in box.list("d")]
    assert listed == [("a", True, False), ("b", False, False), ("link", False, True)]
    entry = box.stat("d/b")
    assert (entry.size, entry.mode) == (2, 0o640) and abs(entry.modified - time.time()) < 600
    box.remove("d")
    assert box.list() == []


def test_a_file_operation_raises_the_matching_error(box):
    box.write("file", "")
    box.exec("mkfifo pipe")
    for kind, attempt in [
        (FileNotFoundError, lambda: box.read("absent")),
        (FileNotFoundError, lambda: box.remove("absent")),
        (FileNotFoundError, lambda: box.read(__file__)),
        (IsADirectoryError, lambda: box.read(".")),
        (IsADirectoryError, lambda: box.write(".", "")),
        (NotADirectoryError, lambda: box.list("file")),
        (NotADirectoryError, lambda: box.write("file/inner", "")),
        (OSError, lambda: box.write("/usr/bin/planted", "")),
        (OSError, lambda: box.read("pipe")),
    ]:
        with pytest.raises(kind) as failure:
            attempt()
        assert failure.value.filename


def test_a_workspace_is_the_hosts_directory(tmp_path):
    os.mkdir("work")
    (tmp_path / "work/in").write_text("from outside")
    (tmp_path / "beside").write_text("private")
    with touba.Sandbox(workspace="work") as box:
        assert box.directory == str(tmp_path / "work")
        assert box.exec("cp in out").exit_code == 0
        assert box.exec("cat ../beside").exit_code == 1
    assert (tmp_path / "work/out").read_text() == "from outside"


@pytest.mark.parametrize("start", ["", "work/"])
def test_what_is_denied_or_protected_is_matched_from_the_workspace_too(tmp_path, start):
    os.makedirs("work/tests")
    (tmp_path / "work/.env").write_text("key")
    with touba.Sandbox(workspace="work", deny=[f"{start}.env"], protect=[f"{start}test*"]) as box:
        assert [box.exec(line).exit_code for line in ("cat .env", "touch tests/a", "touch a")] == [1, 1, 0]


def test_a_secret_is_given_and_is_masked_in_all_that_comes_back(monkeypatch):
    monkeypatch.setenv("KEY", "a-dummy-value-123")
    with touba.Sandbox(secrets=["KEY"]) as box:
        parts = []
        done = box.exec("printf %s $KEY | tee file; echo; wc -c < file", on_stdout=parts.append)
        cell = box.run_code("import os; key = os.environ['KEY']; print(key); display(key); raise ValueError(key)")
        assert done.stdout.endswith("\n17\n") and cell.error and cell.results
        assert "dummy" not in repr([done, parts, box.read("file"), cell, cell.results])


def test_a_sandbox_ends_with_its_lifetime_and_says_so():
    with touba.Sandbox(timeout=1) as box, pytest.raises(touba.ToubaError) as end:
        box.exec("sleep 600")
    assert end.value.code == "ToolHandlerTimeout" and end.value.hint


def test_bad_options_are_refused_when_it_opens():
    with pytest.raises(TypeError, match="no option 'pool'"):
        touba.Sandbox(pool=1)
    with pytest.raises(touba.ToubaError, match="absent"):
        touba.Sandbox(read=["absent"])


def test_threads_share_a_sandbox(box):
    with ThreadPoolExecutor(16) as threads:
        printed = list(threads.map(lambda number: box.exec(["echo", str(number)]).stdout, range(200)))
    assert printed == [f"{number}\n" for number in range(200)]


def test_commands_that_wait_do_not_hold_up_the_one_that_they_wait_for():
    async def main():
        async with touba.AsyncSandbox() as box:
            await box.exec("mkfifo gate")
            waiting = [asyncio.create_task(box.exec("until [ -e go ]; do sleep 0.2; done")) for _ in range(80)]
            await asyncio.sleep(0.5)
            await asyncio.wait_for(box.write("go", ""), 20)
            return {done.exit_code for done in await asyncio.gather(*waiting)}

    assert asyncio.run(main()) == {0}


def test_cancelling_a_task_kills_its_command(long_time, is_running):
    async def until(is_wanted):
        while is_running(long_time) != is_wanted:
            await asyncio.sleep(0.02)

    async def main():
        box = await touba.AsyncSandbox()
        for listener in (None, print):
            task = asyncio.create_task(box.exec(["sleep", long_time], on_stdout=listener))
            await until(True)
            task.cancel()
            await until(False)
        process = await box.spawn("echo a")
        printed = [part async for part in process]
        await box.close()
        return printed

    assert asyncio.run(asyncio.wait_for(main(), 60)) == [b"a\n"]
