"""Reviews one order. It is run again on every resume, so it must make the same calls given the same results."""

from typing import Any


def part(result: Any, key: str) -> Any:
    """Names one field of a result. Under the hardened profile a result is a reference, which only a tool can read."""
    return {"$ref": result["$ref"], "pointer": f"/{key}"} if "$ref" in result else result[key]


def exposed(result: Any, key: str) -> Any:
    """Reads a field that the binding exposes."""
    return result["exposed"].get(f"/{key}") if "$ref" in result else result.get(key)


def handle(run: Any) -> Any:
    order = run.call("tool:orders.review/ReadOrder", run.input)
    review = run.call("tool:orders.review/AssessOrder", order)
    question = {"request": exposed(run.input, "request"), "overcharged": exposed(review, "overcharged")}
    if run.call("provider:scripted-example", question)["action"] != "refund":
        return {"order": part(order, "id"), "refunded": 0}
    return run.call("tool:orders.review/IssueRefund", {"order": part(order, "id"), "cents": part(review, "cents")})
