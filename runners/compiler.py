"""Compiles locked sources into the one file that `bytecode.py` reads. It runs none of them, and has no rights.

Each source comes on stdin, after four bytes that give its length. The file has the code of each, then their index, and
then eight bytes that say where that begins.
"""

import _imp
import importlib.util
import marshal
import sys
import warnings

warnings.simplefilter("ignore")
sources, output = sys.stdin.buffer, sys.stdout.buffer
index, position = {}, 0
while header := sources.read(4):
    source = sources.read(int.from_bytes(header, "little"))
    try:
        code = marshal.dumps(compile(source, "", "exec", dont_inherit=True))
    except Exception:
        # Whoever imports it will be told why.
        continue
    index[_imp.source_hash(0, source), len(source)] = position, len(code)
    position += output.write(code)
output.write(marshal.dumps((importlib.util.MAGIC_NUMBER, index)) + position.to_bytes(8, "little"))
