"""Groups the runs that differ only in their seed."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, get_args

import pandas as pd

from skerry.comparing.step_limits import has_random_length, step_limits
from skerry.errors import require_choice
from skerry.reading.files import printable
from skerry.reading.folders import Runs, as_runs
from skerry.reading.run import Run
from skerry.reading.stored import Value
from skerry.reading.upgrade import effect_of, is_implied, marks_unused_options
from skerry.timing.network import canonical_config

# The seeds of one arm may differ in options with these effects.
INCIDENTAL_EFFECTS = ("launch", "rounding", "unused")
Rows = Literal["evaluations", "steps", "node_steps", "series", "arrivals", "cohorts", "client_scores"]
SEED_IN_NAME = re.compile(r"(?:^|(?<=/))run\.seed=[^,/]*(?:,|$)|,run\.seed=[^,/]*")


@dataclass(frozen=True)
class Arm:
    name: str
    runs: list[Run]

    @property
    def diverged(self) -> int:
        return sum(run.status == "diverged" for run in self.runs)

    @property
    def finished(self) -> bool:
        """Whether every seed has reached its end, which failures may put at another step for each."""
        return all(run.status == "finished" for run in self.runs)

    def share(self, word: str, count: int) -> str:
        """Such as "diverged", or "1 of 3 diverged"."""
        return word if count == len(self.runs) else f"{count} of {len(self.runs)} {word}"


def _may_differ_by_seed(run: Run, key: str) -> bool:
    return key == "run.seed" or effect_of(run, key) in INCIDENTAL_EFFECTS


def experiment(run: Run) -> dict[str, Value]:
    """What a run shares with its other seeds. A file counts by its contents, and a quantity by its value."""
    options = {
        key: run.inputs.get(key, value)
        for key, value in canonical_config(run).items()
        if not _may_differ_by_seed(run, key) and not is_implied(key, value)
    }
    if run.trunk:  # each seed has a trunk of its own
        trunk = repr(sorted(experiment(run.trunk).items())).encode()
        options["run.from"] = f"{hashlib.sha256(trunk).hexdigest()}@{run.branch_step}"
    return options


def _shared_name(runs: list[Run]) -> str:
    if runs[0].label is not None:
        return runs[0].label
    names = [SEED_IN_NAME.sub("", run.name).rstrip("/") for run in runs]
    if len(set(names)) == 1:
        return names[0] or printable(runs[0].folder.parent.name)
    return (
        re.sub(r"([-_ ,=./]+s|[-_ ,=./]*seed)?[-_ ,=./]*\d*$", "", os.path.commonprefix(names))
        or runs[0].name
    )


def _named_apart(groups: list[list[Run]], names: list[str]) -> list[Arm]:
    """Namesakes get the options in which they differ, and then a number."""
    longer = []
    for name, group in zip(names, groups, strict=True):
        namesakes = [other for other, same in zip(groups, names, strict=True) if same == name]
        by_seed = {key for other in namesakes for key in varied_options(other)}
        keys = [key for key in varied_options([other[0] for other in namesakes]) if key not in by_seed]
        longer.append(",".join([name, *(f"{key}={group[0].config.get(key)}" for key in keys)]))
    return [
        Arm(name if longer.count(name) == 1 else f"{name} ({1 + longer[:i].count(name)})", group)
        for i, (name, group) in enumerate(zip(longer, groups, strict=True))
    ]


def _experiments(runs: list[Run]) -> dict[Run, dict[str, Value]]:
    """Where a file does not mark its unused options, a run that is otherwise alike tells which they are."""
    found = {run: experiment(run) for run in runs}
    marking = list(filter(marks_unused_options, runs))
    for run in set(runs).difference(marking):
        own = found[run]
        for other in marking:
            used = {key: value for key, value in own.items() if other.effects.get(key) != "unused"}
            if used == found[other]:
                found[run] = dict(found[other])
    return found


def _arm_keys(runs: list[Run]) -> dict[Run, Hashable]:
    """Seeds of one arm get equal keys."""
    keys: dict[Run, Hashable] = {}
    of_random_length: dict[Hashable, list[Run]] = {}
    for run, options in _experiments(runs).items():
        point = SEED_IN_NAME.sub("", run.name) if SEED_IN_NAME.search(run.name) else None
        example_counts = run.inputs["data.examples"].rpartition("-")[0]
        if has_random_length(run):
            del options["run.steps"]
        keys[run] = (point, run.label, run.counts_from_branch, frozenset(options.items()), example_counts)
        if has_random_length(run):
            of_random_length.setdefault(keys[run], []).append(run)
    for key, alike in of_random_length.items():
        keys |= {run: (key, limit) for run, limit in zip(alike, step_limits(alike), strict=True)}
    return keys


def arms(runs: Runs, *, each_seed: bool = False) -> list[Arm]:
    """In the order of their first runs. With `each_seed`, every run is an arm of its own."""
    runs = as_runs(runs)
    if each_seed:
        names = [run.name if run.label is None else f"{run.label},run.seed={run.seed}" for run in runs]
        return _named_apart([[run] for run in runs], names)
    groups: dict[Hashable, list[Run]] = {}
    repeats: Counter[Hashable] = Counter()
    keys = _arm_keys(runs)
    for run in runs:
        key = keys[run]
        # A repeat of a seed is no new sample.
        repeats[key, run.seed] += 1
        groups.setdefault((key, repeats[key, run.seed]), []).append(run)
    return _named_apart(list(groups.values()), [_shared_name(group) for group in groups.values()])


def varied_options(runs: list[Run]) -> list[str]:
    experiments = [experiment(run) for run in runs]
    keys = sorted({key for options in experiments for key in options})
    return [key for key in keys if len({options.get(key) for options in experiments}) > 1]


def tidy(runs: Runs, rows: Rows = "evaluations") -> pd.DataFrame:
    """That table of every run, as one, with columns for the run, its arm and the options that vary."""
    require_choice("rows", rows, get_args(Rows))
    runs = as_runs(runs)
    options = varied_options(runs)
    parts = []
    # Equal values all get the spelling of the first, so that the table can be grouped by an option.
    spellings: dict[tuple[str, Value | None], Value] = {}
    for arm in arms(runs):
        for run in arm.runs:
            table = getattr(run, rows).reset_index()
            labels = {"run": run.name, "arm": arm.name, "seed": run.seed, "status": run.status}
            values = canonical_config(run) | {"run.from": experiment(run).get("run.from", "")}
            varied = {
                key: spellings.setdefault((key, values.get(key)), run.config[key])
                for key in options
                if key in run.config
            }
            parts.append(pd.DataFrame(labels | varied, table.index).join(table))
    joined = pd.concat(parts, ignore_index=True)
    first = [*labels, *options]
    return joined[[*first, *(name for name in joined if name not in first)]]
