"""Searches each method's settings, and confirms the winners."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

import optuna
import pandas as pd

from skerry.comparing.comparison import compare_by
from skerry.comparing.grouping import arms
from skerry.comparing.tables import write_csv
from skerry.errors import DivergedError, InputError
from skerry.program.lanes import Lanes
from skerry.reading.files import typed
from skerry.reading.folders import JOURNAL
from skerry.reading.run import Run
from skerry.tuning.methods import Methods
from skerry.tuning.program import Program, Settings
from skerry.tuning.ranges import Interval
from skerry.tuning.results import Tuning
from skerry.tuning.rungs import lenders
from skerry.tuning.search import Search, clear, describe, open_journal
from skerry.tuning.study_file import StudyFile

EDGE = 0.03  # the share of a range that counts as its end
MOST_THREADS = 1024
Found = TypeVar("Found")


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def _warn_of_edges(search: Search, settings: Settings) -> None:
    for key, values in search.method.ranges.items():
        if isinstance(values, Interval) and not float(values.at(EDGE)) < float(settings[key]) < float(
            values.at(1 - EDGE)
        ):
            warnings.warn(
                f"the best {key} of {search.method.name}, {settings[key]}, is at an end of its range; "
                "a wider one may do better",
                stacklevel=2,
            )


def _in_threads(tasks: list[Callable[[], Found]], lanes: Lanes) -> list[Found]:
    """The tasks take turns at the lanes, so all stay busy until near the end. A failure stops them all."""
    with ThreadPoolExecutor(max(1, min(len(tasks), MOST_THREADS))) as pool:
        try:
            futures = [pool.submit(task) for task in tasks]
            for future in as_completed(futures):
                future.result()
        except BaseException:
            lanes.close()
            raise
    return [future.result() for future in futures]


class Tuner:
    """The methods are searched side by side, each with one trial at a time, so timing changes no result."""

    @_quiet_optuna()
    def __init__(self, study: StudyFile, ranks: int, *, overwrite: bool = False, quiet: bool = False) -> None:
        self._study, self._quiet = study, quiet
        self._program = Program(study, ranks)
        self._has_company = False
        with self._program.in_lanes(ranks, {"run.device": "cpu"}):
            self._methods = Methods(self._program)
            folder = self._methods.search
            if overwrite:
                clear(folder)
            if not (folder / JOURNAL).exists() and any(folder.glob("*")):
                raise InputError(f"{folder} holds files that no search wrote; choose another run.out")
            journal = open_journal(folder)
            methods = self._methods.prepare()
            self._lenders = lenders(methods, study)
            self._searches = [
                Search(method, study, journal, partial(self._say_of, method.name)) for method in methods
            ]

    @_quiet_optuna()
    def search(self, worker: int | None = None) -> None:
        def search_one(search: Search) -> None:
            ranges = search.method.ranges
            self._say(
                f"Searching {search.method.name}: {describe({key: str(ranges[key]) for key in ranges})}"
            )
            search.run(worker)

        # Workers spread out, so that more trials learn from others.
        first = (worker or 0) % len(self._searches)
        searches = self._searches[first:] + self._searches[:first]
        searches = [search for search in searches if search.method.name not in self._lenders]
        self._side_by_side([partial(search_one, search) for search in searches if search.method.ranges])

    def _side_by_side(self, tasks: list[Callable[[], Found]]) -> list[Found]:
        """The ranks are shared out among the tasks, in lanes as small as the methods allow."""
        ranks = self._program.ranks
        devices = {
            tuple((key, plan[key]) for key in ("run.device", "run.devices") if key in plan)
            for search in self._searches
            for plan in search.method.plans
        }
        size = max(1, ranks // max(1, len(tasks))) if len(devices) == 1 else ranks
        while True:
            with self._program.in_lanes(size, dict(min(devices))) as lanes:
                if size == ranks or all(search.method.suits_lane() for search in self._searches):
                    self._has_company = lanes.count > 1
                    return _in_threads(tasks, lanes) if self._has_company else [task() for task in tasks]
            size = ranks if 4 * size > ranks else 2 * size

    def _confirm_one(self, search: Search, settings: Settings, seed: int) -> Run:
        self._say(f"Confirming {search.method.name} on seed {seed}")
        return replace(search.confirm(settings, seed), label=search.method.name)

    def confirm(self) -> Tuning:
        winners, tasks = {}, list[Callable[[], Run]]()
        by_name = {search.method.name: search for search in self._searches}
        for name, search in by_name.items():
            lender = by_name[self._lenders.get(name, name)]
            if (settings := lender.winner()) is None:
                warnings.warn(f"every trial of {lender.method.name} diverged; lower its ranges", stacklevel=2)
                continue
            _warn_of_edges(lender, settings)
            winners[name] = {key: typed(text) for key, text in settings.items()}
            search.record_winner(settings, self._methods.fresh_seeds)
            tasks += [
                partial(self._confirm_one, search, settings, seed) for seed in self._methods.fresh_seeds
            ]
        runs = self._side_by_side(tasks)
        out = self._methods.out
        trials = self._trials()
        write_csv(trials, out / "trials.csv")
        if not runs:
            raise DivergedError(f"every trial diverged, as {out / 'trials.csv'} shows; lower the ranges")
        table = compare_by(runs, self._study.goal)
        tuned = dict.fromkeys(key for settings in winners.values() for key in settings)
        methods = {arm.name: arm.runs[0].label or "" for arm in arms(runs)}
        table = table.assign(
            **{key: [winners[methods[arm]].get(key) for arm in table["arm"]] for key in tuned}
        )
        write_csv(table, out / "best.csv")
        return Tuning(out, winners, runs, table, trials, self._lenders)

    def _say(self, text: str) -> None:
        if not self._quiet:
            print(text + "\n", end="", flush=True)  # in one piece, since other threads print too

    def _say_of(self, method: str, text: str) -> None:
        self._say(f"  {method}, {text}" if self._has_company else f"  {text}")

    def _trials(self) -> pd.DataFrame:
        rows = [
            {"method": search.method.name, "trial": number}
            | {name: getattr(result, name) for name in ("outcome", "value", "steps", "cost")}
            | {key: typed(text) for key, text in settings.items()}
            for search in self._searches
            for number, settings, result in search.ended()
            if result.steps or result.outcome == "refused"  # the others repeated an earlier setting
        ]
        return pd.DataFrame(rows)
