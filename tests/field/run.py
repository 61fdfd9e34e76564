"""Runs each entry of corpus.toml bare and then under `touba exec --dev`, and compares the results.

It does the same for each entry of presets.toml, under that entry's own flags.

Exits with 1 if a bare run fails, if an entry differs that misses.toml does not list, or if one that it lists matches.
"""

from __future__ import annotations

import argparse
import enum
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from account import CorpusError, copy_binaries, run_bare, run_entry
from corpus import HERE, Entry, load_entries, load_misses

PAGE = HERE.parents[1] / "docs/field.md"
TABLE_START, TABLE_END = "<!-- results: start -->\n", "<!-- results: end -->\n"


class Verdict(enum.Enum):
    SAME = "same"
    KNOWN_MISS = "known miss"
    NEW_MISS = "DIFFERS"
    STALE_MISS = "NO LONGER A MISS"
    ERROR = "CORPUS ERROR"


@dataclass(frozen=True)
class Row:
    entry: Entry
    verdict: Verdict
    seconds: float
    detail: str


def judge(entry: Entry, place: Path, touba: list[str], is_known_miss: bool) -> tuple[Verdict, str]:
    """Without a `touba`, the second run is bare too, which shows whether the entry's result is repeatable."""
    bare = run_bare(entry, place)
    second = run_entry(entry, place, [*touba, "exec", *entry.flags, *entry.hosts, "--"] if touba else [])
    if second.matches(bare):
        if is_known_miss:
            return Verdict.STALE_MISS, "Remove it from misses.toml."
        return Verdict.SAME, f"compared: {bare.compared[-25:]}"
    verdict = Verdict.KNOWN_MISS if is_known_miss else Verdict.NEW_MISS
    return verdict, f"bare: {bare.compared[-25:]}\n{second.describe()}"


def is_expected(row: Row) -> bool:
    return row.verdict in (Verdict.SAME, Verdict.KNOWN_MISS)


def summary(rows: list[Row]) -> str:
    rows = [row for row in rows if row.entry.is_in_corpus]
    same = sum(row.verdict in (Verdict.SAME, Verdict.STALE_MISS) for row in rows)
    return f"{same} of {len(rows)} entries give the bare result."


def write_page(rows: list[Row], misses: dict[str, str]) -> None:
    lines = [f"**{summary(rows)}**", "", "| Entry | What runs | Confined |", "| --- | --- | --- |"]
    for row in (row for row in rows if row.entry.is_in_corpus):
        if row.verdict is Verdict.KNOWN_MISS:
            result = f"**Differs.** {misses[row.entry.name]}"
        elif row.entry.serve:
            result = "The same, with `--allow-host`."
        else:
            result = "The same."
        lines.append(f"| `{row.entry.name}` | {row.entry.about}. | {result} |")

    before, rest = PAGE.read_text().split(TABLE_START)
    _, after = rest.split(TABLE_END)
    PAGE.write_text(before + TABLE_START + "\n".join(lines) + "\n" + TABLE_END + after)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the directory of touba and touba-sandbox")
    parser.add_argument("entries", nargs="*", help="the entries to run; the default is all")
    parser.add_argument("--jobs", type=int, default=2, help="how many entries run at once; the default is 2")
    parser.add_argument("--verbose", action="store_true", help="show what was compared, and the output of known misses")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--bare", action="store_true", help="run each entry bare both times, to test the corpus itself")
    mode.add_argument("--without-namespaces", action="store_true", help="use the mechanism seccomp-landlock")
    mode.add_argument("--write", action="store_true", help="write the table into docs/field.md")
    arguments = parser.parse_intermixed_args()
    if arguments.write and arguments.entries:
        parser.error("--write needs a run of all entries")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    entries = load_entries(arguments.entries)
    listed_in = "without-namespaces.toml" if arguments.without_namespaces else "misses.toml"
    misses = {} if arguments.bare else load_misses(listed_in)
    os.umask(0o022)

    rows = []
    with tempfile.TemporaryDirectory(prefix="touba-field-run-", dir="/var/tmp") as directory:
        work = Path(directory)
        work.chmod(0o755)
        touba = [] if arguments.bare else [str(copy_binaries(arguments.binaries, work))]
        if arguments.without_namespaces:
            touba += ["--mechanism", "seccomp-landlock", "--unguarded"]

        def row_of(entry: Entry) -> Row:
            started = time.monotonic()
            try:
                verdict, detail = judge(entry, work / entry.name, touba, is_known_miss=entry.name in misses)
            except CorpusError as error:
                verdict, detail = Verdict.ERROR, str(error)
            return Row(entry, verdict, time.monotonic() - started, detail)

        with ThreadPoolExecutor(arguments.jobs) as pool:
            for row in pool.map(row_of, entries):
                rows.append(row)
                print(f"{row.entry.name:24} {row.seconds:5.1f} s  {row.verdict.value}", flush=True)
                if arguments.verbose or not is_expected(row):
                    print("    " + row.detail.replace("\n", "\n    "), flush=True)

    failed = sum(not is_expected(row) for row in rows)
    print(f"\n{summary(rows)}\n{len(rows) - failed} passed, {failed} failed")
    if arguments.write and failed:
        print(f"{PAGE.name} is left as it was, because the run does not agree with misses.toml.", file=sys.stderr)
    elif arguments.write:
        write_page(rows, misses)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
