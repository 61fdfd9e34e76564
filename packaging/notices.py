"""Prints the licence files of the libraries that are built into Touba's programs. Each text stands once."""

import json
import subprocess
from pathlib import Path

NAMES = ("LICENSE", "LICENCE", "COPYING", "NOTICE", "UNLICENSE")


def cargo(*arguments: str) -> str:
    return subprocess.run(["cargo", *arguments, "--locked"], check=True, stdout=subprocess.PIPE, text=True).stdout


def kept_licence(repository: str) -> str:
    """Some crates leave theirs out. Each copy is from the same authors' npm package, repository or other crate."""
    return (Path(__file__).parent / "licenses" / f"{repository.rpartition('/')[2]}.txt").read_text()


def main() -> None:
    tree = cargo("tree", "-p", "touba", "-p", "touba-sandbox", "--edges", "normal,no-proc-macro", "--prefix", "none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    users: dict[str, list[str]] = {}
    for package in json.loads(cargo("metadata", "--format-version", "1", "--filter-platform", "host-tuple"))[
        "packages"
    ]:
        if package["source"] is None or (package["name"], f"v{package['version']}") not in linked:
            continue
        files = sorted(Path(package["manifest_path"]).parent.iterdir())
        texts = [
            file.read_text(errors="replace") for file in files if file.is_file() and file.name.upper().startswith(NAMES)
        ]
        for text in texts or [kept_licence(package["repository"])]:
            users.setdefault(text.strip(), []).append(f"{package['name']} {package['version']} ({package['license']})")
    for text, names in users.items():
        print("=" * 79, *names, "", text, "", sep="\n")


if __name__ == "__main__":
    main()
