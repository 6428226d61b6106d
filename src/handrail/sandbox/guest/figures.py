"""Saves displayed figures as files, which the host collects like any other file."""

import functools
import itertools
import os
import weakref
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

_original_savefig = Figure.savefig
_saved_figures: weakref.WeakSet[Figure] = weakref.WeakSet()  # in this cell
_figure_numbers = itertools.count(1)


def patch_matplotlib() -> None:
    """Make matplotlib save a figure when it is shown."""
    # A custom backend would be replaced at the first `matplotlib.use("Agg")`.
    plt.show = show_figures
    Figure.show = show_figure  # type: ignore[method-assign,assignment]
    Figure.savefig = _save_figure  # type: ignore[method-assign,assignment]


def show_figures(*_: object, **__: object) -> None:
    """Save every open figure that is not empty, then close all."""
    for number in plt.get_fignums():
        if not _is_empty(figure := plt.figure(number)):
            show_figure(figure)
    plt.close("all")


def show_figure(figure: Figure, *_: object, **__: object) -> None:
    """Save `figure`, unless this cell already has and it hasn't changed since."""
    if figure.stale or figure not in _saved_figures:
        names = (f"figure-{number}.png" for number in _figure_numbers)
        _save_figure(figure, next(itertools.filterfalse(os.path.lexists, names)))


def close_figures() -> None:
    """Close this cell's figures, so that a later cell can't draw on them or show them again."""
    plt.close("all")
    _saved_figures.clear()


def _is_empty(figure: Figure) -> bool:
    return len(figure.get_children()) == 1  # its background


@functools.wraps(_original_savefig)
def _save_figure(figure: Figure, fname: Any, **options: Any) -> None:
    # Otherwise long labels are clipped, and the model never sees its chart.
    _original_savefig(figure, fname, **{"bbox_inches": "tight", **options})
    if _is_empty(figure):
        print("Note: the saved figure is empty. plt.show() and the end of a cell close figures.")
    if isinstance(fname, str | os.PathLike):
        _saved_figures.add(figure)
        figure.stale = False
