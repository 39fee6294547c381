"""What a plan predicts."""

from pathlib import Path

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skerry.errors import InputError
from skerry.plot.canvas import axes, figure_of, legend
from skerry.plot.lines import marker, style
from skerry.plot.ticks import label_logarithmic
from skerry.program.launching import read_plan
from skerry.reading.stored import Folder
from skerry.units import DAY

NEEDED = {"strategy", "setting", "seconds", "cost", "loss", "low", "high"}


def plan(table: pd.DataFrame | Folder, *, ax: Axes | None = None) -> Figure:
    """The predicted loss against the days of training, for each row of a plan that has one and fits."""
    if not isinstance(table, pd.DataFrame):
        table = read_plan(Path(table).expanduser())
    if not NEEDED.issubset(table.columns):
        raise InputError("the table is not that of a plan with losses; give skerry plan a plan.ladder")
    if (rows := table[table["loss"].notna()]).empty:
        raise InputError("no row of the plan has a loss; the notes below its table say why")
    if "fits" in rows and (rows := rows[rows["fits"].astype(str).str.lower() != "false"]).empty:
        raise InputError(
            "no row with a loss fits in its nodes' memory; raise network.gpus or pipeline.stages"
        )
    ax = axes(ax)
    entries: list[tuple[Artist, str]] = []
    for number, row in enumerate(rows.itertuples()):
        days, colour = row.seconds / DAY, style(number)["color"]
        ax.vlines(days, row.low, row.high, color=colour, linewidth=1)
        (point,) = ax.plot(days, row.loss, linestyle="", color=colour, marker=marker(number)["marker"])
        cost = "" if pd.isna(row.cost) else f"cost {row.cost:{',.0f' if row.cost >= 100 else '.3g'}}"
        details = "; ".join(filter(None, [row.setting, cost]))
        entries.append((point, f"{row.strategy} ({details})" if details else row.strategy))
    if rows["seconds"].max() > 8 * rows["seconds"].min():
        ax.set_xscale("log")
        label_logarithmic(ax.xaxis, "{x:g}")
    ax.set_xlabel("days")
    ax.set_ylabel("predicted loss, with its interval")
    ax.grid(alpha=0.3)
    legend(ax, entries)
    return figure_of(ax)
