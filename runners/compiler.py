"""Compiles locked sources into the one file that `bytecode.py` reads. It runs none of them, and has no rights.

Each source comes on stdin, after four bytes that give its length. The file has the code of each, then their index, and
then eight bytes that say where that begins.
"""

from __future__ import annotations

import _imp
import importlib.util
import marshal
import sys
import warnings

warnings.simplefilter("ignore")
sources, output = sys.stdin.buffer, sys.stdout.buffer
index: dict[tuple[bytes, int], tuple[int, int] | None] = {}
first_with_key: dict[tuple[bytes, int], bytes] = {}
position = 0
while header := sources.read(4):
    source = sources.read(int.from_bytes(header, "little"))
    key = _imp.source_hash(0, source), len(source)
    if key in first_with_key:
        # The hash is short, so two sources can be made to share it. Each is then compiled when it is imported.
        if first_with_key[key] != source:
            index[key] = None
        continue
    first_with_key[key] = source
    try:
        code = marshal.dumps(compile(source, "", "exec", dont_inherit=True))
    except Exception:
        # Whoever imports it will be told why.
        continue
    index[key] = position, len(code)
    position += output.write(code)
output.write(marshal.dumps((importlib.util.MAGIC_NUMBER, index)) + position.to_bytes(8, "little"))
