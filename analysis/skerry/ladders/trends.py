"""A law with an interval, which comes from how well its smaller rungs predict its larger ones.

A rung is taken to lie off the law by three normal amounts: the noise of its seeds, a quirk of its own such as
an odd shape, and a smooth bend that it shares with its neighbours. The bend is what makes a far prediction
worse than a near one. How large each is must be learnt from the seeds' spread and from the backtest's errors.
A few of those cannot settle it, so the interval averages over all magnitudes, each by its likelihood.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skerry.ladders.laws import GAP, LOSS, Form, Law, fit
from skerry.reading.stored import Array

PARAMETERS = 3
LEAST_RUNGS = PARAMETERS + 1  # which leaves one for the backtest
BEND_LENGTH = 3.0  # the natural logarithm of the factor in size over which a bend changes course
# Before any data, the deviations of the seeds, the quirks and the bend are log-normal about these shares of
# the loss. Two methods share most of their bend, so a gap has little.
USUAL_DEVIATIONS = {LOSS: (0.003, 0.001, 0.02), GAP: (0.001, 0.0005, 0.002)}
SHARES_OF_GAP = np.array([0.02, 0.02, 0.1])  # that come on top, since a large gap also strays further
LOG_SPREAD = 1.2
SCORES = np.linspace(-3.5, 3.5, 19)  # the magnitudes that are tried, in those spreads


@dataclass(frozen=True)
class Series:
    """The logarithms of a method's losses, or of their ratios to another's, by rising size."""

    sizes: Array
    means: Array
    seeds: Array  # how many each mean is of
    squares: float  # the sum of the seeds' squared distances from their means
    freedom: int  # the degrees of freedom of that sum

    @staticmethod
    def of(rungs: dict[int, list[float]]) -> "Series":
        samples = [np.array(rungs[size]) for size in sorted(rungs)]
        return Series(
            np.array(sorted(rungs), float),
            np.array([each.mean() for each in samples]),
            np.array([len(each) for each in samples]),
            float(sum(len(each) * each.var() for each in samples)),
            sum(len(each) - 1 for each in samples),
        )


def _bend_covariance(sizes: Array) -> Array:
    """Matérn's, of order 5/2."""
    distance = np.abs(np.subtract.outer(np.log(sizes), np.log(sizes))) / BEND_LENGTH
    return np.asarray((1 + distance + distance**2 / 3) * np.exp(-distance))


class Trend:
    def __init__(self, form: Form, series: Series) -> None:
        """The series needs LEAST_RUNGS."""
        self.form, self.series = form, series
        # One for each number of rungs, from the fewest that settle a law to all.
        self.laws = [
            fit(form, series.sizes[:count], series.means[:count])
            for count in range(PARAMETERS, len(series.sizes) + 1)
        ]

    @property
    def law(self) -> Law:
        return self.laws[-1]

    def at(self, size: float, up_to: float = np.inf) -> float:
        """By the rungs up to that size, or NaN if those are too few."""
        laws = [law for law in self.laws if law.sizes[-1] <= up_to]
        return float(laws[-1](np.array([size]))[0]) if laws else np.nan

    def margin(self, size: float, confidence: float) -> float:
        """One new run of that size lies within this of the law, with that probability."""
        from scipy.optimize import brentq
        from scipy.special import ndtr

        sizes, seeds = np.r_[self.series.sizes, size], np.r_[self.series.seeds, 1]
        error = np.r_[-self.law.influence(size), 1]
        magnitudes, weights = self._magnitudes
        deviations = np.sqrt(magnitudes**2 @ _covariances(error[None], sizes, seeds)[:, 0, 0])

        def excess(margin: float) -> float:
            return float(weights @ (2 * ndtr(margin / deviations) - 1)) - confidence

        return float(brentq(excess, 0, 10 * deviations.max()))

    @cached_property
    def _magnitudes(self) -> tuple[Array, Array]:
        """Rows of the three deviations, and the probability of each row."""
        from scipy.special import softmax

        series = self.series
        # Each law's error at the next rung. Its errors further up add nothing, since they follow from these.
        errors, effects = [], np.zeros((len(self.laws) - 1, len(series.sizes)))
        for row, law in enumerate(self.laws[:-1]):
            rung = len(law.sizes)
            errors.append(series.means[rung] - law(series.sizes[rung : rung + 1])[0])
            effects[row, : rung + 1] = np.r_[-law.influence(series.sizes[rung]), 1]

        scores = np.stack(np.meshgrid(SCORES, SCORES, SCORES), -1).reshape(-1, 3)
        gap = 0 if self.form.is_loss else np.abs(series.means).mean()
        magnitudes = np.hypot(USUAL_DEVIATIONS[self.form], SHARES_OF_GAP * gap) * np.exp(LOG_SPREAD * scores)
        covariances = np.tensordot(magnitudes**2, _covariances(effects, series.sizes, series.seeds), 1)
        noise = magnitudes[:, 0]
        surprise = (
            (scores**2).sum(1)
            + np.linalg.slogdet(covariances)[1]
            + np.linalg.solve(covariances, np.array(errors)[None, :, None])[..., 0] @ errors
            + 2 * series.freedom * np.log(noise)
            + series.squares / noise**2
        )
        return magnitudes, softmax(-surprise / 2)


def _covariances(effects: Array, sizes: Array, seeds: Array) -> Array:
    """Of some sums of the rungs' values, if the seeds, the quirks or the bend have a deviation of 1."""
    kinds = [np.diag(1 / seeds), np.eye(len(sizes)), _bend_covariance(sizes)]
    return np.array([effects @ kind @ effects.T for kind in kinds])
