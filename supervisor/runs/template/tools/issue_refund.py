import json
import os
from typing import Any


def handle(refund: Any) -> Any:
    # The id stays the same if this call is retried, so a payment service can tell that it has seen it.
    with open("out/refunds.jsonl", "a", encoding="utf-8") as ledger:
        print(json.dumps({"call_id": os.environ["TOUBA_CALL_ID"], **refund}), file=ledger)
    return {"order": refund["order"], "refunded": refund["cents"]}
