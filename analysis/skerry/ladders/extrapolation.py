"""The tables of `skerry-results extrapolate`."""

import math
from typing import Any

import pandas as pd

from skerry.errors import InputError
from skerry.ladders.ladder import Ladder, Method
from skerry.ladders.predictions import CONFIDENCE, Estimate, Predictor
from skerry.ladders.sources import Source, as_ladder
from skerry.ladders.summary import summary
from skerry.units import format_weights, parse_weights

BACKTEST_COLUMNS = ["method", "fitted_up_to", "parameters", "predicted", "loss", "error_percent"]
NOTHING = (math.nan,) * 3


def percents(gap: Estimate | None) -> tuple[float, ...]:
    return tuple(100 * (ratio - 1) for ratio in gap.interval) if gap else NOTHING


def _row(predictor: Predictor, method: Method, size: int, ties: list[tuple[str, str]]) -> dict[str, Any]:
    found, trend = predictor.predict(method, size), predictor.trend(method)
    baseline = predictor.baselines.get(method.name)
    law = (trend.law.level, trend.law.exponent, math.exp(trend.at(size))) if trend and found.loss else NOTHING
    return {
        "method": method.name,
        "parameters": size,
        **dict(zip(["loss", "low", "high"], found.loss.interval if found.loss else NOTHING, strict=True)),
        "confidence": predictor.confidence,
        "baseline": baseline.name if baseline else "",
        **dict(zip(["gap_percent", "gap_low", "gap_high"], percents(found.gap), strict=True)),
        "rungs": len(method.rungs),
        "largest": max(method.rungs, default=0),
        **dict(zip(["floor", "exponent", "own_loss"], law, strict=True)),
        "ties": "; ".join(a if b == method.name else b for a, b in ties if method.name in (a, b)),
        "note": found.reason,
    }


def _backtest_rows(predictor: Predictor, method: Method) -> list[dict[str, Any]]:
    if (own := predictor.trend(method)) is None:
        return []
    anchor, baseline = predictor.anchor(method), predictor.baselines.get(method.name)
    base = predictor.trend(anchor) if anchor else None
    gaps = predictor.trend(method, baseline) if baseline else None
    true_gaps = dict(zip(gaps.series.sizes, gaps.series.means, strict=True)) if gaps else {}
    rows = []
    for law in own.laws[:-1]:
        up_to, count = law.sizes[-1], len(law.sizes)
        for size, mean in zip(own.series.sizes[count:], own.series.means[count:], strict=True):
            gap = gaps.at(size, up_to) if gaps else math.nan
            through_gap = base.at(size, up_to) + gap if base else math.nan
            value = own.at(size, up_to) if math.isnan(through_gap) else through_gap
            cells = [int(up_to), int(size), math.exp(value), math.exp(mean), 100 * math.expm1(value - mean)]
            rows.append(
                dict(zip(BACKTEST_COLUMNS, [method.name, *cells], strict=True))
                | {"gap_error_points": 100 * (math.exp(gap) - math.exp(true_gaps.get(size, math.nan)))}
            )
    return rows


def backtest(ladder: Source | Ladder, *, baseline: str | None = None) -> pd.DataFrame:
    """How each method's smaller rungs predict each of its larger ones."""
    return _backtest(Predictor(as_ladder(ladder), baseline))


def _backtest(predictor: Predictor) -> pd.DataFrame:
    rows = [row for method in predictor.ladder.methods for row in _backtest_rows(predictor, method)]
    return pd.DataFrame(rows, columns=[*BACKTEST_COLUMNS, "gap_error_points"])


def extrapolation(
    ladder: Source | Ladder, to: float | str, baseline: str | None, confidence: float
) -> tuple[pd.DataFrame, str]:
    """The table, and the text that explains it."""
    size = parse_weights(to)
    predictor = Predictor(as_ladder(ladder), baseline, confidence)
    ties = predictor.ties(size)
    table = pd.DataFrame([_row(predictor, method, size, ties) for method in predictor.ladder.methods])
    if table["loss"].isna().all():
        reasons = table.groupby("note", sort=False)["method"].agg("; ".join)
        lines = "".join(f"\n  {names}: {reason}" for reason, names in reasons.items())
        raise InputError(f"the ladder gives no loss at {format_weights(size)} weights:{lines}")
    return table, summary(predictor.ladder, table, _backtest(predictor), ties)


def extrapolate(
    ladder: Source | Ladder,
    to: float | str,
    *,
    baseline: str | None = None,
    confidence: float = CONFIDENCE,
    quiet: bool = False,
) -> pd.DataFrame:
    """Each method's loss at `to` weights, with its interval, from runs, a CSV file or a table like one.

    A method for which the ladder does not reach that far has NaN and a note. If all do, it raises InputError.
    """
    table, text = extrapolation(ladder, to, baseline, confidence)
    if not quiet:
        print(text)
    return table
