"""An extrapolation in words."""

import math

import pandas as pd

from skerry.comparing.tables import aligned
from skerry.ladders.budgets import budget_of
from skerry.ladders.ladder import Ladder
from skerry.units import format_weights


def _number(value: float, form: str, unit: str = "") -> str:
    return "-" if math.isnan(value) else f"{value:{form}}{unit}"


def _span(low: float, high: float, form: str, unit: str = "") -> str:
    return "-" if math.isnan(low) else f"{low:{form}}{unit} to {high:{form}}{unit}"


def _predictions(table: pd.DataFrame) -> list[str]:
    rows = []
    for row in table.itertuples():
        cells = {
            "method": row.method,
            "rungs": str(row.rungs),
            "largest": format_weights(row.largest),
            "loss": _number(row.loss, ".4f"),
            f"{100 * row.confidence:g}% interval": _span(row.low, row.high, ".4f"),
        }
        if table["baseline"].any():
            cells |= {
                "baseline": row.baseline or "-",
                "gap": _number(row.gap_percent, "+.2f", "%"),
                "its interval": _span(row.gap_low, row.gap_high, "+.2f", "%"),
            }
        rows.append(cells | {"floor": _number(row.floor, ".3f"), "exponent": _number(row.exponent, ".3f")})
    return aligned(pd.DataFrame(rows), ("method", "baseline"))


def _backtest(errors: pd.DataFrame) -> list[str]:
    """A row for each fit, and a column for each rung that it predicts."""
    rows: dict[tuple[str, int], dict[str, str]] = {}
    blank = {format_weights(size): "" for size in sorted(set(errors["parameters"]))}
    for row in errors.itertuples():
        start = {"method": row.method, "fitted up to": format_weights(row.fitted_up_to)} | blank
        gap = "" if math.isnan(row.gap_error_points) else f" ({row.gap_error_points:+.2f})"
        cells = rows.setdefault((row.method, row.fitted_up_to), start)
        cells[format_weights(row.parameters)] = f"{row.error_percent:+.2f}%{gap}"
    in_brackets = ", and in brackets that of its gap in percentage points" * any(
        errors["gap_error_points"].notna()
    )
    return [
        f"Backtest: the error of each larger rung's loss{in_brackets}.",
        *aligned(pd.DataFrame(rows.values()), ("method",)),
    ]


def _assumptions(ladder: Ladder) -> list[str]:
    budgets = {str(budget_of(method) or "") for method in ladder.methods if len(method.rungs) > 1}
    budget = f", on {min(budgets)}" if len(budgets) == 1 and min(budgets) else ""
    lines = [f"A loss is that of one run which is trained and tuned as the rungs were{budget}."]
    if ladder.is_of_runs and not budget:
        lines.append(
            "Warning: the runs' lengths follow no one rule; give them all one run.tokens-per-weight."
        )
    if all(len(rung) == 1 for method in ladder.methods for rung in method.rungs.values()):
        lines.append("Each rung has one seed, so only the backtest shows the noise.")
    return lines


def summary(ladder: Ladder, table: pd.DataFrame, errors: pd.DataFrame, ties: list[tuple[str, str]]) -> str:
    lines = [f"Predicted at {format_weights(table['parameters'].iloc[0])} weights:", *_predictions(table), ""]
    lines += [*_backtest(errors), ""]
    for row in table[table["note"] != ""].itertuples():
        lines.append(f"No {'loss' if math.isnan(row.loss) else 'gap'} for {row.method}: {row.note}.")
    for name in dict.fromkeys(first for first, _ in ties):
        others = " or ".join(second for first, second in ties if first == name)
        lines.append(f"At this size, {name} cannot be told apart from {others}.")
    return "\n".join(lines + _assumptions(ladder))
