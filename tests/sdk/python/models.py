"""Tools that need a package and a module of the project's."""

import datetime

import pydantic
from orders_rate import RATE


class Line(pydantic.BaseModel):
    unit_price: float = pydantic.Field(alias="unitPrice")
    scan: bytes = b""


class Invoice(pydantic.BaseModel):
    due: datetime.datetime
    lines: list[Line]


def raised(invoice: Invoice) -> Invoice | None:
    for line in invoice.lines:
        line.unit_price *= RATE
    return invoice if invoice.lines else None
