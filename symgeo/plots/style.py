"""Colours, labels and axes that all figures share."""

from __future__ import annotations

from typing import Any

from symgeo.errors import SymgeoError

DATA, ACCENT, INK, SURFACE, OUTSIDE = "#1f6fb4", "#d1342f", "#222222", "#dfe5ec", "#d4d4d4"
COLOUR_MAP = "viridis"
START = {"marker": "o", "s": 45, "color": "white", "edgecolors": INK, "zorder": 6}
END = {"marker": "s", "s": 40, "color": INK, "edgecolors": "white", "zorder": 6}
PEAK = {"marker": "P", "s": 60, "color": ACCENT, "edgecolors": INK, "linewidths": 0.5, "zorder": 7}


def plain(text: Any) -> str:
    """Text that Matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")


def axes(ax: Any, solid: bool = False) -> Any:
    """The user's axes, or new ones. Only a figure in space can use three-dimensional axes."""
    import matplotlib.axes
    import matplotlib.pyplot as plt

    if ax is None:
        return plt.figure(layout="constrained").add_subplot(projection="3d" if solid else None)
    if not isinstance(ax, matplotlib.axes.Axes):
        raise SymgeoError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}.")
    if ax.name == "3d" and not solid:
        raise SymgeoError('this figure is flat: pass axes made without projection="3d".')
    return ax


def legend(ax: Any) -> None:
    corner = "best" if ax.axison and ax.name != "3d" else "upper right"
    ax.legend(loc=corner, fontsize="small", framealpha=0.85).set_zorder(10)
