"""A comparison in words, for a terminal or a page."""

import math
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from skerry.units import NUMBER, duration_unit, format_bytes, format_duration, format_exact_duration

# Scripts index `readable` by its column names, so a better heading goes here.
HEADINGS = {"sent a node": "sent per node"}
TRAFFIC_HEADINGS = {
    "sent_bytes": "sent a node",
    "received_bytes": "received",
    "between_regions_bytes": "between regions",
}
TEXT_COLUMNS = ("arm", "status", "network")


def _with_spread(row: pd.Series, name: str, decimals: int) -> str:
    mean, spread = row[name], row[f"{name}_std"]
    if math.isnan(mean):
        return "-"
    return f"{mean:,.{decimals}f}" + ("" if math.isnan(spread) else f" ± {spread:,.{decimals}f}")


def _duration_with_spread(row: pd.Series, name: str) -> str:
    mean, spread = row[name], row[f"{name}_std"]
    if math.isnan(spread):
        return format_duration(mean)
    if mean >= 60:
        return f"{format_duration(mean)} ± {format_duration(spread)}"
    factor, unit = duration_unit(mean)
    return f"{mean * factor:.1f} ± {spread * factor:.1f} {unit}"


def _decimals(value: float) -> int:
    """Enough for three digits."""
    return max(1, 2 - math.floor(math.log10(value))) if value > 0 else 1


def _within(row: pd.Series) -> tuple[str, str]:
    """The name and the heading of the column for the loss within a time."""
    seconds, clock = row["within_s"], row["clock"]
    return f"loss within {seconds:g} s {clock}", f"loss within {format_exact_duration(seconds)} {clock}"


def _spread_over_clients(columns: pd.Index) -> str | None:
    return next((name for name in ("accuracy", "loss") if f"final_{name}_spread" in columns), None)


def _cells(row: pd.Series) -> dict[str, str]:
    cells = {name: str(row[name]) for name in ("arm", "seeds", "status", "nodes")}
    if "parameters" in row:
        cells["weights"] = "-" if math.isnan(row["parameters"]) else f"{row['parameters']:,.0f}"
    cells["steps"] = f"{row['steps']:,}"
    if "from_step" in row:
        cells["from step"] = f"{row['from_step']:,}"
    if "rounds" in row:
        cells["rounds"] = f"{row['rounds']:,.0f}"
    for name in ("loss", "accuracy"):
        if f"final_{name}" in row:
            has_diverged = "diverged" in row["status"]
            cells[f"final {name}"] = "diverged" if has_diverged else _with_spread(row, f"final_{name}", 4)
    if spread := _spread_over_clients(row.index):
        cells[f"{spread} spread"] = _with_spread(row, f"final_{spread}_spread", 4)
    if "staleness" in row:
        cells["tokens"] = f"{row['tokens']:,}"
        cells["staleness"] = "-" if math.isnan(row["staleness"]) else f"{row['staleness']:.1f}"
    for name, heading in TRAFFIC_HEADINGS.items():
        if name in row:
            cells[heading] = "-" if math.isnan(row[name]) else format_bytes(row[name])
    if "cost" in row:
        cells["cost"] = "-" if math.isnan(row["cost"]) else f"{row['cost']:,.{_decimals(row['cost'])}f}"
    cells["tokens/s"] = "-" if math.isnan(row["tokens_per_s"]) else f"{row['tokens_per_s']:,.0f}"
    cells["simulated"] = format_duration(row["simulated_s"])
    if "target" in row:
        time = _duration_with_spread(row, "seconds_to_target")
        if row.get("target_score") == "accuracy":
            target, has_stayed, word = (
                f"accuracy {row['target']:g}",
                row["final_accuracy"] >= row["target"],
                "fell",
            )
        else:
            target, has_stayed, word = f"{row['target']:g}", row["final_loss"] <= row["target"], "rose"
        if not has_stayed:
            time += " (diverged later)" if "diverged" in row["status"] else f" ({word} again)"
        if "staleness" in row:
            cells[f"tokens to {target}"] = _with_spread(row, "tokens_to_target", 0)
        if "cost_to_target" in row:
            cells[f"cost to {target}"] = _with_spread(row, "cost_to_target", _decimals(row["cost_to_target"]))
        if "rounds" in row:
            cells[f"rounds to {target}"] = _with_spread(row, "rounds_to_target", int(row["seeds"] > 1))
        cells[f"{row['clock']} time to {target}"] = time if row["outcome"] == "reached" else row["outcome"]
    if "within_s" in row:
        cells[_within(row)[0]] = (
            _with_spread(row, "loss_within", 4) if row["outcome"] == "reached" else row["outcome"]
        )
    return cells


def readable(comparison: pd.DataFrame) -> pd.DataFrame:
    """The table of `compare` as text, with "not reached" and "diverged" in place of numbers."""
    says_nothing = {
        "parameters": comparison["parameters"].nunique(dropna=False) == 1,
        "received_bytes": np.allclose(comparison["received_bytes"], comparison["sent_bytes"]),
        "between_regions_bytes": not (comparison["between_regions_bytes"] > 0).any(),
    }
    shown = comparison.drop(columns=[name for name, is_idle in says_nothing.items() if is_idle])
    table = pd.DataFrame([_cells(row) for _, row in shown.iterrows()])
    if comparison["network"].nunique() > 1:
        table["network"] = list(comparison["network"])
    return table


def headings(comparison: pd.DataFrame) -> dict[str, str]:
    """What is printed over those columns of `readable` that have another name."""
    return HEADINGS | dict([_within(comparison.iloc[0])] if "within_s" in comparison else [])


def headed(comparison: pd.DataFrame) -> pd.DataFrame:
    """`readable` with the headings that are printed."""
    return readable(comparison).rename(columns=headings(comparison))


def notes(comparison: pd.DataFrame) -> list[str]:
    lines = []
    if comparison["network"].nunique() == 1:
        lines.append(f"Simulated on {comparison['network'].iloc[0]}.")
    if comparison["network"].str.contains("(auto)", regex=False).any():
        lines.append(
            "An automatic step time assumes 100 TFLOP/s. Give your own, as in --network.step-time 0.1s."
        )
    if (comparison["parameters"] == comparison["parameters"].iloc[0]).all():
        lines.append(f"The model has {comparison['parameters'].iloc[0]:,} weights.")
    if "from_step" in comparison:
        lines.append('Times, bytes, tokens and costs count from "from step". Steps and rounds count from 0.')
    if "target" in comparison:
        side = "above" if "target_score" in comparison else "below"
        lines.append(f"A time is that of the first evaluation at or {side} the target.")
    if "staleness" in comparison:
        lines.append("Staleness is the mean number of the server's updates during a node's round.")
    if spread := _spread_over_clients(comparison.columns):
        lines.append(f"The spread is the standard deviation of the final {spread} over the clients.")
    if "within_s" in comparison:
        lines.append("A loss within a time is that of the last evaluation by then.")
    if comparison["seeds"].max() > 1:
        lines.append("± is the standard deviation over seeds.")
    return lines


def aligned(table: pd.DataFrame, text_columns: Collection[str]) -> list[str]:
    """The lines of a table of text. All other columns are set to the right."""
    columns = []
    for name in table:
        cells = [name, *table[name]]
        pad = str.ljust if name in text_columns else str.rjust
        width = max(map(len, cells))
        columns.append([pad(cell, width) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def as_text(comparison: pd.DataFrame) -> str:
    return "\n".join([*aligned(headed(comparison), TEXT_COLUMNS), *notes(comparison)])


def _inert(cell: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    is_formula = isinstance(cell, str) and re.match(rf"(?![-+]{NUMBER}\Z)\s*[-+=@]", cell)
    return f"'{cell}" if is_formula else cell


def write_csv(table: pd.DataFrame, path: Path) -> None:
    table.map(_inert).to_csv(path, index=False)
