"""Keeps labels apart each time that a figure is drawn, since only then is its size known."""

import warnings
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from skerry.plot.ticks import stand_up, thin_out
from skerry.plot.wrapping import GAP_POINTS, unwrapped, wrap

ROUNDS = 4  # in which labels make way; each leaves the axes another size
SHORTEST_LINE = 0.6  # inches


def room_of(ax: Axes) -> Bbox:
    """In pixels. A square heat map may fill less."""
    return ax.get_position(original=True).transformed(ax.figure.transSubfigure)


def parts_of(figure: Figure) -> list[Figure | SubFigure]:
    return [figure, *figure.subfigs]


def _captions(ax: Axes) -> list[Text]:
    return [ax.title, ax.xaxis.label, ax.yaxis.label]


class LabelsApart(ConstrainedLayoutEngine):
    """matplotlib's layout, which also wraps long captions, and turns or thins out crowded ticks' labels."""

    def __init__(self) -> None:
        super().__init__()
        self._hidden: list[Text] = []
        self._turned: list[Axes] = []

    def execute(self, fig: Figure) -> Any:
        self._start_afresh(fig)
        # The slack around a square heat map would pass for room for its labels, and then shrink.
        aspects = {ax: ax.get_aspect() for ax in fig.axes if ax.images and ax.get_adjustable() == "box"}
        for ax in aspects:
            ax.set_aspect("auto")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "constrained_layout not applied")  # the labels may yet make way
            for _ in range(ROUNDS):
                super().execute(fig)
                if not sum(self._make_way(ax, fig.dpi) for ax in fig.axes):
                    break
        grids = super().execute(fig)
        for ax, aspect in aspects.items():
            ax.set_aspect(aspect)
        taken: list[Bbox] = []
        for ax in fig.axes:
            ax.apply_aspect()
            for axis in (ax.xaxis, ax.yaxis) if ax.axison and ax.name == "rectilinear" else ():
                self._hidden += thin_out(axis, taken)
        return grids

    def _start_afresh(self, fig: Figure) -> None:
        for text in self._hidden:
            text.set_visible(True)
        for ax in self._turned:
            ax.tick_params(axis="x", labelrotation=0)
        self._hidden, self._turned = [], []
        for text in (text for ax in fig.axes for text in _captions(ax)):
            text.set_text(unwrapped(text))
        for part in parts_of(fig):
            for text in (text for text in part.texts if text.get_text() == part.get_suptitle()):
                text.set_text(unwrapped(text))
                wrap(text, 0.95 * part.bbox.width)

    def _make_way(self, ax: Axes, dpi: float) -> bool:
        """Returns whether anything has changed."""
        room = room_of(ax)
        lengths = (room.width, room.width, room.height)
        changes = [
            wrap(text, max(length, SHORTEST_LINE * dpi))
            for text, length in zip(_captions(ax), lengths, strict=True)
        ]
        if stand_up(ax.xaxis):
            self._turned.append(ax)
            changes.append(True)
        # A factor such as 1e6 stands at the end of the caption's line.
        factor = ax.xaxis.get_offset_text()
        if factor.get_text() and ax.xaxis.labelpad < (
            pad := factor.get_fontproperties().get_size() + 2 * GAP_POINTS
        ):
            ax.xaxis.labelpad = pad
            changes.append(True)
        return any(changes)
