"""A scripted example: there is no model here. Put a call to yours in its place."""

from typing import Any


def handle(question: Any) -> Any:
    return {"action": "refund" if question["overcharged"] else "close", "scripted": True}
