"""Breaks long labels into lines."""

import re

from matplotlib.text import Text

from skerry.maths import split_maths

GAP_POINTS = 3  # between two labels
BREAKS = re.compile(r"(?<= )(?! |[µm]?s\b)|(?<=,)(?=[^\s\d])")  # a duration keeps its unit


def unwrapped(text: Text) -> str:
    """What a text was before `wrap`, unless it has been given other words since."""
    before, now = str(text.get_label()), text.get_text()
    return before if before.split() and "".join(before.split()) == "".join(now.split()) else now


def length_of(text: Text) -> float:
    """In pixels, along its lines."""
    box = text.get_window_extent()
    return float(box.height if text.get_rotation() % 180 == 90 else box.width)


def _length(text: Text, words: str) -> float:
    text.set_text(words)
    return length_of(text)


def _pieces(text: Text, words: str, pixels: float) -> list[str]:
    """Each ends at a space or a comma, unless it would be too long. A formula stays whole."""
    pieces = []
    for place, part in enumerate(split_maths(words)):
        if place % 2 and (text.get_parse_math() or _length(text, part) <= pixels):
            pieces.append(part)
            continue
        for word in filter(None, BREAKS.split(part)):
            pieces += [word] if _length(text, word.strip()) <= pixels else re.findall(r"\\\$|.", word)
    return pieces


def wrap(text: Text, pixels: float) -> bool:
    """Breaks a text that is longer than this into lines, and says whether that changed it."""
    before, whole = text.get_text(), unwrapped(text)
    if not before or _length(text, before) <= pixels:
        return False
    lines = [""]
    for piece in _pieces(text, whole.replace("\n", " "), pixels):
        if lines[-1].strip() and _length(text, (lines[-1] + piece).strip()) > pixels:
            lines.append("")
        lines[-1] += piece
    text.set(text="\n".join(line.strip() for line in lines), label=whole)
    return text.get_text() != before
