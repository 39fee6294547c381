"""What all plots share."""

import io
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, SubFigure
from matplotlib.gridspec import GridSpec
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from skerry.plot.layout import LabelsApart
from skerry.plot.wrapping import wrap
from skerry.reading.run import Run

Entries = Sequence[tuple[Artist, str]]
LEGEND_ROWS = 18
LONGEST_NAME = 6  # inches in a legend
TRUNK: dict[str, Any] = {"color": "0.25", "zorder": 2.5}
BRANCH_POINT: dict[str, Any] = {"color": "0.2", "linestyle": "--", "linewidth": 0.8}


def embedded_fonts() -> AbstractContextManager[None]:
    """Publishers refuse the Type 3 fonts that matplotlib writes by default."""
    return matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42})


def marker_for(points: int) -> str | None:
    return "." if points <= 25 else None


def no_line() -> Line2D:
    """The handle of a legend's entry that is only text."""
    return Line2D([], [], linestyle="")


class Picture(Figure):
    """A figure that a notebook shows, and that pyplot does not keep alive."""

    def __init__(self, width: float = 8, height: float = 4) -> None:
        super().__init__(figsize=(width, height), dpi=120, layout=LabelsApart())
        FigureCanvasAgg(self)  # keeps one renderer for measuring labels
        self.bands: GridSpec | None = None

    def split(self, count: int) -> list[SubFigure]:
        """Bands above each other, each with panels of its own."""
        self.bands = self.add_gridspec(count, 1)
        return [self.add_subfigure(self.bands[row]) for row in range(count)]

    def savefig(self, *arguments: Any, **keywords: Any) -> None:
        with embedded_fonts():
            super().savefig(*arguments, **keywords)

    def _repr_png_(self) -> bytes:
        return png(self)


def png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()


def axes(given: Axes | None) -> Axes:
    return given or Picture().add_subplot()


def figure_of(ax: Axes) -> Figure:
    return ax.figure.figure


def mark_branch(ax: Axes, x: float) -> None:
    if np.isfinite(x):
        ax.axvline(x, **BRANCH_POINT)


def trunk_entries(runs: Sequence[Run]) -> list[tuple[Artist, str]]:
    if not any(run.trunk for run in runs):
        return []
    return [(Line2D([], [], **TRUNK), "trunk"), (Line2D([], [], **BRANCH_POINT), "branch point")]


def label(ax: Axes, entries: Entries) -> None:
    """Makes `ax.get_legend_handles_labels()` give these, so that users can draw a legend of their own."""
    for artist, name in entries:
        artist.set_label(name)
        if artist.axes is None and isinstance(artist, Line2D):
            ax.add_line(artist)


def plain_legend(parent: Axes | Figure, entries: Entries, **look: Any) -> Legend:
    handles = [artist for artist, _ in entries]
    # A shorter line would not show its dashes beside its marker.
    box = parent.legend(handles, [""] * len(entries), frameon=False, alignment="left", handlelength=3, **look)
    # Set this way, a name with a leading _ or a pair of $ stays as it is, also before matplotlib 3.10.
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        text.set(text=name, parse_math=False)
    return box


def legend(ax: Axes, entries: Entries, keys: Entries = (), *, spread: str | None = None) -> None:
    """`keys` explain marks that all lines share, and `spread` names what shows the seeds' range."""
    label(ax, entries)
    box = plain_legend(
        ax,
        [*entries, *keys],
        loc="upper left",
        bbox_to_anchor=(1, 1),
        title=f"{spread}: range of seeds" if spread else None,
        title_fontsize="small",
        fontsize="small",
        ncols=1 + (len(entries) - 1) // LEGEND_ROWS,
    )
    if isinstance(figure := figure_of(ax), Picture):
        for text in box.texts:
            wrap(text, LONGEST_NAME * figure.dpi)
        # Long names must not squeeze the plot.
        width, height = (pixels / figure.dpi for pixels in box.get_window_extent().size)
        figure.set_figwidth(figure.get_figwidth() + max(0, width - 2))
        figure.set_figheight(max(figure.get_figheight(), (height + 1) * max(1, len(figure.subfigs))))


def title(ax: Axes, run: Run, remark: str = "") -> None:
    ax.set_title((run.label or run.name) + remark, parse_math=False, fontsize="medium")


def name_network(ax: Axes, descriptions: set[str]) -> None:
    text = min(descriptions) if len(descriptions) == 1 else "networks or step times differ between arms"
    ax.set_title(text, parse_math=False, fontsize="small")
