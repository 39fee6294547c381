"""How the nodes of one run differ."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import LineStyleType

from skerry.errors import InputError
from skerry.plot.canvas import (
    TRUNK,
    Picture,
    axes,
    figure_of,
    legend,
    mark_branch,
    marker_for,
    no_line,
    title,
    trunk_entries,
)
from skerry.plot.lines import dress
from skerry.reading.folders import Runs, as_run
from skerry.reading.run import Run
from skerry.reading.stored import Array

NAMED_NODES = 10
MARKED_SYNCS = 150
SYNC_LINES: tuple[LineStyleType, ...] = ("dotted", "solid", "dashed", "dashdot")
Values = Callable[[Run], tuple[Array, Array] | None]  # the steps, and a row for each


def _mark_syncs(ax: Axes, run: Run) -> list[tuple[Artist, str]]:
    entries: list[tuple[Artist, str]] = []
    for number, (stage, steps) in enumerate(run.syncs.items()):
        if len(steps) > MARKED_SYNCS:  # lines would fill the plot
            entries.append((no_line(), f"{stage}: {len(steps):,} syncs"))
            continue
        look = SYNC_LINES[number % len(SYNC_LINES)]
        marks = ax.vlines(
            steps, 0, 1, "0.6", look, transform=ax.get_xaxis_transform(), linewidth=0.7, zorder=0
        )
        entries.append((marks, f"{stage}: sync"))
    return entries


def draw_trunks(ax: Axes, run: Run, values_of: Values) -> None:
    """Grey lines for each of the run's trunks that has the values, and the branch points."""
    for trunk, branch in pairwise(run.lineage):
        if found := values_of(trunk):
            ax.plot(*found, linewidth=1, marker=marker_for(len(found[0])), **TRUNK)
        mark_branch(ax, branch.branch_step)


def draw_nodes(run: Run, values_of: Values, label: str, ax: Axes | None) -> Figure:
    ax = axes(ax)
    steps, values = values_of(run) or ([], [])
    lines = ax.plot(steps, values, linewidth=1, marker=marker_for(len(steps)))
    entries: list[tuple[Artist, str]] = [(line, f"node {node}") for node, line in enumerate(lines)]
    if run.nodes > NAMED_NODES:
        for line in lines:
            line.set(color="C0", alpha=0.3)
        entries = [(lines[0], f"each of {run.nodes} nodes")]
    else:
        for node, line in enumerate(lines):
            dress(line, node)
    ax.set_xlabel("step")
    ax.set_ylabel(label, parse_math=False)
    title(ax, run)
    draw_trunks(ax, run, values_of)
    legend(ax, entries + _mark_syncs(ax, run), trunk_entries([run]))
    return figure_of(ax)


def _correlation_steps(run: Run) -> Array:
    if not len(steps := run.arrays["correlation/step"]):
        raise InputError(f"{run.name} has no correlation yet; wait for one, or lower correlation.every")
    return steps


def _measured_before_sync(run: Run, *, after_sync: bool) -> Array:
    """For each correlation point, whether to show its values from before the sync. A file may lack some."""
    if after_sync or "correlation/drift_before_sync" not in run.arrays:
        return np.zeros(len(run.arrays["correlation/step"]), bool)
    measured: Array = ~np.isnan(run.arrays["correlation/drift_before_sync"]).all(axis=1)
    return measured


def dataset(path: str) -> Values:
    steps = f"{path.partition('/')[0]}/step"
    return lambda run: (run.arrays[steps], run.arrays[path]) if path in run.arrays else None


def _measure(name: str, *, before_sync: bool) -> tuple[str, str]:
    """A dataset under correlation/, and the words for when in a step it was taken."""
    if before_sync:
        return f"correlation/{name}_before_sync", "before the step's sync"
    return f"correlation/{name}", "after the step's sync"


def node_losses(run: Runs, *, smooth: int = 1, ax: Axes | None = None) -> Figure:
    """Each node's training loss, as its mean over the last `smooth` steps. An absence is a gap."""
    run = as_run(run)
    if smooth < 1:
        raise InputError(f"smooth must be at least 1, got {smooth}")

    def smoothed(part: Run) -> tuple[Array, Array]:
        losses = pd.DataFrame(part.arrays["train/loss"])
        means = losses.rolling(smooth, min_periods=1).mean().where(np.isfinite(losses))
        return part.arrays["train/step"], means.to_numpy()

    label = "training loss" + (f", mean of {smooth} steps" if smooth > 1 else "")
    return draw_nodes(run, smoothed, label, ax)


def drift(run: Runs, *, after_sync: bool = False, ax: Axes | None = None) -> Figure:
    """Each node's distance from the averaged model, just before a step's sync if the run recorded that."""
    run = as_run(run)
    _correlation_steps(run)
    before_sync = _measured_before_sync(run, after_sync=after_sync)
    path, when = _measure("drift", before_sync=bool(before_sync.any()))
    return draw_nodes(run, dataset(path), f"distance from the averaged model,\n{when}", ax)


def correlations(run: Runs, steps: Sequence[int] | None = None, *, after_sync: bool = False) -> Figure:
    """Heat maps of the correlation of the nodes' weights, by default at four steps, and its mean."""
    run = as_run(run)
    known = _correlation_steps(run)
    if run.nodes == 1:
        raise InputError(f"{run.name} has one node; correlations need at least two")
    if "correlation/matrix" not in run.arrays:
        raise InputError(f"{run.name} has no matrices, since correlation.matrices was false; plot its drift")
    spread = np.unique(known[np.linspace(0, len(known) - 1, 4).round().astype(int)])
    chosen = list(spread if steps is None or len(steps) == 0 else steps)
    for step in chosen:
        if step not in known:
            nearest = known[abs(known - step).argmin()]
            raise InputError(f"{run.name} has no correlation at step {step}; the nearest is at {nearest}")
    before_sync = _measured_before_sync(run, after_sync=after_sync)
    rows = np.searchsorted(known, chosen)
    sources = [_measure("matrix", before_sync=before_sync[row]) for row in rows]
    matrices = np.array([run.arrays[path][row] for (path, _), row in zip(sources, rows, strict=True)])
    lowest = matrices.min(where=np.isfinite(matrices), initial=1 - 1e-6)

    figure = Picture(max(8, 2 * len(chosen) + 1), 5)
    above, below = figure.split(2)
    panels = above.subplots(1, len(chosen), sharey=True, squeeze=False)[0]
    for panel, step, matrix, (_, when) in zip(panels, chosen, matrices, sources, strict=True):
        image = panel.imshow(matrix, vmin=lowest, vmax=1)
        panel.set_title(f"step {step},\n{when}", fontsize="small")
        panel.set_xlabel("node")
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(4, integer=True))
    panels[0].set_ylabel("node")
    above.colorbar(image, ax=panels, label="correlation", format="{x:.7g}")
    above.suptitle(run.label or run.name, parse_math=False, fontsize="medium")

    ax = below.add_subplot()
    path, when = _measure("mean", before_sync=bool(before_sync.any()))
    # Rounding would otherwise magnify the noise between equal replicas.
    (line,) = ax.plot(known, run.arrays[path].round(12), marker=marker_for(len(known)))
    ax.set(xlabel="step", ylabel=f"correlation,\n{when}")
    ax.ticklabel_format(axis="y", useOffset=False)
    draw_trunks(ax, run, dataset(path))
    legend(ax, [(line, "mean over pairs"), *_mark_syncs(ax, run)], trunk_entries([run]))
    return figure
