"""How curves are told apart, also in print without colour."""

import math
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

# There are 10 colours, 11 dashes and 12 markers, so that they repeat out of step.
DASHES: tuple[Any, ...] = (
    "-",
    "--",
    ":",
    "-.",
    (0, (7, 1.5)),
    (0, (3, 1, 1, 1, 1, 1)),
    (0, (1, 3)),
    (0, (2.5, 3.5)),
    (0, (6, 1, 2.5, 1)),
    (0, (2, 0.7)),
    (0, (1, 1, 1, 3.5)),
)
MARKERS = "os^Dv*P<X>ph"
MOST_MARKERS = 12  # on one curve, where more would hide its dashes


def style(number: int) -> dict[str, Any]:
    """The colour and the dashes of a curve, and of the lines that belong to it."""
    return {"color": f"C{number % 10}", "linestyle": DASHES[number % len(DASHES)]}


def marker(number: int) -> dict[str, Any]:
    return {"marker": MARKERS[number % len(MARKERS)], "markersize": 4}


def dress(line: Line2D, number: int) -> Line2D:
    """Gives a line the look of the curve with that number, and returns it."""
    has_value = np.isfinite(line.get_xydata()).all(axis=1)
    points = np.flatnonzero(has_value)
    stride = max(1, math.ceil(len(points) / MOST_MARKERS))
    # Curves start their markers at different points, so that those that coincide all show.
    spaced = points[number % stride :: stride]
    # A point between two gaps has no line to show it.
    alone = points[~np.r_[False, has_value][points] & ~np.r_[has_value, False][points + 1]]
    line.set(**style(number), **marker(number), markevery=np.union1d(spaced, alone).tolist())
    return line
