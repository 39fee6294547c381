"""Where each node's simulated time goes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from skerry.comparing.branches import since
from skerry.errors import InputError
from skerry.plot.canvas import axes, figure_of, legend, title
from skerry.reading.folders import Runs, as_run
from skerry.reading.protocols import protocol_of
from skerry.reading.stored import SHARES

COLOURS = {"computing": "C0", "waiting": "C1", "communicating": "C3", "absent": "0.8", "bubble": "C4"}


def timeline(
    run: Runs, *, first_step: int | None = None, last_step: int | None = None, ax: Axes | None = None
) -> Figure:
    """Each node's simulated time.

    Hidden transfers do not show, nor do asynchronous rounds that have not arrived. A round that a failure
    or a dropout cut short is drawn as absent. A tick marks each arrival at an asynchronous server.
    A pipeline has the mean over its stages, with its bubble apart from other waiting.
    """
    run = as_run(run)
    # The datasets are running totals, and a branch has no row to subtract from its first.
    earliest = run.branch_step + 2 if run.trunk else 1
    first_step = earliest if first_step is None else first_step
    protocol = protocol_of(run)
    last_step = protocol.last_step_to_draw(first_step) if last_step is None else last_step
    if not earliest <= first_step <= last_step <= run.last_step:
        raise InputError(
            f"{run.name} has a timeline for the steps {earliest} to {run.last_step}, "
            f"got {first_step} to {last_step}"
        )
    first_row = first_step - run.branch_step - 1
    origin_s = run.origin_s
    ax = axes(ax)
    parts = {share: run.arrays[f"time/{share}"] for share in SHARES}
    if "time/bubble" in run.arrays:
        parts["waiting"] = parts["waiting"] - run.arrays["time/bubble"]
        parts = {"bubble": run.arrays["time/bubble"]} | parts
    totals = np.stack(list(parts.values()), axis=-1)
    lengths = np.diff(totals, axis=0, prepend=0)[: last_step - run.branch_step]
    if "bubble" in parts:
        lengths[lengths < 1e-8] = 0  # the means are rounded to nanoseconds
    for node, (starts, widths, shares) in enumerate(protocol.bars(lengths, first_step)):
        colours = [COLOURS[share] for share in shares]
        ax.broken_barh(
            list(zip(starts - origin_s, widths, strict=True)), (node - 0.4, 0.8), facecolors=colours
        )
    for table in protocol.arrivals():  # on a fast link, a node's rounds would merge into one bar
        arrivals = table.loc[first_step:last_step]
        ax.plot(arrivals["time"] - origin_s, arrivals["node"], "|", color="black")
    ax.set(xlabel=f"simulated time{since([run])} (s)", ylabel="node", ylim=(run.nodes - 0.5, -0.5))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    title(ax, run, f", steps {first_step} to {last_step}")
    spent = lengths[first_row:].sum(axis=(0, 1))
    legend(
        ax,
        [
            (Patch(color=COLOURS[share]), f"{share}: {part / (spent.sum() or 1):.0%}")
            for share, part in zip(parts, spent, strict=True)
            if part > 0 or share != "absent"
        ],
    )
    return figure_of(ax)
