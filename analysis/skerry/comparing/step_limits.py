"""Tells a limit on the steps that the user gave from one that followed from run.tokens or run.epochs.

A stored config holds only the step at which the first limit is reached. With random failures, each seed
reaches a number of tokens or epochs at another step.
"""

import math
from dataclasses import replace

from skerry.reading.protocols import protocol_of
from skerry.reading.run import Run


def _token_limit(run: Run) -> float:
    tokens, per_weight = run.config["run.tokens"], run.config.get("run.tokens-per-weight", "none")
    limit = math.inf if tokens == "none" else int(tokens)
    if per_weight == "none":
        return limit
    return min(limit, max(1, math.floor(float(per_weight) * run.parameters + 0.5)))


def has_random_length(run: Run) -> bool:
    has_budget = _token_limit(run) < math.inf or run.config["run.epochs"] != "none"
    fails_by_chance = (
        any(run.config.get(f"failures.{name}", 0) != 0 for name in ("rate", "region-rate"))
        or "timed_failures" in run.attributes  # the seed's jitter and islands move them
    )
    loses_batches = fails_by_chance and not protocol_of(run).makes_up_for_absences
    return has_budget and loses_batches and isinstance(run.config["run.steps"], int)


def _may_spend_its_budget(run: Run) -> bool:
    """Exact for a finished run. In the steps that are still to come, every node might be live."""
    if run.last_step == run.branch_step:
        return True
    live = run.arrays["train/live"] * run.batch_shares
    batches = live.sum() + run.nodes * (int(run.config["run.steps"]) - run.last_step)
    used = replace(run, counts_from_branch=False).steps[["tokens", "examples"]]
    in_trunk = used.reindex([run.branch_step], fill_value=0).iloc[0]
    per_batch = (used.loc[run.branch_step + 1] - in_trunk) / live[0].sum()
    needed = (_token_limit(run) - in_trunk["tokens"]) / per_batch["tokens"]
    if (epochs := run.config["run.epochs"]) != "none":
        examples = float(epochs) * int(run.inputs["data.examples"].partition("-")[0])
        # The program allows for rounding by the same amount.
        needed = min(needed, (examples - in_trunk["examples"]) / per_batch["examples"] - 1e-9)
    return bool(batches >= needed or math.isclose(batches, needed, rel_tol=1e-12))


def step_limits(runs: list[Run]) -> list[int | None]:
    """For runs of random length that are otherwise alike, a run.steps that would repeat each, or None.

    A run that ends short of its budget shows its limit. The others share the lowest such limit that would
    have stopped none of them.
    """
    steps = [int(run.config["run.steps"]) for run in runs]
    shown = [None if _may_spend_its_budget(run) else end for run, end in zip(runs, steps, strict=True)]
    longest = max((end for end, limit in zip(steps, shown, strict=True) if limit is None), default=0)
    shared = min((limit for limit in shown if limit is not None and limit >= longest), default=None)
    return [shared if limit is None else limit for limit in shown]
