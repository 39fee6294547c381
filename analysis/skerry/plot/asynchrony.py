"""How stale the arrivals of asynchronous runs are."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from skerry.comparing.branches import since
from skerry.comparing.grouping import arms
from skerry.errors import InputError
from skerry.plot.canvas import axes, figure_of, legend, no_line, title
from skerry.plot.lines import dress
from skerry.plot.replicas import NAMED_NODES
from skerry.reading.folders import Runs, as_runs
from skerry.reading.protocols import protocol_of
from skerry.reading.run import Run

LABEL = "staleness (the server's updates during a round)"


def _by_node(ax: Axes, run: Run) -> None:
    entries: list[tuple[Artist, str]] = []
    if run.nodes > NAMED_NODES:
        (points,) = ax.plot(run.arrivals["time"], run.arrivals["staleness"], ".", alpha=0.3)
        entries.append((points, f"each of {run.nodes} nodes"))
    else:
        for node, rounds in run.arrivals.groupby("node"):
            (line,) = ax.plot(rounds["time"], rounds["staleness"], linewidth=0.8)
            entries.append((dress(line, node), f"node {node}"))
    ax.set(xlabel=f"simulated time of the arrival{since([run])} (s)", ylabel=LABEL)
    ax.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    title(ax, run)
    legend(ax, entries)


def _by_arm(ax: Axes, runs: list[Run]) -> None:
    entries: list[tuple[Artist, str]] = []
    for number, arm in enumerate(arms(runs)):
        values = pd.concat([run.arrivals["staleness"] for run in arm.runs]).to_numpy(int)
        if not len(values):
            remark = "no arrival yet" if protocol_of(arm.runs[0]).has_staleness else "lockstep"
            entries.append((no_line(), f"{arm.name} ({remark})"))
            continue
        shares = np.bincount(values) / len(values)
        line = dress(ax.plot(shares)[0], number)
        entries.append((line, f"{arm.name} (mean {values.mean():.1f})"))
    ax.set(xlabel=LABEL, ylabel="share of the arrivals")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    legend(ax, entries)


def staleness(runs: Runs, *, ax: Axes | None = None) -> Figure:
    """For one asynchronous run, each node's staleness over time. For several, each arm's distribution."""
    runs = as_runs(runs)
    if all(run.arrivals.empty for run in runs):
        raise InputError("no run has an arrival at a server; only asynchronous strategies have staleness")
    ax = axes(ax)
    if len(runs) == 1:
        _by_node(ax, runs[0])
    else:
        _by_arm(ax, runs)
    ax.grid(alpha=0.3)
    return figure_of(ax)
