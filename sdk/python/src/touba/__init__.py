"""Calls functions confined by Touba. Each call gets a fresh process, which has nothing that is not named here."""

from ._confine import Confined, confine
from ._errors import Position, ToubaError
from ._run import Run

__all__ = ["Confined", "Position", "Run", "ToubaError", "confine"]
