"""A confined function feels like the function."""

import asyncio
import dataclasses
import datetime
import decimal
import inspect
import os
import subprocess
import sys
import typing
import uuid

import models
import orders
import pydantic
import pytest
import touba
from orders import Order, Size

DAY = datetime.date(2020, 2, 29)
PART = Order(uuid.UUID(int=1), DAY, Size.SMALL, decimal.Decimal("0.10"), b"\xff\0")
ORDER = dataclasses.replace(PART, size=Size.LARGE, parts=(PART,))


def failure(function, *args):
    with pytest.raises(touba.ToubaError) as raised:
        function(*args)
    return raised.value


def test_it_passes_for_the_function():
    assert inspect.isfunction(orders.split) and not inspect.iscoroutinefunction(orders.split)
    assert (orders.split.__name__, orders.split.__doc__) == ("split", "Sorts the parts of an order.")
    assert list(inspect.signature(orders.split).parameters) == ["order", "when"]
    later = touba.confine(orders.later)
    assert inspect.iscoroutinefunction(later)
    assert asyncio.run(later(DAY)) == asyncio.run(later.aio(DAY)) == datetime.date(2020, 3, 1)


def test_values_are_rebuilt_by_the_annotations():
    when = datetime.datetime(2021, 1, 2, tzinfo=datetime.timezone.utc)
    expected = dataclasses.replace(PART, day=when.date(), price=decimal.Decimal("0.20"))
    assert orders.split(ORDER, when=when) == {Size.SMALL: [expected]}


def test_a_call_that_json_can_carry_keeps_its_types():
    kinds = touba.confine(orders.kinds)
    assert kinds({"size": 1}, "2020-02-29") == ["dict", "str"]
    assert kinds(ORDER, DAY) == ["Order", "date"]


def test_a_value_that_no_annotation_names_is_refused_with_the_reason():
    with pytest.raises(TypeError, match="the argument day holds a Decimal"):
        touba.confine(orders.kinds)(ORDER, decimal.Decimal(1))
    error = failure(touba.confine(orders.unnamed, error_detail="message"))
    assert error.code == "ToolHandlerInvalidResponse" and "date" in error.detail.message


def test_imports_grants_packages_and_modules_and_models_travel():
    invoice = models.Invoice(due="2020-02-29T10:00:00Z", lines=[{"unitPrice": 2, "scan": b"\xff"}])
    raised = touba.confine(models.raised, imports=True)
    assert raised(invoice) == models.Invoice(due=invoice.due, lines=[{"unitPrice": 6, "scan": b"\xff"}])
    assert raised(models.Invoice(due=invoice.due, lines=[])) is None
    assert failure(touba.confine(models.raised), invoice).class_ == "ModuleNotFoundError"


def test_a_model_is_not_validated_again_so_it_keeps_its_values_and_imports_nothing():
    price = models.Price(
        cents=1,
        data="YWJjZA==",
        when=DAY,
        paid="2020-02-29T10:00:00Z",
        page="https://a.test",
        store="postgres://a.test/b",
        address="::1",
    )
    assert touba.confine(models.with_plugin, imports=True)(price) == models.with_plugin(price)
    assert "this" not in sys.modules
    price._path = "given"
    assert touba.confine(models.with_path, imports=True)(price)._path == "safe"
    assert touba.confine(models.report, imports=True)() == models.report()


@pytest.mark.parametrize(
    "filling",
    [
        "fill(BLOCKED)",
        "def set_up(): fill(BLOCKED)\nset_up()",
        "sys.blocked = fill(BLOCKED)",
        "def register(_): fill(BLOCKED)\n@register\ndef other(): pass",
        "class A:\n  def go(): fill(BLOCKED)\nx = A.go()",
    ],
)
def test_a_function_never_runs_on_a_variable_that_a_missing_module_would_have_filled(tmp_path, filling):
    os.mkdir("app")
    for name, source in {
        "__init__": "",
        "unused": "",
        "helper": "def fill(names): names.add('root')",
        "tool": f"import sys\nfrom . import unused\nfrom .helper import fill\nBLOCKED = set()\n{filling}\n"
        "def allowed(name): return name not in BLOCKED",
    }.items():
        (tmp_path / f"app/{name}.py").write_text(source)
    program = "import touba, app.tool; print(touba.confine(app.tool.allowed, {})('root'))"
    said = [subprocess.getoutput(f'{sys.executable} -c "{program.format(it)}"') for it in ("", "imports=True")]
    assert "ToolHandlerProcessError ModuleNotFoundError" in said[0] and said[1] == "False"


def test_no_framework_finds_the_source_to_run_it_unconfined():
    assert "replace" in inspect.getsource(orders) and "replace" not in inspect.getsource(orders.split)
    assert typing.get_type_hints(orders.split)["order"] is Order


def test_imports_reads_and_never_runs(tmp_path):
    (tmp_path / "helper.py").write_text(f"try: open({str(tmp_path / 'ran')!r}, 'w')\nexcept OSError: pass\nONE = 1")
    (tmp_path / "tool.py").write_text("def handle(_):\n    import helper\n    return helper.ONE")
    assert touba.confine("tool.py", imports=True)() == 1
    assert not (tmp_path / "ran").exists()


def test_the_files_framework_is_needed_only_by_a_function_that_uses_it(capfd):
    assert touba.confine(orders.rest)(0) == "rested"
    error = failure(touba.confine(orders.tolerance, error_detail="message"))
    assert (error.detail.name, error.detail.message) == ("ModuleNotFoundError", "No module named 'pytest'")
    assert "allow with packages=['pytest']" in str(failure(touba.confine(orders.tolerance, explain=True)))
    assert "packages=['pytest']" in capfd.readouterr().err
    assert touba.confine(orders.tolerance, imports=True)() == 5


def test_a_failure_has_text_only_when_that_is_asked_for():
    silent = failure(touba.confine(orders.look_up))
    assert (silent.class_, silent.detail) == ("LookupError", None) and "order 12" not in str(silent)
    assert failure(touba.confine(orders.run_out, error_detail="message")).detail == ("SoldOut", "no order 12", None)
    traceback = failure(touba.confine(orders.look_up, error_detail="traceback")).detail.traceback
    assert 'orders.py", line' in traceback and "_inside" not in traceback


def test_the_listed_exceptions_are_raised_again_and_no_others():
    fail = touba.confine(orders.fail, error_detail="message", raises=[orders.Sold, pytest.UsageError])
    for kind, expected in [("sold", orders.Sold), ("usage", pytest.UsageError), ("key", touba.ToubaError)]:
        with pytest.raises(expected, match="no order 12") as raised:
            fail(kind)
        assert raised.type is expected
    # This class cannot be made from a message.
    invalid = touba.confine(models.parse, imports=True, error_detail="message", raises=[pydantic.ValidationError])
    assert failure(invalid, {}).detail.name == "ValidationError"
    with pytest.raises(TypeError, match="error_detail"):
        touba.confine(orders.fail, raises=[orders.Sold])


def test_one_call_can_have_another_timeout():
    rest = touba.confine(orders.rest, timeout=1)
    assert rest.with_timeout(60)(1.2) == "rested"
    assert failure(rest, 600).code == failure(rest.with_timeout(0.2), 0.7).code == "ToolHandlerTimeout"


def test_a_limit_is_an_option():
    allocate = touba.confine(orders.allocate, max_memory="100M")
    assert allocate(10) == 10
    error = failure(allocate, 500)
    assert error.code == "ToolHandlerMemoryExceeded" or error.class_ == "MemoryError"
    with pytest.raises(ValueError, match="256M"):
        touba.confine(orders.allocate, max_memory="a lot")


def test_explain_names_the_option(tmp_path):
    (tmp_path / "data").write_text("content")
    assert "allow with read=['data']" in str(failure(touba.confine(orders.read, explain=True), "data"))
    assert touba.confine(orders.read, explain=True, read=["data"])("data") == "content"


def test_what_a_function_prints_is_shown_only_when_that_is_asked_for():
    for option, is_shown in [("", False), ("show_stderr=True", True)]:
        program = f"import orders, touba; touba.confine(orders.rest, {option})(0)"
        done = subprocess.run([sys.executable, "-c", program], cwd=sys.path[0], capture_output=True, check=True)
        assert (b"resting" in done.stderr) == is_shown
