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


class Price(pydantic.BaseModel):
    cents: int
    data: pydantic.Base64Bytes
    when: datetime.date | str
    paid: pydantic.AwareDatetime
    page: pydantic.HttpUrl
    plugin: pydantic.ImportString = None
    store: pydantic.PostgresDsn | None = None
    address: pydantic.IPvAnyAddress | None = None
    _path: str = "safe"

    @pydantic.field_validator("cents")
    @classmethod
    def from_dollars(cls, dollars):
        return 100 * dollars


def with_plugin(price: Price) -> Price:
    return price.model_copy(update={"plugin": "this"})


def raised(invoice: Invoice) -> Invoice | None:
    for line in invoice.lines:
        line.unit_price *= RATE
    return invoice if invoice.lines else None


def parse(fields: dict) -> Line:
    return Line(**fields)


def with_path(price: Price) -> Price:
    assert price._path == "given"
    price._path = "/other"
    return price


class Report(pydantic.BaseModel, extra="allow"):
    rows: "list[Row]"

    def model_post_init(self, _):
        self.rows.append(Row(0))


class Row(pydantic.RootModel[int]):
    pass


def report() -> Report:
    return Report(rows=[1], note="more")
