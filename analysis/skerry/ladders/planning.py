"""Answers `skerry plan`, which asks for the losses of its rows. Questions and answers are JSON."""

import functools
import json
import math
import warnings
from collections import defaultdict
from typing import Any

from skerry.errors import InputError
from skerry.ladders.budgets import TOLERANCE, budget_of
from skerry.ladders.coverage import Row, essentials, methods_for, recipe
from skerry.ladders.extrapolation import percents
from skerry.ladders.ladder import Method
from skerry.ladders.predictions import Predictor
from skerry.ladders.sources import as_ladder

Json = dict[str, Any]


@functools.cache
def _open(path: str) -> tuple[Predictor, list[str]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        predictor = Predictor(as_ladder(path))
    return predictor, [f"Warning: {each.message}." for each in caught if each.category is UserWarning]


def _tokens_per_weight(predictor: Predictor) -> float | None:
    budgets = [budget for method in predictor.ladder.methods if (budget := budget_of(method))]
    return budgets[0].factor if budgets and budgets[0].power == 1 else None


def _loss(predictor: Predictor, method: Method, row: Row) -> Json | str:
    found = predictor.predict(method, row.parameters)
    if found.loss is None:
        return found.reason
    if predictor.ladder.is_of_runs:
        if (budget := budget_of(method)) is None:
            return "its rungs' lengths follow no one rule, so give them one run.tokens-per-weight"
        if abs(math.log(max(row.tokens, 1) / (tokens := budget.tokens(row.parameters)))) > math.log(
            TOLERANCE
        ):
            return f"its rungs had {budget}, so set run.tokens to {tokens:.3g}"
    return {
        "method": method.name,
        "loss": found.loss.interval,
        "gap": percents(found.gap) if found.gap else None,
    }


def _caveats(predictor: Predictor, covered: list[tuple[Row, Method]]) -> list[str]:
    if not covered:
        return []
    notes = [
        f"The losses come from plan.ladder, with {predictor.confidence:.0%} intervals. They assume its data "
        "and its kind of model, and a batch and rates that are tuned as well as its own."
    ]
    if not predictor.ladder.is_of_runs:
        notes.append(
            "A table states few of its runs' options, so give the plan their period and their length."
        )
    if baselines := {predictor.baselines[m.name].name for _, m in covered if m.name in predictor.baselines}:
        notes.append(f"A gap is how far the loss lies above that of {' or '.join(sorted(baselines))}.")
    for size in sorted({row.parameters for row, _ in covered}):
        names = {method.name for row, method in covered if row.parameters == size}
        notes += [
            f"The losses of {a} and {b} cannot be told apart."
            for a, b in predictor.ties(size)
            if {a, b} <= names
        ]
    return notes


def _has_twin(method: Method, methods: list[Method]) -> bool:
    """Whether only its name can tell a row of it from that of another method, as where their rates differ."""
    return [essentials(recipe(each)) for each in methods].count(essentials(recipe(method))) > 1


def _answer(path: str, rows: list[Row], labels: list[str]) -> Json:
    predictor, notes = _open(path)
    ladder = predictor.ladder
    methods = methods_for(ladder, rows)
    losses = [
        each if isinstance(each, str) else _loss(predictor, each, row)
        for row, each in zip(rows, methods, strict=True)
    ]
    without = defaultdict(list)
    for label, loss in zip(labels, losses, strict=True):
        if isinstance(loss, str) and loss:
            without[loss].append(label)
    covered = [
        (row, each)
        for row, each, loss in zip(rows, methods, losses, strict=True)
        if isinstance(each, Method) and not isinstance(loss, str)
    ]
    notes = [*notes, *_caveats(predictor, covered)]
    notes += [f"There is no loss for {' or '.join(names)}: {reason}." for reason, names in without.items()]
    if "" in losses:
        known = "; ".join(method.name for method in ladder.methods)
        notes.append(f"The ladder covers no other strategy; its methods are {known}.")
    # A method whose number of nodes is part of its name is of use only to a plan for that number.
    nodes = {row.options["run.nodes"] for row in rows}
    unplanned = [
        {"name": method.name if _has_twin(method, ladder.methods) else "", "options": recipe(method)}
        for method in ladder.methods
        if ladder.is_of_runs
        and not any(method is each for each in methods)
        and ("run.nodes" not in method.chosen or method.chosen["run.nodes"] in nodes)
    ]
    return {
        "losses": [None if isinstance(loss, str) else loss for loss in losses],
        "notes": notes,
        "unplanned": unplanned,
        "tokens_per_weight": _tokens_per_weight(predictor),
    }


def answer(path: str, question: str) -> str:
    rows = json.loads(question)
    labels = [row.pop("label") for row in rows]
    try:
        return json.dumps(_answer(path, [Row(**row) for row in rows], labels))
    except (InputError, OSError) as error:
        return json.dumps({"error": str(error)})
