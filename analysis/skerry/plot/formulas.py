"""Draws the formulas in a figure's labels, for those who ask."""

import base64
import io
from html import escape

from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser, math_to_image
from matplotlib.text import Text

from skerry.errors import InputError
from skerry.maths import split_maths
from skerry.plot.wrapping import length_of, unwrapped, wrap


def _require_drawable(words: str) -> None:
    for formula in split_maths(words)[1::2]:
        try:
            MathTextParser("path").parse(formula)
        except ValueError as error:
            reason = str(error).strip().splitlines()[-1]
            raise InputError(
                f"cannot draw the formula {formula} ({reason}); "
                r"use matplotlib's subset of LaTeX, and \$ for a dollar sign"
            ) from error


def typeset(figure: Figure) -> Figure:
    """Draws what stands between two $ in the figure's labels as maths. Returns the figure."""
    texts = figure.findobj(Text)
    for text in texts:
        _require_drawable(unwrapped(text))
    for text in texts:
        is_wrapped = text.get_text() != unwrapped(text)
        room = length_of(text) if is_wrapped else 0
        text.set(text=unwrapped(text), parse_math=True)
        if is_wrapped:  # a break may have been inside a formula
            wrap(text, room)
    return figure


def as_html(words: str) -> str:
    """Each formula becomes a picture, since a page can draw none without a script."""
    _require_drawable(words)
    parts = []
    for place, part in enumerate(split_maths(words)):
        if place % 2 == 0:
            parts.append(escape(part.replace(r"\$", "$")))
            continue
        depth = math_to_image(part, image := io.BytesIO(), format="svg")
        source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
        look = f"display: inline; margin: 0; vertical-align: {-depth:.1f}pt"
        parts.append(f'<img alt="{escape(part)}" style="{look}" src="{source}">')
    return "".join(parts)
