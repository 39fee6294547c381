"""Under tune.up-to, finds the smaller rung from which each larger one takes its settings."""

import warnings
from collections import defaultdict
from collections.abc import Collection

from skerry.errors import InputError
from skerry.tuning.methods import Method
from skerry.tuning.study_file import StudyFile
from skerry.units import format_weights

OTHER_MODELS = {"model.kind", "model.factory"}  # these change the weights too, but make no rung of a ladder


def _alike_but_for(methods: list[Method], keys: Collection[str]) -> list[list[Method]]:
    groups = defaultdict(list)
    for method in methods:
        parts = method.name.split(",")
        groups[tuple(part for part in parts if part.partition("=")[0] not in keys)].append(method)
    return list(groups.values())


def _size_keys(methods: list[Method], study: StudyFile) -> set[str]:
    """The options on those lines of the grid that change the number of weights."""
    return {
        key
        for keys in study.grid_lines()
        if not OTHER_MODELS.intersection(keys)
        and any(len({each.weights for each in group}) > 1 for group in _alike_but_for(methods, keys))
        for key in keys
    }


def lenders(methods: list[Method], study: StudyFile) -> dict[str, str]:
    """For the name of each method that is too large to search, that of its largest rung that is not."""
    if study.up_to is None:
        return {}
    found = {}
    for rungs in _alike_but_for(methods, _size_keys(methods, study)):
        larger = [each for each in rungs if each.weights > study.up_to and each.ranges]
        smaller = [each for each in rungs if each.weights <= study.up_to]
        if larger and not smaller:
            smallest = min(larger, key=lambda each: each.weights)
            raise InputError(
                f"{smallest.name} has {smallest.weights:,} weights, and no rung of at most "
                f"{format_weights(study.up_to)} to take its settings from; raise tune.up-to, or add a "
                "smaller model to the grid"
            )
        for method in larger:
            found[method.name] = max(smaller, key=lambda each: each.weights).name
            if "optim.lr" in method.ranges and method.plans[0].get("model.parametrisation") == "standard":
                warnings.warn(
                    "a small model's rate is too high for a wider one; set model.parametrisation "
                    "to completep",
                    stacklevel=2,
                )
    return found
