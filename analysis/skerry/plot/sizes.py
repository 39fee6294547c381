"""How the loss and the gap to a baseline depend on the size of the model."""

import math

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from skerry.ladders.ladder import Ladder, Method
from skerry.ladders.predictions import CONFIDENCE, Estimate, Predictor
from skerry.ladders.sources import Source, as_ladder
from skerry.ladders.trends import Series
from skerry.plot.canvas import Picture, legend, no_line
from skerry.plot.lines import marker, style
from skerry.plot.ticks import label_logarithmic
from skerry.reading.stored import Array
from skerry.units import format_weights, parse_weights

PREDICTED_POINTS = 12


def _shown(logarithms: Array, is_gap: bool) -> Array:
    return np.asarray(100 * np.expm1(logarithms) if is_gap else np.exp(logarithms))


def _draw(
    ax: Axes, number: int, rungs: Series, beyond: dict[float, Estimate | None], *, is_gap: bool = False
) -> Artist:
    look = style(number)
    (line,) = ax.plot(rungs.sizes, _shown(rungs.means, is_gap), **marker(number), **look)
    if known := {size: estimate for size, estimate in beyond.items() if estimate}:
        sizes = np.array(list(known))
        values, margins = np.array([(each.value, each.margin) for each in known.values()]).T
        ax.plot(sizes, _shown(values, is_gap), linewidth=0.8, **look)
        low, high = (_shown(values + side * margins, is_gap) for side in (-1, 1))
        ax.fill_between(sizes, low, high, color=look["color"], alpha=0.12, linewidth=0)
    return line


def _sizes_beyond(method: Method, to: int | None) -> list[float]:
    largest = max(method.rungs, default=math.inf)
    return list(np.geomspace(largest, to, PREDICTED_POINTS)) if to and to > largest else []


def size(ladder: Source | Ladder, to: float | str | None = None, *, baseline: str | None = None) -> Figure:
    """Each method's final loss, and its gap to the baseline, against the number of weights."""
    predictor = Predictor(as_ladder(ladder), baseline)
    target = None if to is None else parse_weights(to)
    figure = Picture(10 if predictor.baselines else 8)
    panels = [*figure.subplots(1, 1 + bool(predictor.baselines), squeeze=False)[0]]
    entries: list[tuple[Artist, str]] = []
    for number, method in enumerate(predictor.ladder.methods):
        name = method.name + " (some runs diverged)" * any(math.isnan(p.loss) for p in method.points)
        if not method.rungs:
            entries.append((no_line(), name))
            continue
        beyond = {each: predictor.predict(method, each) for each in _sizes_beyond(method, target)}
        if beyond and [*beyond.values()][-1].loss is None:
            name += f" (no loss at {format_weights(max(beyond))})"
        losses = {each: found.loss for each, found in beyond.items()}
        entries.append((_draw(panels[0], number, method.losses(), losses), name))
        for rung, points in method.rungs.items():
            seeds = [point.loss for point in points]
            panels[0].vlines(rung, min(seeds), max(seeds), color=style(number)["color"], linewidth=1)
        if other := predictor.baselines.get(method.name):
            gaps = {each: found.gap for each, found in beyond.items()}
            _draw(panels[1], number, method.gaps(other), gaps, is_gap=True)
    panels[0].set_ylabel("final validation loss")
    if predictor.baselines:
        names = {other.name for other in predictor.baselines.values()}
        panels[1].axhline(0, color="0.3", linewidth=0.8)
        panels[1].set_ylabel(
            f"gap to {min(names) if len(names) == 1 else 'its baseline'} (%)", parse_math=False
        )
    for ax in panels:
        ax.set_xscale("log")
        label_logarithmic(ax.xaxis, FuncFormatter(lambda value, _: format_weights(value)))
        ax.set_xlabel("weights")
        ax.grid(alpha=0.3)
    keys = [(Patch(color="0.85"), f"predicted, with its {CONFIDENCE:.0%} interval")] * bool(target)
    has_seeds = any(len(rung) > 1 for method in predictor.ladder.methods for rung in method.rungs.values())
    legend(panels[-1], entries, keys, spread="bars" if has_seeds else None)
    return figure
