"""The figures by which arms are compared."""

import functools
import math
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from skerry.comparing.goals import Goal, TimeBase
from skerry.comparing.grouping import Arm, arms, experiment
from skerry.reading.folders import Runs, as_runs
from skerry.reading.protocols import protocol_of
from skerry.reading.run import Run
from skerry.reading.stored import Value
from skerry.reading.traffic import TOTALS
from skerry.timing.network import describe, stack_of


def _mean_and_spread(name: str, values: Sequence[float]) -> dict[str, float]:
    spread = float(np.std(values, ddof=1)) if len(values) > 1 else math.nan
    return {name: float(np.mean(values)), f"{name}_std": spread}


def _final_rows(arm: Arm) -> list[int] | None:
    """Each seed's last evaluation. Until all have finished, the latest one that all have had."""
    # Where clients train by epoch, the seeds' rounds end at different steps.
    by_round = all(protocol_of(run).counts_rounds for run in arm.runs)
    steps = [
        np.asarray(run.evaluations["round"].fillna(0) if by_round else run.evaluations.index)
        for run in arm.runs
    ]
    shared = functools.reduce(np.intersect1d, steps)
    if arm.diverged or not len(shared):
        return None
    return [
        len(own) - 1 if arm.finished else int(np.searchsorted(own, shared[-1], "right")) - 1 for own in steps
    ]


def _final_scores(arm: Arm) -> dict[str, float]:
    rows = _final_rows(arm)
    scores: dict[str, float] = {}
    columns = {name: f"global_{name}" for name in ("loss", "accuracy")}
    columns |= {f"{name}_spread": f"client_{name}_std" for name in ("loss", "accuracy")}
    for name, column in columns.items():
        if f"eval/{column}" in arm.runs[0].arrays:
            values = [math.nan]
            if rows:
                values = [run.evaluations[column].iloc[row] for run, row in zip(arm.runs, rows, strict=True)]
            scores |= _mean_and_spread(f"final_{name}", values)
    return scores


def _totals(arm: Arm) -> dict[str, Any]:
    """Means over the seeds' own ends. Until all have finished, at the latest step that all have made."""
    shortest = min(run.last_step for run in arm.runs)
    if shortest == 0:
        nothing = dict.fromkeys(["steps", "tokens", "bytes", "tokens_per_s", "simulated_s", *TOTALS], 0)
        return nothing | {"tokens_per_s": math.nan}
    ends = pd.DataFrame([run.steps.loc[run.last_step if arm.finished else shortest] for run in arm.runs])
    last = ends.mean(skipna=False)
    return {
        "steps": round(ends.index.to_numpy().mean()),
        "tokens": round(last["tokens"]),
        "bytes": last["bytes"],
        "tokens_per_s": last["tokens"] / last["wall"] if last["wall"] else math.nan,
        "simulated_s": last["simulated"],
    } | {name: last[name] for name in (*TOTALS, "cost") if name in last}


def _staleness(arm: Arm) -> dict[str, float]:
    if not protocol_of(arm.runs[0]).has_staleness:
        return {}
    return {"staleness": float(np.mean([run.arrivals["staleness"].mean() for run in arm.runs]))}


def _rounds(arm: Arm, goal: Goal) -> dict[str, float]:
    shortest = min(run.last_step for run in arm.runs)
    ends = [run.round_at(run.last_step if arm.finished else shortest) for run in arm.runs]
    if goal.target is None:
        return {"rounds": float(np.mean(ends))}
    reached = arm.runs if goal.outcome(arm) == "reached" else []
    needed = [float(run.round_at(goal.first_step(run) or 0)) for run in reached]
    return {"rounds": float(np.mean(ends))} | _mean_and_spread("rounds_to_target", needed or [math.nan])


def _goal_columns(arm: Arm, goal: Goal) -> dict[str, Any]:
    if goal.target is not None:
        name, columns = "seconds_to_target", dict[str, Any](target=goal.target)
        columns |= {"target_score": goal.score} if goal.score != "loss" else {}
    elif goal.within_s is not None:
        name, columns = "loss_within", {"within_s": goal.within_s}
    else:
        return {}
    result = goal.outcome(arm)
    values = [goal.value(run) for run in arm.runs] if result == "reached" else [math.nan]
    columns |= {"clock": goal.clock, "outcome": result} | _mean_and_spread(name, values)
    if goal.target is None:
        return columns
    reached = arm.runs if result == "reached" else []
    tokens = [run.evaluations.loc[goal.first_step(run), "tokens"] for run in reached]
    columns |= _mean_and_spread("tokens_to_target", tokens or [math.nan])
    if "time/cost" not in arm.runs[0].arrays:
        return columns
    costs = [
        run.evaluations.loc[goal.first_step(run), ["cost", "merge_cost"]].sum(skipna=False) for run in reached
    ]
    return columns | _mean_and_spread("cost_to_target", costs or [math.nan])


def _validation_set(run: Run) -> frozenset[tuple[str, Value]]:
    options = experiment(run)
    training_only = r"(global-)?batch|shuffle|partition|alpha|labels|min-examples" + (
        "|train.*" if "data.val" in options else ""
    )
    pattern = re.compile(rf"data\.(?!({training_only})$).*|model\.context|eval\.examples")
    return frozenset((key, value) for key, value in options.items() if pattern.fullmatch(key))


def warn_if_validation_differs(runs: list[Run]) -> None:
    if len({_validation_set(part) for run in runs for part in run.lineage}) > 1:
        message = "the runs were validated on different examples, so their losses may not compare"
        warnings.warn(message, stacklevel=3)


def compare(
    runs: Runs,
    target: float | None = None,
    *,
    target_accuracy: float | None = None,
    within: str | None = None,
    clock: TimeBase = "simulated",
    each_seed: bool = False,
) -> pd.DataFrame:
    """One row per arm, with means and standard deviations over seeds. With a target, the fastest is first.

    Given a time such as `within="90s"`, the arm that has the lowest loss by then is first.
    """
    return compare_by(runs, Goal.of(target, target_accuracy, within, clock), each_seed=each_seed)


def compare_by(runs: Runs, goal: Goal, *, each_seed: bool = False) -> pd.DataFrame:
    runs = as_runs(runs)
    warn_if_validation_differs(runs)
    rows = []
    for arm in arms(runs, each_seed=each_seed):
        statuses = Counter(run.status for run in arm.runs)
        status = ", ".join(
            word if len(statuses) == 1 else f"{count} {word}" for word, count in statuses.items()
        )
        row = {"arm": arm.name, "seeds": len(arm.runs), "status": status, "nodes": arm.runs[0].nodes}
        row["parameters"] = arm.runs[0].parameters or math.nan
        row |= (
            _final_scores(arm)
            | _totals(arm)
            | _staleness(arm)
            | {"network": describe(arm.runs[0]), "stack": stack_of(arm.runs[0])}
        )
        row |= _rounds(arm, goal) if any(protocol_of(run).counts_rounds for run in runs) else {}
        if any(run.counts_from_branch for run in runs):
            row["from_step"] = arm.runs[0].branch_step if arm.runs[0].counts_from_branch else 0
        rows.append(row | _goal_columns(arm, goal))
    table = pd.DataFrame(rows)
    if "outcome" not in table:
        return table
    first = "loss_within" if goal.target is None else "seconds_to_target"
    return table.sort_values([first, "final_loss"], kind="stable", ignore_index=True)
