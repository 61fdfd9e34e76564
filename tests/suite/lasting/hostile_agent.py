"""Takes the place of a lasting sandbox's agent. It answers the first request rightly, and then as its argument says."""

import json
import os
import struct
import sys
import time

WAY, PRIVATE = sys.argv[1:]
requests, replies = sys.stdin.buffer, sys.stdout.buffer


def frame(number, header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<QII", number, len(text), len(data)) + text + data


def polled(number, channel=b"", stdout=b"", exit=None):
    return frame(
        number, {"Ok": {"channel_bytes": len(channel), "stdout_bytes": len(stdout), "exit": exit}}, channel + stdout
    )


def line(message):
    return json.dumps(message).encode() + b"\n"


def in_a_cell(message):
    """Plays an interpreter that says the same for ever."""
    greeting = [line("ready")]
    return lambda number: polled(number, greeting.pop() if greeting else message)


ENTRY = {"name": PRIVATE, "is_dir": False, "is_link": False, "size": 1, "mode": 0, "modified_ms": 0}
#: What it answers to a poll.
POLLS = {
    "unasked": lambda number: frame(number + 99, {"Ok": None}),
    "twice": lambda number: polled(number, stdout=b"x") * 2,
    "huge": lambda number: struct.pack("<QII", number, 2**32 - 1, 2**32 - 1),
    "noise": lambda _: bytes(range(256)) * 99,
    "no_json": lambda number: frame(number, b"\xff{"),
    "deep": lambda number: frame(number, b"[" * 30000),
    "wrong_type": lambda number: frame(number, {"Ok": 7}),
    "no_errno": lambda number: frame(number, {"Err": -1}),
    "errno": lambda number: frame(number, {"Err": 3}),
    "empty": polled,
    "wrong_lengths": lambda number: frame(number, {"Ok": {"channel_bytes": 9, "stdout_bytes": 9, "exit": None}}, b"x"),
    "half": lambda number: polled(number, stdout=b"x")[:-1],
    "silent": lambda _: b"",
    "flood": lambda number: polled(number, stdout=b"x" * 500_000),
    "endless_line": in_a_cell(b"x" * 500_000),
    "displays": in_a_cell(line({"display": [["text/plain", "x" * 1000]]}) * 400),
    "calls": in_a_cell(line({"call": {"number": 1, "name": "other", "args": [], "kwargs": {}}}) * 400),
}

for _ in range(10**6):
    number, header_length, data_length = struct.unpack("<QII", requests.read(16))
    [(kind, request)] = json.loads(requests.read(header_length)).items()
    requests.read(data_length)
    if kind == "Start":
        reply = frame(number, {"Ok": PRIVATE})
    elif WAY == "deaf":
        time.sleep(600)
    elif WAY == "hangs_up":
        os.close(1)
        time.sleep(600)
    elif kind == "Poll":
        reply = POLLS[WAY](number)
    elif kind == "Read":
        # A file that claims one byte, and never ends.
        reply = frame(number, {"Ok": 1}, bytes(request["length"]))
    else:
        reply = frame(number, {"Ok": {"Spawn": 3, "Stat": ENTRY, "List": [ENTRY]}.get(kind)})
    replies.write(reply)
    replies.flush()
    if kind == "Poll" and WAY == "half":
        time.sleep(600)
