"""Ticks whose labels stay apart."""

import itertools
from collections.abc import Sequence
from typing import Any, cast

from matplotlib.axis import Axis
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator, Formatter, Locator, LogLocator, MaxNLocator, NullFormatter
from matplotlib.transforms import Bbox

from skerry.plot.wrapping import GAP_POINTS


class _RoundNumbers(Locator):
    """For a logarithmic axis of any span. matplotlib labels a short one by its crowded minor ticks."""

    def __call__(self) -> Sequence[float]:
        return self.tick_values(*cast(Axis, self.axis).get_view_interval())

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        usual = LogLocator()
        usual.set_axis(self.axis)
        return usual.nonsingular(v0, v1)

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        low, high = sorted((vmin, vmax))
        room = min(max(cast(Axis, self.axis).get_tick_space(), 3), 7)
        if high < 6 * low:
            return [x for x in MaxNLocator(room - 1, steps=[1, 2, 5, 10]).tick_values(low, high) if x > 0]
        for multiples in [(1, 2, 5), (1, 3), (1,)]:
            ticks = LogLocator(subs=multiples, numticks=1000).tick_values(low, high)
            if len(shown := [x for x in ticks if low <= x <= high]) <= room:
                return shown
        return LogLocator(numticks=room).tick_values(low, high)


def label_logarithmic(axis: Axis, spelling: Formatter | str) -> None:
    axis.set_major_locator(_RoundNumbers())
    axis.set_major_formatter(spelling)
    axis.set_minor_formatter(NullFormatter())


def shown_labels(axis: Axis, *, minor: bool = False) -> list[Text]:
    """The labels that will be drawn, in the order of their values."""
    low, high = sorted(axis.get_view_interval())
    slack = 1e-10 * (high - low)
    place = 0 if cast(Any, axis).axis_name == "x" else 1
    labels = [text for text in axis.get_ticklabels(minor=minor) if text.get_text()]
    inside = [text for text in labels if low - slack <= text.get_position()[place] <= high + slack]
    return sorted(inside, key=lambda text: text.get_position()[place])


def _boxes(labels: list[Text]) -> list[Bbox]:
    return [text.get_window_extent().padded(GAP_POINTS / 144 * text.figure.dpi) for text in labels]


def _collide(boxes: list[Bbox]) -> bool:
    return any(left.overlaps(right) for left, right in itertools.pairwise(boxes))


def stand_up(axis: Axis) -> bool:
    """Turns crowded labels that name one value each, since none should be left out. Says whether it did."""
    labels = shown_labels(axis)
    if not isinstance(axis.get_major_locator(), FixedLocator) or not _collide(_boxes(labels)):
        return False
    if labels[0].get_rotation() != 0:
        return False
    axis.set_tick_params(labelrotation=90)
    return True


def thin_out(axis: Axis, taken: list[Bbox]) -> list[Text]:
    """Hides labels until the rest are whole, apart and clear of `taken`, which they join. Returns those."""
    major, minor = shown_labels(axis), shown_labels(axis, minor=True)
    boxes, page = _boxes(major), axis.axes.figure.figure.bbox
    stride = next(n for n in itertools.count(1) if not _collide(boxes[::n]))
    hidden = [text for place, text in enumerate(major) if place % stride]
    for text, box in zip(major[::stride] + minor, boxes[::stride] + _boxes(minor), strict=True):
        own = text.get_window_extent()
        if own.count_overlaps(taken) or own.x0 < page.x0 or own.x1 > page.x1:
            hidden.append(text)
        else:
            taken.append(box)
    for text in hidden:
        text.set_visible(False)
    return hidden
