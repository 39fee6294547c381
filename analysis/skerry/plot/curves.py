"""Scores over the course of training, with bands over seeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, cast

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from skerry.comparing.branches import since
from skerry.comparing.comparison import warn_if_validation_differs
from skerry.comparing.grouping import Arm, arms
from skerry.errors import InputError, require_choice
from skerry.plot.canvas import (
    TRUNK,
    Picture,
    figure_of,
    label,
    legend,
    mark_branch,
    name_network,
    no_line,
    trunk_entries,
)
from skerry.plot.lines import dress, marker, style
from skerry.plot.ticks import label_logarithmic
from skerry.reading.folders import Runs, as_runs
from skerry.reading.protocols import protocol_of
from skerry.reading.run import Run
from skerry.reading.stored import Array
from skerry.reading.traffic import message_scale
from skerry.timing.network import describe

AXES = {  # {} is where a total says what it is counted from
    "step": "step",
    "round": "round",
    "tokens": "tokens{}, over all nodes",
    "examples": "examples{}, over all nodes",
    "bytes": "bytes sent per node{}",
    "cost": "cost{}",
    "wall": "wall time{} (s)",
    "simulated": "simulated time{} (s)",
}
MODELS = {
    "global": "validation {} of the averaged model",
    "local": "validation {} of node 0",
    "master": "validation {} of the master",
    "train": "training {}",
}
Model = Literal["global", "local", "master", "train"]
Horizontal = str | Sequence[str]


def _with_merge(evaluations: pd.DataFrame, run: Run) -> pd.DataFrame:
    """The averaged model exists only once the live replicas have been merged."""
    # An all-reduce of k nodes puts 2 (k - 1) payloads on the wire.
    by_part = [
        2 * (part["train/live"].to_pandas().sum(axis=1) - 1) / part.nodes * message_scale(part)
        for part in run.lineage
    ]
    payloads = pd.concat(by_part).reindex(evaluations.index, fill_value=0)
    if "cost" in evaluations:
        evaluations = evaluations.assign(cost=evaluations["cost"] + evaluations["merge_cost"])
    return evaluations.assign(
        simulated=evaluations["simulated"] + evaluations["merge_simulated"],
        sent_bytes=evaluations["sent_bytes"] + evaluations["merge_bytes"] * payloads,
    )


@dataclass(frozen=True)
class Curve:
    label: str
    of: Callable[[Run], pd.DataFrame | None]  # by step: `y` and a column for each x; None if a run has none
    shown: Callable[[Array], Array] = np.asarray
    is_charged: bool = False  # for the merge


def _score_curve(name: str, model: Model, first_step: int) -> Curve:
    require_choice("model", model, MODELS)
    score = "loss" if name == "perplexity" else name

    def points(run: Run) -> pd.DataFrame | None:
        table = run.steps if model == "train" else run.evaluations
        column = score if model == "train" else f"{model}_{score}"
        if column not in table:
            if model == "master" and score == "loss":
                return None
            raise InputError(f"{run.name} has no {MODELS[model].format(score)}; plot its loss")
        if model == "global":
            table = _with_merge(table, run)
        return table.assign(y=table[column]).loc[first_step:]

    shown = np.exp if name == "perplexity" else np.asarray
    return Curve(MODELS[model].format(name), points, shown, model == "global")


def _averaged_steps(arm: Arm, tables: list[pd.DataFrame]) -> list[list[int]]:
    """For each seed, its steps in the arm's mean: those that all seeds have, and then the seeds' own ends."""
    shared = sorted(set.intersection(*(set(table.index) for table in tables)))
    ends = [table.index[-1] for table in tables if len(table)]
    if arm.finished and len(ends) == len(tables) and len(set(ends)) > 1:
        return [[*shared, end] for end in ends]
    return [shared] * len(tables)


def _has_uneven_rounds(arm: Arm) -> bool:
    """Clients that train by epoch end each seed's rounds at other steps, so the seeds meet only by round."""
    by_epoch = any(key.endswith(".epochs") and key != "run.epochs" for key in arm.runs[0].config)
    return protocol_of(arm.runs[0]).counts_rounds and by_epoch and len(arm.runs) > 1


def _with_axes(table: pd.DataFrame, run: Run) -> pd.DataFrame:
    """A column for each x, in a table by step."""
    return table.assign(step=table.index, round=run.round_at(table.index), bytes=table["sent_bytes"])


def _shows_trunk(run: Run) -> bool:
    return run.trunk is not None and not run.counts_from_branch


def _draw_trunk(ax: Axes, arm: Arm, number: int, line: Line2D, steps: list[int], x: str) -> None:
    """Covers the part of an arm's line that its trunk made, and marks each branch point."""
    in_trunk = np.array(steps) <= arm.runs[0].branch_step
    (cover,) = ax.plot(*np.asarray(line.get_xydata())[in_trunk].T, **marker(number), **TRUNK)
    cover.set_markevery([point for point in cast(list[int], line.get_markevery()) if in_trunk[point]])
    for part in arm.runs[0].lineage[1:]:
        step = part.branch_step
        if step in steps:
            mark_branch(ax, np.asarray(line.get_xdata())[steps.index(step)])
        elif step > 0:
            marks = [_with_axes(run.steps, run).loc[step, x] for run in arm.runs]
            mark_branch(ax, np.mean(marks))


def _draw_arm(ax: Axes, arm: Arm, number: int, curve: Curve, x: str) -> tuple[Artist, str]:
    """The mean and the range over all seeds. Where only some go on, each of those has a thin line."""
    found = [table for table in map(curve.of, arm.runs) if table is not None]
    if len(found) < len(arm.runs):
        return no_line(), f"{arm.name} ({arm.share('not recorded', len(arm.runs) - len(found))})"
    if x == "cost" and not all(x in table for table in found):
        raise InputError(f"{arm.name} has no cost; give it network.node-price or network.egress-price")
    tables = [
        _with_axes(table, run).assign(y=table["y"].where(np.isfinite(table["y"])))
        for table, run in zip(found, arm.runs, strict=True)
    ]
    if _has_uneven_rounds(arm) and all((table["round"] % 1 == 0).all() for table in tables):
        tables = [
            table.drop_duplicates("round", keep="last").set_index("round", drop=False) for table in tables
        ]
    remarks = [arm.share("diverged", arm.diverged)] if arm.diverged else []
    if (
        arm.finished
        and not _has_uneven_rounds(arm)
        and len(lengths := {run.last_step for run in arm.runs}) > 1
    ):
        remarks.append(f"{min(lengths):,} to {max(lengths):,} steps")
    if x == "bytes":
        if not any(run.steps["sent_bytes"].any() for run in arm.runs):
            merged = any(table[x].any() for table in tables)
            remarks.append("sent only the merge" if merged else "sent nothing")
        tables = [table.assign(bytes=table[x].where(table[x] > 0)) for table in tables]
    steps = _averaged_steps(arm, tables)
    points = [table.loc[own] for table, own in zip(tables, steps, strict=True)]
    xs = np.mean([table[x] for table in points], axis=0)
    ys = np.array([table["y"] for table in points])
    look = style(number)
    line = dress(ax.plot(xs, curve.shown(ys.mean(axis=0)))[0], number)
    if len(tables) > 1:
        edges = curve.shown(ys.min(axis=0)), curve.shown(ys.max(axis=0))
        ax.fill_between(xs, *edges, color=look["color"], alpha=0.2, linewidth=0)
    if _shows_trunk(arm.runs[0]):
        _draw_trunk(ax, arm, number, line, list(points[0]["step"]), x)
    for table, own in zip(tables, steps, strict=True):
        rest = table.loc[own[-1] :] if own else table
        if len(rest) > 1:
            ax.plot(rest[x], curve.shown(rest["y"].to_numpy()), linewidth=0.6, **look)
    return line, arm.name + "".join(f" ({remark})" for remark in remarks)


def draw_curves(runs: list[Run], curve: Curve, x: Horizontal, top: float | None, ax: Axes | None) -> Figure:
    names = [x] if isinstance(x, str) else list(x)
    for name in names:
        require_choice("x", name, AXES)
    if ax and len(names) != 1:
        raise InputError("one ax takes one x; leave ax out to get a panel for each")
    groups = arms(runs)
    panels = (
        [ax]
        if ax
        else list(Picture(3.5 + 4 * len(names)).subplots(1, len(names), sharey=True, squeeze=False)[0])
    )
    entries: list[tuple[Artist, str]] = []
    for panel, name in zip(panels, names, strict=True):
        drawn = [_draw_arm(panel, arm, number, curve, name) for number, arm in enumerate(groups)]
        label(panel, drawn)
        entries = drawn if name == "bytes" or not entries else entries
        if name == "bytes" and np.isfinite(panel.dataLim.x1):
            panel.set_xscale("log")
            label_logarithmic(panel.xaxis, EngFormatter(unit="B"))
        elif name in ("tokens", "examples", "bytes"):
            panel.xaxis.set_major_formatter(EngFormatter(unit="B" if name == "bytes" else ""))
        if name in ("step", "round"):
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        if name == "simulated":
            name_network(panel, {describe(run) for run in runs})
        is_charged = (
            curve.is_charged
            and name in ("bytes", "simulated", "cost")
            and not all(run.has_server for run in runs)
        )
        panel.set_xlabel(AXES[name].format(since(runs)) + (", with the merge" if is_charged else ""))
        panel.grid(alpha=0.3)
    panels[0].set_ylabel(curve.label, parse_math=False)
    if top is not None:
        lowest = min(panel.dataLim.y0 for panel in panels)
        if not top > lowest:
            raise InputError(f"top must be above the lowest value, {lowest:.4g}, got {top}")
        panels[0].set_ylim(lowest - (top - lowest) / 20, top)
    keys = trunk_entries(list(filter(_shows_trunk, runs)))
    legend(panels[-1], entries, keys, spread="bands" if len(runs) > len(groups) else None)
    return figure_of(panels[0])


def _draw(
    runs: Runs, name: str, model: Model, first_step: int, x: Horizontal, top: float | None, ax: Axes | None
) -> Figure:
    curve = _score_curve(name, model, first_step)
    runs = as_runs(runs)
    if model == "global" and any(run.has_server for run in runs):
        whose = " of the server's model" if all(run.has_server for run in runs) else ""
        curve = replace(curve, label=f"validation {name}{whose}")
    if model != "train":
        warn_if_validation_differs(runs)
    tables = [table for table in map(curve.of, runs) if table is not None]
    if not tables:
        raise InputError("no run has a master's validation loss; plot the averaged model's")
    if all(table.empty for table in tables):
        raise InputError(
            f"no run has a {curve.label} from step {first_step} on; wait for one, or set eval.examples"
        )
    return draw_curves(runs, curve, x, top, ax)


def loss(
    runs: Runs,
    x: Horizontal = "step",
    *,
    model: Model = "global",
    first_step: int = 1,
    top: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Each arm's mean, in a band from its lowest seed to its highest. Each of several x gets a panel."""
    return _draw(runs, "loss", model, first_step, x, top, ax)


def perplexity(
    runs: Runs,
    x: Horizontal = "step",
    *,
    model: Model = "global",
    first_step: int = 1,
    top: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """The exponential of what `loss` shows."""
    with np.errstate(over="ignore"):
        return _draw(runs, "perplexity", model, first_step, x, top, ax)


def accuracy(
    runs: Runs,
    x: Horizontal = "step",
    *,
    model: Model = "global",
    first_step: int = 1,
    top: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Like `loss`, for a classifier."""
    return _draw(runs, "accuracy", model, first_step, x, top, ax)
