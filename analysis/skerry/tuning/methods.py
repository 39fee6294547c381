"""The methods of a study: each arm at each point of its grid, less the seed and the shared trunks."""

import re
import threading
from dataclasses import dataclass
from pathlib import Path

from skerry.comparing.grouping import SEED_IN_NAME
from skerry.errors import InputError
from skerry.program.launching import Listed
from skerry.reading.files import load
from skerry.reading.run import Run
from skerry.tuning.program import UNUSED, Program, Settings, with_seed
from skerry.tuning.ranges import Choices, Range

FRESH_SEEDS = (1, 2, 3)


@dataclass(frozen=True)
class Span:
    """The steps that a whole run makes, and how often it evaluates."""

    start: int
    end: int
    every: int

    def share(self, step: int) -> float:
        return (step - self.start) / (self.end - self.start)

    def evaluation_at(self, share: float) -> int:
        """The first one that has at least this share of the steps behind it."""
        step = self.start + max(1, round(share * (self.end - self.start)))
        return min(self.end, -(-step // self.every) * self.every) if self.every else self.end


def _corners(ranges: dict[str, Range]) -> list[Settings]:
    """A few settings that between them have every end and every choice."""
    count = max([2, *(len(each.values) for each in ranges.values() if isinstance(each, Choices))])
    shares = [number / (count - 1) for number in range(count)]
    return [{key: each.text(each.at(share)) for key, each in ranges.items()} for share in shares]


class Methods:
    """What the program says of the study. Making this trains nothing."""

    def __init__(self, program: Program) -> None:
        self.program = program
        study = program.study
        written = [re.search(r"(?:^|,)run\.seed=(\d+)", run.name) for run in program.listing({})]
        self.fresh_seeds = list(dict.fromkeys(int(found[1]) for found in written if found) or FRESH_SEEDS)
        if study.seed in self.fresh_seeds:
            raise InputError(
                f"the seed {study.seed} would both choose and confirm the winners; "
                "change tune.seed or the grid's run.seed"
            )
        one_seed = {"grid.run.seed": str(study.seed)}
        self._trunk_lock = threading.RLock()
        self._runs = {run.number: run for run in program.listing(one_seed)}
        self._trunks = {run.trunk for run in self._runs.values()} - {None}
        self._detached = (
            program.listing(one_seed, with_trunks=False) if self._trunks else list(self._runs.values())
        )
        for run in self._runs.values():
            if run.number in self._trunks and study.arms[self.arm(run)].under("range."):
                raise InputError(
                    f"other arms start from {self.arm(run)}, so it cannot have ranges; remove them"
                )
        if study.wants_defaults:
            self._add_defaults()
        root = next(run for run in self._runs.values() if run.trunk is None)
        corner = {} if root.number in self._trunks else _corners(study.ranges(self.arm(root)))[0]
        self.out = (
            Path(program.plan(root, corner, with_trunks=True)["run.out"]).expanduser().absolute().parent
        )
        self.search = self.out / "search"

    def arm(self, run: Listed) -> str:
        return run.name.partition(",")[0] if self.program.study.arms else ""

    def _add_defaults(self) -> None:
        study = self.program.study
        tuned = {run.name for run in self._runs.values() if run.number not in self._trunks}
        # The plans come first, while each arm has only its own ranges.
        plans = [
            (self.arm(run), self.program.plan(run, _corners(study.ranges(self.arm(run)))[0]))
            for run in self._detached
            if run.name in tuned
        ]
        if study.up_to is not None:  # an arm's last plan counts, and its periods must suit the shortest rung
            plans.sort(key=lambda pair: -int(steps) if (steps := pair[1]["run.steps"]).isdigit() else 0)
        for arm, plan in plans:
            study.add_defaults(arm, {key: value for key, value in plan.items() if value != UNUSED})
        if not any(study.ranges(arm) for arm, _ in plans):
            study.refuse_no_ranges()

    def origin(self, run: Listed, seed: int) -> dict[str, str]:
        """The option that starts a run from its trunk, which is trained first if need be."""
        if run.trunk is None:
            return {}
        step = re.search(r"@\s*([\d_.eE+]+)$", self.program.study.arms[self.arm(run)].entries["from"].text)
        return {
            "run.from": f"{self._trained(self._runs[run.trunk], seed).folder}{f'@{step[1]}' if step else ''}"
        }

    def _trained(self, trunk: Listed, seed: int) -> Run:
        with self._trunk_lock:  # several methods may start from it
            self.origin(trunk, seed)
            run = self.program.train(trunk, seed, self.search / "trunks", {}, with_trunks=True)
        if run.status != "finished":
            raise InputError(
                f"the trunk {run.name} has {run.status}; change its options, and add --overwrite"
            )
        return run

    def prepare(self) -> list["Method"]:
        """Trains the search's trunks, and checks each method at the ends of its ranges."""
        detached = {run.name: run for run in self._detached}
        methods = [
            Method(self, run, detached[run.name])
            for run in self._runs.values()
            if run.number not in self._trunks
        ]
        offered = {key for method in methods for key in self.program.study.ranges(self.arm(method.listed))}
        if unused := offered - {key for method in methods for key in method.ranges}:
            raise InputError(
                f"{min(unused)} has a range, but no run uses it; set strategy.kind, or remove the range"
            )
        return methods


class Method:
    def __init__(self, methods: Methods, listed: Listed, detached: Listed) -> None:
        """`detached` is the same run in the study that has no `from` lines, where run.from stands in."""
        self._methods, self._program, self._detached = methods, methods.program, detached
        self.listed = listed
        self.name = SEED_IN_NAME.sub("", listed.name) or "run"
        self._origin = methods.origin(listed, self._program.study.seed)
        offered = self._program.study.ranges(methods.arm(listed))
        self._corners = [{**corner, **self._origin} for corner in _corners(offered)]
        self.plans = [self._program.plan(detached, corner) for corner in self._corners]
        self.weights = self._program.weights[detached.name]
        self.ranges = {
            key: each
            for key, each in offered.items()
            if any(plan.get(key, UNUSED) != UNUSED for plan in self.plans)
        }
        self._spans = {self._span(plan) for plan in self.plans}

    def suits_lane(self) -> bool:
        return all(self._program.suits_lane(self._detached, corner) for corner in self._corners)

    def span(self, settings: Settings) -> Span:
        if len(self._spans) == 1:
            return next(iter(self._spans))
        # The batch is being tuned, for example, and the length is in tokens.
        return self._span(self._program.plan(self._detached, {**settings, **self._origin}))

    def _span(self, plan: dict[str, str]) -> Span:
        if plan["eval.examples"] == "0":
            raise InputError(f"{self.name} is never evaluated, so it cannot be tuned; set eval.examples")
        if not plan["run.steps"].isdigit():
            raise InputError(f"the budget counts whole runs, so {self.name} needs a length; set run.steps")
        start = 0
        if origin := plan.get("run.from"):
            step = re.search(r"@(\d+)$", origin)
            start = int(step[1]) if step else load(origin).last_step
        return Span(start, int(plan["run.steps"]), int(plan["eval.every"]))

    def _trial_out(self, number: int) -> Path:
        return self._methods.search / f"trial-{number}"

    def trial_folder(self, number: int) -> Path:
        return self._trial_out(number) / self.listed.name

    def train_trial(self, number: int, settings: Settings, stop_after: int | None) -> Run:
        seed, out = self._program.study.seed, self._trial_out(number)
        return self._program.train(self._detached, seed, out, {**settings, **self._origin}, stop_after)

    def winner_folder(self, seed: int) -> Path:
        return self._methods.out / with_seed(self.listed.name, seed)

    def train_winner(self, seed: int, settings: Settings) -> Run:
        origin = self._methods.origin(self.listed, seed)
        return self._program.train(self._detached, seed, self._methods.out, {**settings, **origin})
