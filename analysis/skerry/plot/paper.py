"""Makes a finished plot fit a paper."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure, SubFigure
from matplotlib.legend import Legend
from matplotlib.text import Text

from skerry.errors import InputError
from skerry.plot.canvas import Picture, embedded_fonts, plain_legend
from skerry.plot.layout import LabelsApart, room_of
from skerry.plot.wrapping import unwrapped, wrap
from skerry.reading.stored import Folder

INCHES = {"column": 3.25, "page": 6.75}
LABEL_POINTS, SMALL_POINTS = 8, 7
NARROWEST_PANEL, LOWEST_PANEL = 1.5, 1.0  # inches; the width is with its labels, and the height without
MOST_STRETCHES = 8
Width = str | float


def _inches(width: Width) -> float:
    try:
        value = float(INCHES.get(str(width), width))
    except ValueError:
        value = math.nan
    if not 1.5 <= value <= 30:
        raise InputError(f"the width must be column, page, or 1.5 to 30 inches, got {width!r}")
    return value


def _move_below(figure: Figure, old: Legend) -> float:
    """Redraws a legend under the plots, in as many columns as fit. Returns its height in inches."""
    shown = [(handle, text) for handle, text in zip(old.legend_handles, old.texts, strict=True) if handle]
    entries = [(handle, unwrapped(text)) for handle, text in shown]
    look = {"fontsize": SMALL_POINTS, "title_fontsize": SMALL_POINTS, "columnspacing": 1}
    new = old
    for columns in range(min(len(entries), 6), 0, -1):
        new.remove()
        new = plain_legend(
            figure,
            entries,
            loc="outside lower center",
            ncols=columns,
            title=old.get_title().get_text(),
            **look,
        )
        for text, (_, earlier) in zip(new.texts, shown, strict=True):
            text.set_parse_math(earlier.get_parse_math())
        if new.get_window_extent().width <= figure.bbox.width - 0.1 * figure.dpi:
            break
    for text in new.texts:
        wrap(text, figure.bbox.width - 0.6 * figure.dpi)
    return float(new.get_window_extent().height / figure.dpi)


def _fold_panels(part: Figure | SubFigure, inches: float) -> int:
    """Breaks panels into as many rows as leave each enough width. Returns the number of rows."""
    panels = [ax for ax in part.axes if ax.get_subplotspec()]
    if len(panels) < 2:
        return 1
    rows = math.ceil(len(panels) / max(1, int(inches // NARROWEST_PANEL)))
    grid = part.add_gridspec(rows, math.ceil(len(panels) / rows))
    caption = panels[0].yaxis.label
    for place, ax in enumerate(panels):
        ax.set_subplotspec(grid[place])
        is_first = place % grid.ncols == 0
        ax.tick_params(labelleft=is_first)
        ax.set_ylabel(unwrapped(caption) * is_first, parse_math=caption.get_parse_math())
    return rows


def _lack_of_height(figure: Figure, engine: LabelsApart) -> float:
    """The inches that the labels have taken from the lowest panel."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        engine.execute(figure)
    if any("collapsed" in str(warning.message) for warning in caught):
        return LOWEST_PANEL
    heights = [room_of(ax).height for ax in figure.axes if ax.get_subplotspec()]
    return LOWEST_PANEL - min(heights, default=math.inf) / figure.dpi


def fit(figure: Figure, width: Width = "column") -> Figure:
    """Resizes a figure to be included unscaled, with 8-point text and the legend below. Returns it."""
    size = _inches(width)
    parts: Sequence[Figure | SubFigure] = list(figure.subfigs) or [figure]
    # A grid that the user has made stays as it is.
    rows = [_fold_panels(part, size) if isinstance(figure, Picture) else 1 for part in parts]
    if isinstance(figure, Picture) and figure.bands:
        figure.bands.set_height_ratios(rows)
    figure.set_layout_engine(engine := LabelsApart())
    figure.set_size_inches(size, min(max(2.1, 0.65 * size), 2.6) * len(rows) + 1.5 * (sum(rows) - len(rows)))
    for text in figure.findobj(Text):
        text.set_fontsize(SMALL_POINTS)
    for ax in figure.axes:
        ax.tick_params(which="both", labelsize=SMALL_POINTS)
        for axis in (ax.xaxis, ax.yaxis):
            axis.label.set_fontsize(LABEL_POINTS)
    legends = [*figure.legends, *(box for ax in figure.axes if (box := ax.get_legend()))]
    if len(legends) == 1:  # several would land on each other
        figure.set_figheight(figure.get_figheight() + _move_below(figure, legends[0]))
    for _ in range(MOST_STRETCHES if isinstance(figure, Picture) else 0):
        if (lack := _lack_of_height(figure, engine)) <= 0:
            break
        figure.set_figheight(figure.get_figheight() + sum(rows) * (lack + 0.05))
    figure.draw_without_rendering()
    return figure


def save(figure: Figure, path: Folder, width: Width | None = None) -> None:
    """Saves any figure with embedded TrueType fonts, having fitted it to `width` if that is given."""
    if width is not None:
        fit(figure, width)
    with embedded_fonts():
        figure.savefig(Path(path).expanduser(), dpi="figure" if width is None else 300)
