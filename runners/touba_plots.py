"""The backend of matplotlib in a lasting sandbox's interpreter. With it, `show()` adds the figures to the results."""

import touba_display
from matplotlib.backends.backend_agg import FigureCanvasAgg  # type: ignore[import-not-found,unused-ignore]

FigureCanvas = FigureCanvasAgg


def show(*_: object, **__: object) -> None:
    touba_display.show_figures()
