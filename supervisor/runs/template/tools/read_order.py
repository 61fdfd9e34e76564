import json
from typing import Any


def handle(call: Any) -> Any:
    with open("data/orders.json", encoding="utf-8") as orders:
        return json.load(orders)[call.get("order", "A-1001")]
