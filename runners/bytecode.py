"""Has Python take the code of a locked source from a file that `compiler.py` made, and not compile it for every call.

The code is found by a hash of the source, which no other locked source shares. A function's runner imports this. Any
other Python finds it as `sitecustomize`.
"""

import _frozen_importlib_external as external  # type: ignore[import-not-found,unused-ignore]
import _imp
import marshal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HERE = __file__.rpartition("/")[0]


def read(start: int, length: int) -> "Any":
    with open(compiled, "rb") as file:
        file.seek(start)
        return marshal.loads(file.read(length))


def source_to_code(loader: "Any", data: "Any", path: "Any", *more: "Any", **options: "Any") -> "Any":
    is_plain = isinstance(data, bytes) and isinstance(path, str) and not options
    place = is_plain and index.get((_imp.source_hash(0, data), len(data)))
    if not place:
        return external.SourceLoader.source_to_code(loader, data, path, *more, **options)
    code = read(*place)
    _imp._fix_co_filename(code, path)  # type: ignore[attr-defined,unused-ignore]
    return code


with open(f"{HERE}/path", "rb") as named:
    compiled = named.read()
with open(compiled, "rb") as whole:
    whole.seek(-8, 2)
    magic, index = read(int.from_bytes(whole.read(), "little"), -1)
if magic == external.MAGIC_NUMBER and not sys.flags.optimize:
    external.SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign,assignment,unused-ignore]

if __name__ == "sitecustomize":
    # This has taken the place of the installation's own, if there is one.
    sys.path.remove(HERE)
    itself = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError:
        sys.modules[__name__] = itself
