"""The series that stages, optimizers and models have recorded."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from skerry.errors import InputError
from skerry.plot.canvas import axes, figure_of, legend, mark_branch, title, trunk_entries
from skerry.plot.curves import Curve, Horizontal, draw_curves
from skerry.plot.lines import dress
from skerry.plot.replicas import draw_nodes
from skerry.reading.folders import Runs, as_runs
from skerry.reading.run import Run
from skerry.reading.stored import Array

NAMED_ENTRIES = 10


def _full_name(runs: list[Run], name: str) -> str:
    known = list(dict.fromkeys(path for run in runs for path in run.series_names))
    matches = [path for path in known if name in (path, path.partition("/")[2])]
    if len(matches) != 1:
        raise InputError(
            f"the series must be one of {', '.join(matches or known)}, got {name!r}"
            if known
            else f"these runs have recorded no series, so none is named {name!r}"
        )
    return matches[0]


def _recorded_rows(path: str, run: Run) -> tuple[Array, Array] | None:
    """A series may have values in only some of its group's rows, and gaps there would hide its lines."""
    if path not in run.arrays:
        return None
    rows = run[path].dropna("step", how="all")
    return rows["step"].to_numpy(), rows.to_numpy()


def _draw_entries(run: Run, path: str, label: str, ax: Axes | None) -> Figure:
    """A line for each entry, or a heat map if they are too many to tell apart."""
    ax = axes(ax)
    table = run.series_means(path).dropna(how="all")
    if table.shape[1] > NAMED_ENTRIES:
        mesh = ax.pcolormesh(table.index, table.columns, table.T, shading="nearest", rasterized=True)
        figure_of(ax).colorbar(mesh, ax=ax).set_label(label, parse_math=False)
        ax.set_ylabel("entry")
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        lines = [
            (dress(ax.plot(table[i])[0], i), f"entry {i}") for i in table.dropna(axis="columns", how="all")
        ]
        ax.set_ylabel(label, parse_math=False)
        legend(ax, lines, trunk_entries([run])[1:])
    for part in run.lineage[1:]:
        mark_branch(ax, part.branch_step)
    ax.set_xlabel("step")
    title(ax, run)
    return figure_of(ax)


def series(
    runs: Runs,
    name: str,
    x: Horizontal = "step",
    *,
    entry: int | None = None,
    top: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """A recorded series, such as diloco/cosine: each arm's mean, or for one run each node or entry."""
    runs = as_runs(runs)
    path = _full_name(runs, name)
    holders = [part for run in runs for part in run.lineage if path in part.arrays]
    if not any(np.isfinite(part.arrays[path]).any() for part in holders):
        raise InputError(f"no run has a value of {path} yet; wait for one")
    length = min(part.entries.get(path, 0) for part in holders)
    if entry is not None and not 0 <= entry < length:
        has = f"the entries 0 to {length - 1}" if length else "no entries"
        raise InputError(f"{path} has {has}, got entry {entry}")
    averaged = ["nodes"] if any("node" in part[path].dims for part in holders) else []

    if (
        len(runs) == 1
        and list([x] if isinstance(x, str) else x) == ["step"]
        and entry is None
        and top is None
    ):
        if length:
            return _draw_entries(runs[0], path, path + ", mean over nodes" * bool(averaged), ax)
        if averaged and path in runs[0].arrays:
            return draw_nodes(runs[0], partial(_recorded_rows, path), path, ax)

    def points(run: Run) -> pd.DataFrame | None:
        if path not in run.series_names:
            return None
        means = run.series_means(path)
        values = (means.mean(axis=1) if entry is None else means[entry]).dropna()
        if run.counts_from_branch:
            values = values.loc[run.branch_step :]
        return run.steps.reindex(values.index, fill_value=0).assign(y=values)

    averaged += ["entries"] if length and entry is None else []
    label = path + ("" if entry is None else f", entry {entry}")
    label += f", mean over {' and '.join(averaged)}" if averaged else ""
    return draw_curves(runs, Curve(label, points), x, top, ax)
