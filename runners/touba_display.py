"""Turns a cell's values and figures into rich results, each in several forms by their MIME types."""

from __future__ import annotations

import binascii
import io
import json
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/json": "_repr_json_",
}

#: These are the interpreter's. In a program that a cell has started, there is nowhere to show anything.
publish: Callable[[dict[str, Any]], None] | None = None
cut: Callable[[str], str] = str


def connect(publisher: Callable[[dict[str, Any]], None], cutter: Callable[[str], str]) -> None:
    global publish, cut
    publish, cut = publisher, cutter


def display(*values: object) -> None:
    """Adds each value to the cell's results."""
    for value in values:
        show(value)


def show(value: Any) -> str:
    """Adds a value to the cell's results, and gives its `repr`."""
    text = cut(repr(value))
    if publish:
        publish({"text/plain": text, **rich_forms(value)})
    return text


def rich_forms(value: Any) -> dict[str, Any]:
    figures = sys.modules.get("matplotlib.figure")
    if figures and isinstance(value, figures.Figure):
        return {"image/png": as_json(draw(value))}
    forms = {kind: attempt(value, method) for kind, method in METHODS.items()}
    bundle = attempt(value, "_repr_mimebundle_", include=None, exclude=None)
    if isinstance(bundle, dict):
        forms.update(bundle)
    forms = {str(kind): as_json(form) for kind, form in forms.items()}
    return {kind: form for kind, form in forms.items() if form is not None}


def attempt(value: Any, method: str, **arguments: None) -> Any:
    """Gives what one of a value's methods makes of it, or None. A value is still shown if one of its forms fails."""
    # A class has its instances' methods, and a mock has any.
    if not hasattr(type(value), method):
        return None
    try:
        form = getattr(value, method)(**arguments)
    except Exception as error:
        print(f"{method} failed: {error!r}", file=sys.stderr)
        return None
    # A form may come with its metadata.
    return form[0] if isinstance(form, tuple) and form else form


def as_json(form: Any) -> Any:
    """Gives bytes in Base64, and None for what JSON cannot hold."""
    if isinstance(form, bytes):
        return binascii.b2a_base64(form, newline=False).decode()
    try:
        json.dumps(form, allow_nan=False)
    except (TypeError, ValueError):
        return None
    return form


def draw(figure: Any) -> bytes:
    """Gives a figure as a PNG, and closes it, so that it is not shown again when the cell ends."""
    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches="tight")
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close(figure)
    return image.getvalue()


def show_figures() -> None:
    """Shows each of pyplot's open figures that has something in it."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if not pyplot or not publish:
        return
    for figure in [pyplot.figure(number) for number in pyplot.get_fignums()]:
        if figure.get_axes() or figure.texts or figure.images:
            show(figure)


def close_figures() -> None:
    """Keeps what a failed cell has half drawn out of the next one's figures."""
    close = getattr(sys.modules.get("matplotlib.pyplot"), "close", None)
    if close:
        close("all")
