"""Reads a ladder's losses from a CSV file, also as spreadsheets save one."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from skerry.errors import InputError
from skerry.ladders.ladder import Point
from skerry.reading.text import BLANKS, read_text
from skerry.units import NUMBER, parse_weights

REQUIRED = ("method", "parameters", "loss")
SEED_COLUMNS = ("seed", "run.seed", "repeat")
Rows = Iterator[tuple[str, list[str]]]  # each with its place


def _heading(cell: str) -> str:
    return cell.strip(BLANKS + "#\"'").lower()


def _split(text: str, separator: str, source: str) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            yield (
                f"{source}:{reader.line_num}",
                [unicodedata.normalize("NFKC", cell).strip(BLANKS) for cell in row],
            )
    except csv.Error as error:
        raise InputError(f"{source}:{reader.line_num}: {error}; save the table as CSV again") from error


def _find_table(text: str, source: str) -> tuple[list[str], Rows]:
    """The headings and the rows below them. The line of headings shows the separator, and ends any title."""
    for separator in ",;\t|":
        rows = _split(text, separator, source)
        for _, cells in rows:
            if set(REQUIRED) <= set(headings := list(map(_heading, cells))):
                return headings, rows
    raise InputError(f"{source} has no line that names the columns method, parameters and loss; add one")


def _real(text: str) -> float:
    """No loss and no setting is in the thousands with a separator, so a comma is the decimal sign."""
    return float(plain) if re.fullmatch(rf"\+?{NUMBER}", plain := text.replace(",", ".")) else math.nan


def _setting(text: str) -> str:
    """A spreadsheet may write 2 as 2.00."""
    return text if math.isnan(value := _real(text)) else f"{value:.15g}"


def _name(text: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    return re.sub(r"^'(?=[-+=@])", "", " ".join(text.split()))


def _point(place: str, cells: dict[str, str]) -> Point:
    method, parameters, loss = (cells.pop(column, "") for column in REQUIRED)
    if not method:
        raise InputError(f"{place}: the method is empty; name it in every row")
    try:
        weights = parse_weights(parameters)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    if not 0 < _real(loss) < math.inf:
        raise InputError(
            f"{place}: the loss must be a number above 0, got {loss!r}; correct it, or remove the row"
        )
    seed = ",".join(_setting(cells.pop(column)) for column in SEED_COLUMNS if column in cells)
    baseline = _name(cells.pop("baseline", ""))
    settings = {column: _setting(cell) for column, cell in cells.items()}
    return Point(_name(method), weights, _real(loss), place, seed, settings, baseline=baseline)


def _points(headings: list[str], rows: Rows, source: str) -> list[Point]:
    if twice := [name for name in headings if name and headings.count(name) > 1]:
        raise InputError(f"{source} has two columns named {twice[0]}; keep one")
    width = max(place for place, name in enumerate(headings) if name) + 1
    points = []
    for place, cells in rows:
        # A spreadsheet's #N/A or #REF! is no comment, and its row must not vanish.
        is_comment = bool(cells) and re.match(r"#(?!N/A|[A-Z/0]{3,7}[!?])", cells[0])
        if is_comment or not any(cells) or list(map(_heading, cells)) == headings:
            continue
        if any(cells[width:]):
            raise InputError(
                f"{place}: the row has more cells than there are columns; put quotes around a cell that "
                "holds the separator"
            )
        cells += [""] * (width - len(cells))
        points.append(
            _point(place, {name: cell for name, cell in zip(headings, cells, strict=False) if name})
        )
    if not points:
        raise InputError(f"{source} has no rows below its headings; add one for each method and size")
    return points


def read_points(path: Path) -> list[Point]:
    return _points(*_find_table(read_text(path, "the table"), str(path)), str(path))


def points_in(table: pd.DataFrame) -> list[Point]:
    return _points(*_find_table(table.to_csv(index=False), "the table"), "the table")
