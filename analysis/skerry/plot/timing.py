"""How the time to a target depends on the network."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from skerry.comparing.comparison import warn_if_validation_differs
from skerry.comparing.goals import Goal
from skerry.comparing.grouping import Arm, arms
from skerry.errors import InputError
from skerry.plot.canvas import axes, figure_of, legend, name_network, no_line
from skerry.plot.lines import dress, marker, style
from skerry.plot.ticks import label_logarithmic
from skerry.reading.folders import Runs, as_runs
from skerry.timing.network import describe
from skerry.timing.retiming import needs_program, network_effect, seconds_to_model
from skerry.units import format_duration, parse_bandwidth


def _draw_in_place(ax: Axes, arm: Arm, goal: Goal, number: int, kind: str) -> tuple[Artist, str]:
    """An arm whose losses depend on the network has a time only on the one that it was trained on."""
    config = arm.runs[0].config
    seconds = np.array([goal.value(run) for run in arm.runs])
    if "network.bandwidth" not in config:
        return no_line(), f"{arm.name} ({kind}: {format_duration(seconds.mean())} on its matrix of links)"
    bits_per_s = parse_bandwidth(str(config["network.bandwidth"]))
    colour = style(number)["color"]
    ax.vlines(bits_per_s, seconds.min(), seconds.max(), colour, alpha=0.4)
    (point,) = ax.plot(
        [bits_per_s], [seconds.mean()], linestyle="", color=colour, clip_on=False, **marker(number)
    )
    return point, f"{arm.name} ({kind}, so only as trained)"


def time_to_target(
    runs: Runs,
    target: float | None = None,
    *,
    target_accuracy: float | None = None,
    bandwidths: Sequence[str] = ("1Mbit/s", "10Gbit/s"),
    ax: Axes | None = None,
) -> Figure:
    """Simulated time to a target, over a range of bandwidths. The rest of the network stays."""
    goal = Goal.of(target, target_accuracy)
    if goal.target is None:
        raise InputError("this plot needs a target; give one for the loss or for the accuracy")
    ends = [parse_bandwidth(text) for text in bandwidths]
    if len(set(ends)) < 2:
        raise InputError(f"bandwidths must span a range, such as 1Mbit/s and 10Gbit/s, got {bandwidths}")
    runs = as_runs(runs)
    # Starting the program takes most of a second, so it is asked for fewer points.
    is_coarse = any(needs_program(run) for run in runs if not network_effect(run))
    bits_per_s = np.geomspace(min(ends), max(ends), 9 if is_coarse else 41)
    ax = axes(ax)
    entries: list[tuple[Artist, str]] = []
    warn_if_validation_differs(runs)
    for number, arm in enumerate(arms(runs)):
        if (result := goal.outcome(arm)) != "reached":
            entries.append((no_line(), f"{arm.name} ({result})"))
            continue
        look = style(number)
        if effect := network_effect(arm.runs[0]):
            entries.append(_draw_in_place(ax, arm, goal, number, effect.label))
            continue
        seconds = np.array([seconds_to_model(run, goal.first_step(run) or 0, bits_per_s) for run in arm.runs])
        entries.append(
            (
                dress(ax.plot(bits_per_s, seconds.mean(axis=0))[0], number),
                arm.name + (" (diverged later)" if arm.diverged else ""),
            )
        )
        ax.fill_between(
            bits_per_s, seconds.min(axis=0), seconds.max(axis=0), color=look["color"], alpha=0.2, linewidth=0
        )
    reach = min(bits_per_s[0], ax.dataLim.x0), max(bits_per_s[-1], ax.dataLim.x1)
    ax.set(xlim=reach, xscale="log", yscale="log" if ax.dataLim.y1 > 0 else "linear")
    ax.set(xlabel="bandwidth", ylabel=goal.label_for(runs))
    label_logarithmic(ax.xaxis, EngFormatter(unit="bit/s"))
    if ax.get_yscale() == "log":
        label_logarithmic(ax.yaxis, "{x:,.10g}")
    name_network(ax, {describe(run, bandwidth=False) for run in runs})
    ax.grid(alpha=0.3)
    legend(ax, entries, spread="bands" if len(runs) > len(entries) else None)
    return figure_of(ax)
