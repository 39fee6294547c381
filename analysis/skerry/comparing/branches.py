"""Counts what a branch has used from its branch point."""

import warnings
from dataclasses import replace

from skerry.comparing.grouping import arms
from skerry.errors import InputError
from skerry.reading.folders import Runs, as_runs
from skerry.reading.run import Run


def from_branch(runs: Runs) -> list[Run]:
    """The runs with their times, bytes, tokens and costs counted from each one's latest branch point."""
    runs = as_runs(runs)
    if not any(run.trunk for run in runs):
        raise InputError("none of these runs is a branch, so there is no branch point to count from")
    if whole := [run for run in runs if not run.trunk]:
        names = "; ".join(arm.name for arm in arms(whole))
        warnings.warn(f"these arms are not branches, and still count from step 0: {names}", stacklevel=2)
    return [replace(run, counts_from_branch=True) if run.trunk else run for run in runs]


def since(runs: list[Run]) -> str:
    """What a label adds to the name of a running total."""
    return " since the branch point" if any(run.counts_from_branch for run in runs) else ""
