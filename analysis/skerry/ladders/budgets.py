"""How many tokens a ladder's rungs had, since a predicted loss holds only for a run that goes on likewise."""

from dataclasses import dataclass

import numpy as np

from skerry.ladders.ladder import Method
from skerry.reading.files import typed

TOLERANCE = 1.15  # a run ends with a whole step, so a short one overshoots


@dataclass(frozen=True)
class Budget:
    """tokens = factor * weights ** power"""

    factor: float
    power: float

    def tokens(self, weights: float) -> float:
        return float(self.factor * weights**self.power)

    def __str__(self) -> str:
        if self.power == 1:
            return f"{self.factor:.3g} tokens per weight"
        if self.power == 0:
            return f"{self.factor:,.0f} tokens"
        return f"{self.factor:.3g} * weights^{self.power:.2f} tokens"


def budget_of(method: Method) -> Budget | None:
    """None if the tokens are not known, or follow no rule."""
    points = [point for point in method.points if point.tokens]
    if len({point.weights for point in points}) < 2:
        return None
    weights, tokens = np.log([(point.weights, point.tokens or 0) for point in points]).T
    for power in (1, 0, float(np.polyfit(weights, tokens, 1)[0])):
        if np.ptp(factors := tokens - power * weights) <= np.log(TOLERANCE):
            factor = float(np.exp(factors[-1]))
            stated = typed(points[-1].settings.get("run.tokens-per-weight", "none"))
            if power == 1 and not isinstance(stated, str) and 1 / TOLERANCE < factor / stated < TOLERANCE:
                return Budget(stated, power)
            return Budget(float(f"{factor:.3g}") if power == 1 else factor, power)
    return None
