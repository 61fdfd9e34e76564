"""Snapshots of a sandbox's files."""

import asyncio
import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
import touba

SET_UP = """
mkdir -p src/empty shut; echo one > src/a; chmod 750 src/a; ln -s src/a link; touch "$(printf '\\377')" shut/in
head -c 3M /dev/urandom > large; echo home > ~/.rc; echo tmp > /tmp/note; chmod 0 shut
echo 'VALUE = 7' > $(python -c 'import site; print(site.getsitepackages()[0])')/installed.py
"""
DESCRIBE = """
ls -ld shut | cut -c1-10; chmod 700 shut; find . -printf '%p %y %m %l\\n' | sort
cksum large; cat src/a ~/.rc /tmp/note
"""


def test_set_up_once_and_try_many_things(box):
    assert box.exec(SET_UP).exit_code == 0
    saved = box.snapshot()
    before = box.exec(DESCRIBE).stdout
    box.run_code("kept = 1")
    for attempt in [
        "rm -rf ./* ~/.rc /tmp/note",
        "echo two > src/a; chmod 600 large; rm link; mkdir link; touch link/x",
    ]:
        box.exec(attempt)
        box.restore(saved)
        assert box.exec(DESCRIBE).stdout == before
    assert box.run_code("kept").text == "1"
    box.close()

    with touba.Sandbox(snapshot=saved) as one, touba.Sandbox(snapshot=saved) as other:
        one.write("src/a", "mine")
        assert other.exec(DESCRIBE).stdout == before
        assert other.run_code("import installed; installed.VALUE").text == "7"


def test_another_program_in_another_directory_starts_from_it(box, tmp_path):
    box.write("file", "saved")
    program = "import sys, touba; print(touba.Sandbox(snapshot=sys.argv[1]).read('file'))"
    assert (
        subprocess.check_output([sys.executable, "-c", program, box.snapshot()], cwd=tmp_path.parent) == b"b'saved'\n"
    )


def test_it_holds_nothing_of_the_hosts(tmp_path):
    Path("data").mkdir()
    Path("data/file").write_text("the host's")
    for grant in ["read", "rw"]:
        with touba.Sandbox(**{grant: ["data"]}) as box:
            box.exec(f"ln -s {tmp_path}/data link; echo own > own")
            saved = box.snapshot()
            box.restore(saved)
        assert Path("data/file").read_text() == "the host's"
        with touba.Sandbox(snapshot=saved) as box:
            assert box.exec(f"cat own link/file {tmp_path}/data/file").stdout == "own\n"


def test_a_workspace_is_restored_in_place_or_copied_and_never_over_another():
    subprocess.run(["git", "init", "-q", "project"], check=True)
    os.mkdir("other")
    Path("project/a").write_text("one")
    Path("project/.env").write_text("denied")
    with touba.Sandbox(workspace="project", deny=[".env"]) as box:
        saved = box.snapshot()
        box.exec("echo two > a; touch b")
        box.restore(saved)
        assert box.exec("echo x >> .git/config").exit_code != 0
    assert (Path("project/a").read_text(), sorted(os.listdir("project"))) == ("one", [".env", ".git", "a"])
    subprocess.run(["touba", "undo", "--workspace", "project"], check=True)
    assert Path("project/b").exists()

    with touba.Sandbox(snapshot=saved) as box:
        assert box.exec("ls -A; cat a; test -s .git/config").stdout == ".git\na\none"
    with pytest.raises(touba.ToubaError, match="workspace"):
        touba.Sandbox(snapshot=saved, workspace="other")
    assert os.listdir("other") == []


def test_an_undoable_sandbox_is_recorded():
    Path("file").write_text("mine")
    with touba.Sandbox(workspace=".", undoable=True) as box:
        box.remove("file")
    subprocess.run(["touba", "undo"], check=True)
    assert Path("file").read_text() == "mine"


@pytest.mark.parametrize("undoable", [False, True])
def test_a_restore_loses_no_work_of_the_users(undoable):
    with touba.Sandbox(workspace=".", undoable=undoable) as box:
        saved = box.snapshot()
        Path("new").write_text("mine")
        box.restore(saved)
        assert not Path("new").exists()
        subprocess.run(["touba", "undo"], check=True)
        assert Path("new").read_text() == "mine"

        subprocess.run(["truncate", "-s", "101M", "large"], check=True)
        with pytest.raises(touba.ToubaError, match="would lose large"):
            box.restore(saved)
    assert Path("large").exists() and Path("new").exists()


def test_a_plant_is_set_aside_although_the_sandbox_ends_while_it_is_restored():
    box = touba.Sandbox(workspace=".")
    box.exec("mkdir a; cd a; seq 2000 | xargs touch; echo {} > ../touba.project.json")
    saved = box.snapshot()
    box.exec("rm -r a touba.project.json")
    box.spawn("for _ in $(seq 3000); do test -e a && kill -9 -1; sleep .01; done")
    with contextlib.suppress(touba.ToubaError):
        box.restore(saved)
    box.close()
    assert [path.name for path in Path().glob("touba.project.json*")] not in ([], ["touba.project.json"])


def test_nor_does_it_come_back_by_undoing_a_restore():
    subprocess.run("git init -q inner && touch inner/.git/hooks/pre-commit", shell=True, check=True)
    with touba.Sandbox(workspace=".") as box:
        saved = box.snapshot()
        box.exec("echo {} | tee touba.project.json > plain")
        box.restore(saved)
    subprocess.run("touba exec --dev -- rm -rf inner && touba undo && touba undo", shell=True, check=True)
    assert Path("inner/.git/hooks/pre-commit").exists()
    assert Path("plain").exists() and not Path("touba.project.json").exists()


def test_a_restore_that_is_cancelled_is_recorded_whole():
    async def scene():
        async with touba.AsyncSandbox(workspace=".") as box:
            await box.exec("mkdir a; cd a; seq 2000 | xargs touch ../z")
            saved = await box.snapshot()
            await box.exec("rm -r a")
            Path("z").write_text("mine")
            restoring = asyncio.create_task(box.restore(saved))
            for _ in range(30_000):
                if not Path("a").exists():
                    await asyncio.sleep(0.001)
            restoring.cancel()

    asyncio.run(scene())
    subprocess.run(["touba", "undo"], check=True)
    assert Path("z").read_text() == "mine" and not Path("a").exists()


def test_what_cannot_be_restored_says_why(box):
    box.exec("head -c 8M /dev/urandom > large")
    saved = box.snapshot()
    with pytest.raises(touba.ToubaError, match="no space"):
        touba.Sandbox(snapshot=saved, max_temp="4M")
    subprocess.run(["touba", "changes", "prune", "--snapshots", "--all"], check=True)
    with pytest.raises(touba.ToubaError, match="no snapshot"):
        box.restore(saved)
    assert box.stat("large").size == 8 << 20


def test_async():
    async def scene():
        async with touba.AsyncSandbox() as box:
            saved = await box.snapshot()
            await box.write("file", "x")
            await box.restore(saved)
            return await box.list()

    assert asyncio.run(scene()) == []
