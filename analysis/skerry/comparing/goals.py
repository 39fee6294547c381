"""What runs are ranked by: the time to a target, the loss within a time, or else the final loss."""

import math
from dataclasses import dataclass
from typing import Literal

from skerry.comparing.branches import since
from skerry.comparing.grouping import Arm
from skerry.errors import InputError, require_choice
from skerry.reading.run import Run
from skerry.units import format_exact_duration, parse_seconds

TimeBase = Literal["simulated", "wall"]


@dataclass(frozen=True)
class Goal:
    target: float | None = None
    score: Literal["loss", "accuracy"] = "loss"  # that the target is a value of
    within_s: float | None = None
    clock: TimeBase = "simulated"

    @staticmethod
    def of(
        target: float | None = None,
        target_accuracy: float | None = None,
        within: str | None = None,
        clock: TimeBase = "simulated",
    ) -> "Goal":
        require_choice("clock", clock, ("simulated", "wall"))
        if sum(value is not None for value in (target, target_accuracy, within)) > 1:
            raise InputError("give only one of a target loss, a target accuracy and a time to stay within")
        if target is not None and not math.isfinite(target):
            raise InputError(f"the target must be a loss, such as 2.1, got {target}")
        if target_accuracy is None:
            return Goal(target, "loss", None if within is None else parse_seconds(within), clock)
        if not 0 < target_accuracy <= 1:
            raise InputError(f"a target accuracy is a share, such as 0.9 for 90%, got {target_accuracy}")
        return Goal(target_accuracy, "accuracy", None, clock)

    @property
    def label(self) -> str:
        return self.label_for([])

    def label_for(self, runs: list[Run]) -> str:
        time = f"{self.clock} time{since(runs)}"
        if self.target is not None:
            score = "a loss" if self.score == "loss" else "an accuracy"
            return f"{time} to {score} of {self.target:g} (s)"
        if self.within_s is not None:
            return f"validation loss within {format_exact_duration(self.within_s)} of {time}"
        return "final validation loss"

    def seconds(self, run: Run) -> dict[int, float]:
        """When the averaged model of each evaluated step exists."""
        columns = ["simulated", "merge_simulated"] if self.clock == "simulated" else ["wall"]
        return dict(run.evaluations[columns].sum(axis=1).items())

    def first_step(self, run: Run) -> int | None:
        """The first evaluation at which the averaged model meets the target."""
        if (scores := run.evaluations.get(f"global_{self.score}")) is None:
            raise InputError(f"{run.name} has no {self.score}; give a target for its loss")
        steps = scores.index[scores <= self.target if self.score == "loss" else scores >= self.target]
        return int(steps[0]) if len(steps) else None

    def value(self, run: Run) -> float:
        """Lower is better. NaN if the run does not have one, or not yet."""
        if self.target is not None:
            return math.nan if (step := self.first_step(run)) is None else self.seconds(run)[step]
        losses = run.evaluations["global_loss"]
        is_settled = run.status == "finished"
        if self.within_s is not None:
            is_settled |= bool((run.steps[self.clock] >= self.within_s).any())
            losses = losses.loc[[step for step, at in self.seconds(run).items() if at <= self.within_s]]
        return float(losses.iloc[-1]) if is_settled and len(losses) else math.nan

    def outcome(self, arm: Arm) -> str:
        """Says "reached" only if every seed has a value: a mean over the lucky ones would flatter the arm."""
        missed = [run for run in arm.runs if not math.isfinite(self.value(run))]
        if not missed:
            return "reached"
        if diverged := sum(run.status == "diverged" for run in missed):
            return arm.share("diverged", diverged)
        if any(run.config["eval.examples"] == 0 for run in missed):
            return "not evaluated"
        if any(run.status != "finished" for run in missed):
            return "not yet"
        return arm.share("not reached", len(missed))
