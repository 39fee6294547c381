"""What a merge rule has made of each node."""

from dataclasses import replace

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from skerry.errors import InputError
from skerry.plot.canvas import axes, figure_of, legend, title
from skerry.plot.lines import dress
from skerry.plot.replicas import NAMED_NODES
from skerry.reading.folders import Runs, as_run
from skerry.reading.run import Run


def _shares(run: Run) -> pd.DataFrame:
    """By step, and by node or sampled client. Fragments that merge in one step give their mean."""
    paths = [path for path in run.arrays if path.endswith(("/counted", ".counted"))]
    if not paths:
        raise InputError(
            f"{run.name} has not recorded how much its nodes counted, since a mean takes each by its batch; "
            "set a rule, such as diloco.merge = median"
        )
    tables = [pd.DataFrame(run.arrays[path], run[path]["step"].to_index()) for path in paths]
    shares = pd.concat(tables).groupby(level="step").mean().dropna(how="all")
    if shares.empty:
        raise InputError(f"{run.name} has no merge yet that says how much its nodes counted; wait for one")
    if run.clients == run.nodes:
        return shares
    seats = run.cohorts if len(run.cohorts) else run.arrivals
    long = shares.rename_axis(columns="node").melt(ignore_index=False).dropna().reset_index()
    # A seat's share belongs to the client that reported from it last.
    long = pd.merge_asof(
        long.sort_values("step").astype({"node": int}), seats.reset_index(), "step", by="node"
    )
    return long.pivot_table("value", "step", "client")


def counted(run: Runs, *, ax: Axes | None = None) -> Figure:
    """How much each node or client counted in each merge."""
    run = as_run(run)
    shares = _shares(replace(run, counts_from_branch=False))  # a seat may have been taken in the trunk
    who = "node" if run.clients == run.nodes else "client"
    label = "share in the merge"
    ax = axes(ax)
    with_line = shares.dropna(axis="columns", how="all")
    if with_line.shape[1] > NAMED_NODES:
        mesh = ax.pcolormesh(shares.index, shares.columns, shares.T, vmin=0, rasterized=True)
        figure_of(ax).colorbar(mesh, ax=ax, label=label, format=PercentFormatter(1))
        ax.set_ylabel(who)
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        # A missed merge stays in as NaN, and so leaves a gap.
        lines = [dress(ax.plot(with_line[i])[0], n) for n, i in enumerate(with_line)]
        ax.set_ylabel(label)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        legend(ax, [(line, f"{who} {i}") for line, i in zip(lines, with_line, strict=True)])
    ax.set_xlabel("step")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    title(ax, run)
    return figure_of(ax)
