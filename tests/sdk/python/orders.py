"""Tools as people write them: in one file with their types and their framework, which pytest stands for."""

from __future__ import annotations

import asyncio
import dataclasses
import datetime
import decimal
import enum
import time
import uuid
from typing import Optional

import pytest
import touba
from pytest import UsageError

NEAR = pytest.approx(5)
RATE = int("2")
ROUGHLY = pytest.approx(RATE)


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


@dataclasses.dataclass(frozen=True)
class Order:
    number: uuid.UUID
    day: datetime.date
    size: Size
    price: decimal.Decimal
    scan: bytes
    parts: tuple[Order, ...] = ()


class Sold(Exception):
    pass


class SoldOut(Sold):
    pass


@touba.confine(max_memory="256M")
def split(order: Order, *, when: Optional[datetime.datetime] = None) -> dict[Size, list[Order]]:
    """Sorts the parts of an order."""
    day = when.date() if when else order.day
    return {part.size: [dataclasses.replace(part, day=day, price=part.price * RATE)] for part in order.parts}


def kinds(order: Order, day: datetime.date) -> tuple[str, str]:
    return type(order).__name__, type(day).__name__


def unnamed():
    return datetime.date.today()


def fail(kind: str):
    raise {"sold": SoldOut, "usage": UsageError, "key": LookupError}[kind]("no order 12")


def look_up():
    raise LookupError("no order 12")


def run_out():
    raise SoldOut("no order 12")


def tolerance():
    return NEAR.expected


def rest(seconds: float) -> str:
    print("resting")
    time.sleep(seconds)
    return "rested"


async def later(day: datetime.date) -> datetime.date:
    await asyncio.sleep(0)
    return day + datetime.timedelta(1)


def read(name: str) -> str:
    with open(name) as file:
        return file.read()


def allocate(megabytes: int) -> int:
    return len(b"x" * (megabytes << 20)) >> 20
