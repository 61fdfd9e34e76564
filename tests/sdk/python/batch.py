"""The functions that `test_map.py` confines."""

import datetime
import os
import time

if os.path.isdir("out"):
    with open("out/loads", "a") as loads:
        loads.write(".")


def evaluate(code):
    return eval(code, {"os": os, "time": time, "until": until, "touch": touch})


async def later(day: datetime.date, days: int) -> datetime.date:
    return day + datetime.timedelta(days)


def touch(name):
    open(f"out/{name}", "w").close()


def until(*names):
    return any(all(os.path.exists(f"out/{name}") for name in names) or time.sleep(0.01) for _ in range(2000))
