"""Predicts each method's loss and gap at one size, or says why the ladder cannot."""

import itertools
import math
from dataclasses import dataclass

from skerry.errors import InputError
from skerry.ladders.ladder import Ladder, Method
from skerry.ladders.laws import GAP, LOSS
from skerry.ladders.trends import LEAST_RUNGS, Series, Trend
from skerry.units import format_weights

CONFIDENCE = 0.95
REACH = 1.5  # how far a ladder predicts, in its own lengths on a logarithmic scale
WIDEST_MARGIN = 0.2


@dataclass(frozen=True)
class Estimate:
    """A logarithm, with its interval."""

    value: float
    margin: float

    @property
    def interval(self) -> tuple[float, float, float]:
        """The quantity itself, and its lowest and highest value."""
        return math.exp(self.value), math.exp(self.value - self.margin), math.exp(self.value + self.margin)


@dataclass(frozen=True)
class Prediction:
    loss: Estimate | None
    gap: Estimate | None  # of the ratio to the baseline's loss
    reason: str  # why one of them is missing


def _objection(series: Series, size: float) -> str:
    """Why these rungs cannot speak for that size, if they cannot."""
    if (count := len(series.sizes)) < LEAST_RUNGS:
        return f"{count} {'rung is' if count == 1 else 'rungs are'} too few, and {LEAST_RUNGS} are needed"
    first, last = series.sizes[[0, -1]]
    rungs = f"rungs from {format_weights(first)} to {format_weights(last)}"
    if size < first:
        return f"{rungs} do not reach down to {format_weights(size)}"
    if size > (farthest := last * (last / first) ** REACH):
        return f"{rungs} reach no further than {format_weights(farthest)}, so add larger ones"
    return ""


def _too_wide(size: float) -> str:
    return (
        f"its rungs predict each other too badly to be within {WIDEST_MARGIN:.0%} at "
        f"{format_weights(size)}, so add larger rungs or more seeds"
    )


class Predictor:
    """A method with a baseline gets that one's loss times its own gap.

    Two laws that are fitted apart differ at a distance by more than most methods do, so their order would
    be chance.
    """

    def __init__(self, ladder: Ladder, baseline: str | None = None, confidence: float = CONFIDENCE) -> None:
        if not 0.5 <= confidence <= 0.999:
            raise InputError(f"the confidence is a share from 0.5 to 0.999, such as 0.9, got {confidence}")
        self.ladder, self.confidence = ladder, confidence
        self.baselines = ladder.baselines(baseline)
        self._losses = {each.name: each.losses() for each in ladder.methods}
        self._trends: dict[tuple[str, str], Trend] = {}

    def trend(self, method: Method, other: Method | None = None) -> Trend | None:
        """Of its loss, or of its gap to the other. None if there are too few rungs."""
        if (key := (method.name, other.name if other else "")) not in self._trends:
            series = method.gaps(other) if other else self._losses[method.name]
            if len(series.sizes) < LEAST_RUNGS:
                return None
            self._trends[key] = Trend(GAP if other else LOSS, series)
        return self._trends[key]

    def anchor(self, method: Method) -> Method | None:
        """Its baseline, unless it is one itself, or has a larger rung that the gap would leave out."""
        baseline = self.baselines.get(method.name)
        if baseline is None or any(method is other for other in self.baselines.values()):
            return None
        gaps = self.trend(method, baseline)
        return baseline if gaps and gaps.series.sizes[-1] == max(method.rungs) else None

    def _estimate(self, method: Method, other: Method | None, size: float) -> Estimate | str:
        for point in method.points + (other.points if other else []):
            if math.isnan(point.loss):
                return f"{point.place} diverged, so mend its settings or leave it out"
        trend = self.trend(method, other)
        series = trend.series if trend else method.gaps(other) if other else self._losses[method.name]
        if (objection := _objection(series, size)) or trend is None:
            return objection
        if other is None and (trend.law.scale == 0 or series.means[-1] >= series.means[0]):
            return "its loss does not fall with the size, so check its settings"
        estimate = Estimate(trend.at(size), trend.margin(size, self.confidence))
        if estimate.margin > math.log1p(WIDEST_MARGIN):
            return _too_wide(size)
        return estimate

    def predict(self, method: Method, size: float) -> Prediction:
        if isinstance(own := self._estimate(method, None, size), str):
            return Prediction(None, None, own)
        if (baseline := self.baselines.get(method.name)) is None:
            return Prediction(own, None, "")
        gap = self._estimate(method, baseline, size)
        base = self._estimate(baseline, None, size) if self.anchor(method) else ""
        # Its own law would otherwise give a narrower interval where less is known.
        if base and _too_wide(size) in (gap, base):
            return Prediction(None, None, _too_wide(size))
        if isinstance(gap, str):
            return Prediction(own, None, f"for a gap to {baseline.name}, {gap}")
        if isinstance(base, str):
            return Prediction(own, gap, "")
        value = base.value + gap.value
        # The interval also takes in what the method's own law says.
        margin = max(math.hypot(base.margin, gap.margin), abs(own.value - value))
        if margin > math.log1p(WIDEST_MARGIN):
            return Prediction(None, None, _too_wide(size))
        return Prediction(Estimate(value, margin), gap, "")

    def ties(self, size: float) -> list[tuple[str, str]]:
        """The pairs of methods of which either may have the lower loss."""
        losses = {each.name: self.predict(each, size).loss for each in self.ladder.methods}
        pairs = []
        for first, second in itertools.combinations(self.ladder.methods, 2):
            a, b = losses[first.name], losses[second.name]
            if a is None or b is None:
                continue
            difference = a.value - b.value
            if isinstance(gap := self._estimate(first, second, size), str):
                gap = Estimate(difference, a.margin + b.margin)
            if abs(gap.value) <= gap.margin or gap.value * difference <= 0:
                pairs.append((first.name, second.name))
        return pairs
