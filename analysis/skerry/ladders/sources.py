"""Makes a ladder of runs or of a table."""

import math
import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from skerry.comparing.comparison import warn_if_validation_differs
from skerry.comparing.grouping import Arm, arms
from skerry.comparing.selection import method
from skerry.errors import InputError
from skerry.ladders.ladder import Ladder, Point, assemble
from skerry.ladders.table_file import points_in, read_points
from skerry.reading.folders import Runs, as_runs
from skerry.reading.run import Run
from skerry.reading.upgrade import effect_of

Source: TypeAlias = Runs | pd.DataFrame  # or the path of a CSV file


def table_path(source: object) -> Path | None:
    """The CSV file that it names, if it names one."""
    if isinstance(source, list | tuple) and len(source) == 1:
        source = source[0]
    if not isinstance(source, str | os.PathLike) or (path := Path(source).expanduser()).is_dir():
        return None
    return path if path.suffix.lower() == ".csv" or (path.exists() and path.suffix != ".h5") else None


def _strategy(run: Run) -> str:
    return str(run.config.get("strategy.kind", run.config.get("strategy.stages")))


def _settings(run: Run) -> dict[str, str]:
    """The options that shape its training, as the program spells them."""
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in run.config.items()
        if effect_of(run, key) in ("training", None) and key != "run.seed"
    } | {key: text for key, text in run.inputs.items() if key in ("data.train", "data.val", "model.init")}


def _points_of(arm: Arm) -> list[Point]:
    # A tuner's name for a method holds the point of the grid, and with it the size.
    parts = [part for part in method(arm).split(",") if "." not in part.partition("=")[0] or "=" not in part]
    family, settings = ",".join(parts) or _strategy(arm.runs[0]), _settings(arm.runs[0])
    points = []
    for run in arm.runs:
        if run.config["eval.examples"] == 0:
            raise InputError(f"{run.name} was never evaluated; leave it out, or set eval.examples")
        if not run.parameters:
            raise InputError(f"{run.name} is too old to state its weights; leave it out, or use a CSV file")
        point = Point(family, run.parameters, math.nan, run.name, str(run.seed), settings)
        if run.status == "diverged":
            points.append(point)
        elif run.end_reason in (None, "loss"):
            warnings.warn(f"{run.name} has not trained to its end, so it is left out", stacklevel=2)
        else:
            last = replace(run, counts_from_branch=False).evaluations.iloc[-1]
            points.append(replace(point, loss=float(last["global_loss"]), tokens=float(last["tokens"])))
    return points


def _warn_of_repeated_data(runs: list[Run]) -> None:
    for run in runs:
        if run.last_step == run.branch_step or run.status != "finished":
            continue
        # The windows of a stream overlap, unless their stride is the context.
        stride = None if effect_of(run, "data.stride") == "unused" else run.config.get("data.stride")
        context = run.config.get("model.context")
        share = min(1, stride / context) if isinstance(stride, int) and isinstance(context, int) else 1
        passes = run.arrays["train/examples"][-1] / (int(run.inputs["data.examples"].split("-")[0]) * share)
        if passes > 1.05:
            warnings.warn(
                f"{run.name} goes through its data {passes:.1f} times, and a loss on repeated data does "
                "not follow the law; use a larger corpus",
                stacklevel=2,
            )
            return


def _of_runs(runs: list[Run]) -> Ladder:
    warn_if_validation_differs(runs)
    _warn_of_repeated_data(sorted(runs, key=lambda run: -run.parameters))
    by_run = [(arm.runs[0], point) for arm in arms(runs) for point in _points_of(arm)]
    if not by_run:
        raise InputError("none of the runs has trained to its end; let them finish")
    points = [point for _, point in by_run]
    # Where each rung is an arm of its own, the arms' names are not those of methods.
    is_named_by_rung = len({(p.family, p.weights) for p in points}) == len({p.family for p in points})
    if is_named_by_rung and len({point.weights for point in points}) > 1:
        points = [replace(point, family=_strategy(run)) for run, point in by_run]
    return assemble(points, is_of_runs=True)


def as_ladder(source: Source | Ladder) -> Ladder:
    if isinstance(source, Ladder):
        return source
    if isinstance(source, pd.DataFrame):
        return assemble(points_in(source), is_of_runs=False)
    if path := table_path(source):
        return assemble(read_points(path), is_of_runs=False)
    return _of_runs(as_runs(source))
