"""Tools that an agent might call."""

from __future__ import annotations

import csv


def totals(request: dict[str, str]) -> dict[str, float]:
    """Adds up each customer's orders."""
    sums: dict[str, float] = {}
    with open(request["file"], newline="") as orders:
        for order in csv.DictReader(orders):
            sums[order["customer"]] = sums.get(order["customer"], 0) + float(order["total"])
    return sums
