"""Fits `level + scale * size ** -exponent` to a loss or to a gap. Values are natural logarithms."""

from dataclasses import dataclass

import numpy as np

from skerry.errors import require_package
from skerry.reading.stored import Array

TRIED_EXPONENTS = 24


@dataclass(frozen=True)
class Form:
    """What a law is fitted to."""

    is_loss: bool  # then the law gives the loss, with a floor from 0; otherwise the logarithm of a ratio
    exponents: tuple[float, float]


LOSS = Form(is_loss=True, exponents=(0.01, 2))
# A few noisy rungs cannot tell a slower decay from a straight line, which would grow without bound.
GAP = Form(is_loss=False, exponents=(0.25, 1))


@dataclass(frozen=True)
class Law:
    form: Form
    level: float
    scale: float  # at the first rung
    exponent: float
    sizes: Array  # of the rungs that it was fitted to

    def _decay(self, sizes: Array) -> Array:
        return np.asarray((sizes / self.sizes[0]) ** -self.exponent)

    def __call__(self, sizes: Array) -> Array:
        values = self.level + self.scale * self._decay(sizes)
        return np.log(values) if self.form.is_loss else values

    def _slopes(self, sizes: Array) -> Array:
        """The directions in which the three parameters move the values."""
        decay = self._decay(sizes)
        slopes = np.c_[np.ones(len(sizes)), decay, decay * np.log(sizes / self.sizes[0])]
        return np.asarray(slopes / np.exp(self(sizes))[:, None]) if self.form.is_loss else slopes

    def influence(self, size: float) -> Array:
        """How far the value at that size moves with the value of each rung."""
        return np.asarray(self._slopes(np.array([size]))[0] @ np.linalg.pinv(self._slopes(self.sizes)))


def fit(form: Form, sizes: Array, values: Array) -> Law:
    """By least squares, of the relative errors for a loss. With its exponent given, a law is linear."""
    # SciPy is slow to import, and too large for a bundle.
    require_package("scipy", "fitting a ladder")
    from scipy.optimize import minimize_scalar, nnls

    def solve(exponent: float) -> tuple[Array, float]:
        columns = np.c_[np.ones(len(sizes)), (sizes / sizes[0]) ** -exponent]
        if form.is_loss:
            found, distance = nnls(columns / np.exp(values)[:, None], np.ones(len(sizes)))
            return found, distance**2
        found = np.linalg.lstsq(columns, values, rcond=None)[0]
        return found, float(np.sum((columns @ found - values) ** 2))

    tried = np.geomspace(*form.exponents, TRIED_EXPONENTS)
    best = int(np.argmin([solve(exponent)[1] for exponent in tried]))
    bounds = tried[max(best - 1, 0)], tried[min(best + 1, len(tried) - 1)]
    exponent = minimize_scalar(lambda each: solve(each)[1], bounds=bounds, options={"xatol": 1e-8}).x
    level, scale = solve(exponent)[0]
    return Law(form, float(level), float(scale), float(exponent), sizes)
