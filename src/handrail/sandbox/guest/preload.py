"""Exercises the libraries on synthetic data, so that their first use in a sandbox is fast."""

import importlib
import io
import logging
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scipy.linalg
from matplotlib import font_manager

from handrail.sandbox.guest import figures, patches

_PRELOADED_MODULES = ("pyarrow.dataset", "pyarrow.parquet", "scipy.stats")
_SAMPLE_CSV = "day,kind,count,amount\n" + "".join(
    f"2024-{n % 12 + 1:02}-01,{'abcd'[n % 4]},{n},{n * 1.5}\n" for n in range(200)
)


def preload_libraries() -> None:
    """Patch the libraries and trigger their lazy imports. Called once, in the fork server."""
    for name in _PRELOADED_MODULES:
        importlib.import_module(name)
    pd.set_option("display.width", 200, "display.max_columns", 50)
    # Older releases of matplotlib ignore MPL_IGNORE_SYSTEM_FONTS.
    fonts, bundled = font_manager.fontManager, matplotlib.get_data_path()
    fonts.ttflist = [font for font in fonts.ttflist if Path(font.fname).is_relative_to(bundled)]
    # It would otherwise warn of a missing font family once for every label.
    logging.getLogger(font_manager.__name__).setLevel(logging.ERROR)
    figures.patch_matplotlib()
    patches.patch_libraries()

    # Each copy of OpenBLAS reserves a buffer on first use, and exits if the allocation fails.
    square = np.eye(256)
    scipy.linalg.solve(square @ square + 1, square)

    table = _read_sample()
    table["day"] = pd.to_datetime(table["day"])
    repr(table.describe()), repr(table.merge(table.head(), on="kind"))
    _aggregate_sample()
    for kind, index in (("line", "day"), ("bar", "kind")):
        table.groupby(index)["amount"].sum().plot(kind=kind, title="Amount", legend=True)
        plt.tight_layout()
        plt.savefig(io.BytesIO(), format="png", bbox_inches="tight")
        figures.close_figures()


def _read_sample() -> pd.DataFrame:
    return pd.read_csv(io.BytesIO(_SAMPLE_CSV.encode()))


def _aggregate_sample() -> None:
    repr(_read_sample().groupby("kind")["amount"].sum().sort_values())


# A child copies each page on its first write. A spare takes those page faults while it is idle.
PREFAULT_STEPS = (_read_sample, _aggregate_sample)
