"""Loaded into a Python that is being observed.

Python finds a module by listing directories, so no system call says which one it lacks. This makes such calls.
"""

import posix
import sys


class Missing:
    @staticmethod
    def find_spec(name: str, path: "list[str] | None" = None, target: object = None) -> None:
        for directory in sys.path if path is None else path:
            base = f"{directory or '.'}/{name.rpartition('.')[2]}"
            posix.access(f"{base}/__init__.py", posix.F_OK)
            posix.access(f"{base}.py", posix.F_OK)
        posix.access(f"/.touba/missing/{name}", posix.F_OK)


sys.meta_path.append(Missing)  # type: ignore[arg-type]
