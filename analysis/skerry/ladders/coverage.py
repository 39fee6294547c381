"""Finds the method of a ladder that speaks for a row of a plan."""

import re
from dataclasses import dataclass

from skerry.ladders.ladder import DATA_PARALLEL, Ladder, Method
from skerry.reading.files import typed
from skerry.reading.upgrade import is_implied

# These sections say what is trained, and where. The others belong to the strategy and its stages.
SHARED_SECTIONS = re.compile(r"(run|model|data|optim|schedule|eval|network|failures|clients|plan)\..*")
OF_THE_METHOD = ("optim.kind", "failures.corrupt")  # in spite of their sections
RATES = re.compile(r".*[.-](lr|momentum)|outer-schedule\..*")  # a larger run is taken to tune these anew
DEFAULT = "its default"
NODE_COLUMNS = ("nodes", "replicas", "workers")


@dataclass(frozen=True)
class Row:
    name: str  # of a study's run, or else empty
    parameters: int
    tokens: float
    options: dict[str, str]  # those that shape its training
    changed: list[str]  # the keys of those that the user has given another value than the default

    @property
    def strategy(self) -> str:
        return self.options.get("strategy.kind") or self.options["strategy.stages"]


def essentials(options: dict[str, str]) -> dict[str, str]:
    """Those that make a method what it is."""
    return {
        key: value
        for key, value in options.items()
        if key in OF_THE_METHOD or not (SHARED_SECTIONS.fullmatch(key) or RATES.fullmatch(key))
    }


def recipe(method: Method) -> dict[str, str]:
    """The options with which a plan times a method of runs, as its largest rung has them."""
    return {
        key: value
        for key, value in method.points[-1].settings.items()
        if key in OF_THE_METHOD
        or not SHARED_SECTIONS.fullmatch(key)
        or (key in method.chosen and key.startswith(("optim.", "schedule.")))
    }


def _needs_of_runs(method: Method, row: Row) -> dict[str, str] | None:
    settings = method.points[-1].settings
    if row.strategy != (settings.get("strategy.kind") or settings.get("strategy.stages")):
        return None
    # A run of an earlier release lacks the options that have come since.
    newer = {key: DEFAULT for key, text in essentials(row.options).items() if not is_implied(key, text)}
    needs = newer | essentials(settings) | method.chosen
    # An exact mean of the gradients is the same on any number of nodes.
    is_exact = row.strategy == "ddp" and settings.get("all-reduce.codec", "none") == "none"
    is_exact = is_exact and not settings.get("failures.corrupt")
    return needs if is_exact else needs | {"run.nodes": settings["run.nodes"]}


def _needs_of_table(method: Method, row: Row) -> dict[str, str] | None:
    """A table's method goes by its name, and by those of its columns that name an option."""
    family = method.family.casefold()
    is_parallel = family in DATA_PARALLEL and row.strategy == "ddp"
    is_named = family in (row.name.casefold(), row.name.partition(",")[0].casefold())
    if not (is_parallel or is_named or family == row.strategy):
        return None
    # A strategy's bare name stands for its usual form, at some period.
    unusual = [key for key in essentials(row.options) if key in row.changed and not is_named]
    needs = {key: DEFAULT for key in unusual if not re.fullmatch(r"strategy\..*|.*\.every", key)}
    for column, value in method.points[-1].settings.items():
        key = (
            "run.nodes" if column in NODE_COLUMNS else column if "." in column else f"{row.strategy}.{column}"
        )
        is_stated = column in method.chosen or (key in row.options and not RATES.fullmatch(key))
        if value and is_stated and not (is_parallel and key == "run.nodes"):
            needs[key] = value
    return needs


def misfits(ladder: Ladder, method: Method, row: Row) -> dict[str, str] | None:
    """The method's settings that the row lacks, or None if the row has another strategy."""
    needs = (_needs_of_runs if ladder.is_of_runs else _needs_of_table)(method, row)
    if needs is None:
        return None
    return {key: value for key, value in needs.items() if typed(row.options.get(key, "")) != typed(value)}


def _method_for(ladder: Ladder, row: Row) -> Method | str:
    near = [(each, wrong) for each in ladder.methods if (wrong := misfits(ladder, each, row)) is not None]
    if not near:
        return ""
    fitting = [each for each, wrong in near if not wrong]
    named = [
        each
        for each in fitting
        if row.name in (each.name, each.family) or row.name.startswith(f"{each.family},")
    ]
    if len(found := named or fitting) == 1:
        return found[0]
    if found:
        return (
            f"the ladder's {' and '.join(each.name for each in found)} all fit it, so name a folder with one"
        )
    method, wrong = min(near, key=lambda pair: len(pair[1]))
    facts = [
        f"the default {key}" if text in (DEFAULT, "") else f"{key} = {text}" for key, text in wrong.items()
    ]
    return f"the ladder's {method.name} has {', '.join(facts)}"


def methods_for(ladder: Ladder, rows: list[Row]) -> list[Method | str]:
    """For each row its method, or else the reason, which is empty where the ladder lacks its strategy."""
    found = [_method_for(ladder, row) for row in rows]
    # A table that does not state its period cannot speak for two periods.
    for method in [] if ladder.is_of_runs else ladder.methods:
        claims = [number for number, each in enumerate(found) if each is method]
        if len({frozenset(essentials(rows[number].options).items()) for number in claims}) == 1:
            continue
        for number in claims:
            if rows[number].name.casefold() != method.family.casefold():
                found[number] = (
                    f"the table does not say which setting its {method.name} had, so add a column that is "
                    "named after the option"
                )
    return found
