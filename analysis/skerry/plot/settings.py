"""How a method's result depends on one of its settings."""

import math
import re
from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from skerry.comparing.comparison import warn_if_validation_differs
from skerry.comparing.goals import Goal
from skerry.comparing.grouping import Arm, arms, varied_options
from skerry.comparing.selection import best_arm, settings_by_method
from skerry.errors import InputError
from skerry.plot.canvas import axes, figure_of, legend, name_network, no_line
from skerry.plot.lines import dress, marker, style
from skerry.plot.ticks import label_logarithmic
from skerry.plot.wrapping import wrap
from skerry.reading.folders import Runs, as_runs
from skerry.reading.stored import Array, Value
from skerry.timing.network import canonical_config, describe

LABELLED_VALUES = 9  # that fit side by side
LONGEST_VALUE = 1.8  # inches


def _lay_out(ax: Axes, values: Sequence[Value]) -> dict[Value, float]:
    """Makes the horizontal axis, and returns where each value lies on it."""
    numbers = sorted(value for value in values if not isinstance(value, str | bool))
    if len(numbers) < len(values):
        ordered = [*numbers, *(value for value in values if isinstance(value, str | bool))]
        ax.set_xticks(range(len(ordered)), map(str, ordered), parse_math=False)
        for text in (names := ax.get_xticklabels()):
            wrap(text, LONGEST_VALUE * figure_of(ax).dpi)
        ax.set_xticklabels([text.get_text() for text in names])
        return {value: place for place, value in enumerate(ordered)}
    spaced = np.array(numbers, float)
    if numbers[0] > 0 and numbers[-1] >= 8 * numbers[0] and not np.allclose(np.diff(numbers, 2), 0):
        ax.set_xscale("log")
        label_logarithmic(ax.xaxis, "{x:g}")
        spaced = np.log(spaced)
    if (np.diff(spaced) >= np.ptp(spaced) / LABELLED_VALUES).all():
        ax.set_xticks(numbers, [f"{number:g}" for number in numbers])
        ax.set_xticks([], minor=True)
    return {number: number for number in numbers}


def _summary(arm: Arm, goal: Goal) -> Array:
    """The mean, the lowest and the highest over seeds. All are NaN if any seed has no value."""
    values = np.array([goal.value(run) for run in arm.runs])
    return np.array([values.mean(), values.min(), values.max()])


def sensitivity(
    runs: Runs,
    option: str,
    target: float | None = None,
    *,
    target_accuracy: float | None = None,
    within: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Each method's final loss or time to a target, against one option, with the others at their best."""
    goal, runs = Goal.of(target, target_accuracy, within), as_runs(runs)
    if option not in (varied := varied_options(runs)):
        raise InputError(
            f"{option} does not vary among these runs; what does: {', '.join(varied) or 'nothing'}"
        )
    warn_if_validation_differs(runs)
    groups = arms(runs)
    value_of = {arm.name: canonical_config(arm.runs[0]).get(option) for arm in groups}
    ax = axes(ax)
    places = _lay_out(ax, [value for value in dict.fromkeys(value_of.values()) if value is not None])
    entries: list[tuple[Artist, str]] = []
    failures: set[str] = set()
    for number, (name, settings) in enumerate(settings_by_method(groups, across=option).items()):
        look = style(number)
        at = {value: [arm for arm in settings if value_of[arm.name] == value] for value in places}
        winners = {places[value]: best_arm(found, goal) for value, found in at.items() if found}
        if not winners:  # a method without the option is a level to compare with
            mean, low, high = _summary(winner := best_arm(settings, goal), goal)
            if math.isfinite(mean):
                ax.axhspan(low, high, color=look["color"], alpha=0.1, linewidth=0)
                entries.append((dress(ax.axhline(mean, clip_on=False), number), name))
            else:
                entries.append((no_line(), f"{name} ({goal.outcome(winner)})"))
            continue
        xs = np.array(list(winners))
        mean, low, high = np.array([_summary(arm, goal) for arm in winners.values()]).T
        entries.append((ax.plot(xs, mean, **marker(number), **look)[0], name))
        ax.vlines(xs, low, high, color=look["color"], linewidth=1)
        if len(missing := xs[~np.isfinite(mean)]):
            failures |= {re.sub(r"^\d+ of \d+ ", "", goal.outcome(winners[x])) for x in missing}
            height = np.full(len(missing), 0.97 - 0.04 * (number % 10))
            ax.plot(missing, height, "x", color=look["color"], transform=ax.get_xaxis_transform())
            ax.update_datalim(np.c_[missing, missing], updatey=False)
    keys: list[tuple[Artist, str]] = []
    if failures:
        ax.set_ymargin(0.2)  # keeps the marks clear of the values
        keys.append((Line2D([], [], color="0.3", marker="x", linestyle=""), " or ".join(sorted(failures))))
    ax.autoscale_view()
    ax.set_xlabel(option, parse_math=False)
    ax.set_ylabel(goal.label_for(runs))
    if goal != Goal():
        name_network(ax, {describe(run) for run in runs})
    ax.grid(alpha=0.3)
    legend(ax, entries, keys, spread="bars" if len(runs) > len(groups) else None)
    return figure_of(ax)
