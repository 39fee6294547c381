"""Shows the board in a terminal, a notebook or a log."""

import math
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pandas as pd

from skerry.errors import InputError
from skerry.export.following import Folders, roots_of
from skerry.reading.folders import require_runs
from skerry.reading.run import METRICS
from skerry.units import format_bytes, format_duration
from skerry.watching.board import Board

BETWEEN_RUNS_S = 15  # that a sweep may take to start its next run
BAR_WIDTH = 10
NOT_LIVE = ("finished", "diverged", "stopped")


def _progress(step: float, steps: float) -> str:
    if math.isnan(steps):
        return "-" if math.isnan(step) else f"{step:,.0f}"
    filled = min(BAR_WIDTH, int(BAR_WIDTH * step / steps))
    return f"[{'#' * filled:.<{BAR_WIDTH}}] {step:,.0f}/{steps:,.0f}"


def _lines(table: pd.DataFrame) -> list[str]:
    def cells(column: str, spell: Callable[[float], str]) -> list[str]:
        return ["-" if math.isnan(value) else spell(value) for value in table[column].astype(float)]

    columns = {
        "run": [name if name.isprintable() else ascii(name) for name in table.index],
        "status": list(table["status"]),
        "progress": list(map(_progress, table["step"].astype(float), table["steps"].astype(float))),
        "loss": cells("loss", "{:.4f}".format),
        "validation": cells("validation_loss", "{:.4f}".format),
        "sent per node": cells("sent_bytes", format_bytes),
        "simulated": cells("simulated", format_duration),
        "left": cells("left", format_duration),
    }
    padded = []
    for place, (heading, texts) in enumerate(columns.items()):
        width = max(map(len, [heading, *texts]))
        padded.append([text.ljust(width) if place < 3 else text.rjust(width) for text in [heading, *texts]])
    return ["  ".join(row) for row in zip(*padded, strict=True)]


class _Terminal:
    def __init__(self) -> None:
        self._rows = 0

    def __call__(self, table: pd.DataFrame, is_last: bool) -> None:
        width, height = shutil.get_terminal_size()
        # What has scrolled off the screen cannot be redrawn, so the runs that have ended give way first.
        order = table.sort_values("status", key=lambda status: status.isin(NOT_LIVE), kind="stable").index
        shown = table
        while not is_last and len(shown) > 1 and _height(_lines(shown), width) > height - 2:
            shown = table[table.index.isin(order[: min(len(shown) - 1, height)])]
        lines = _lines(shown) + [f"and {len(table) - len(shown)} more"] * (len(shown) < len(table))
        print(f"\x1b[{self._rows}F\x1b[J" * (self._rows > 0) + "\n".join(lines), flush=True)
        self._rows = _height(lines, width)


def _height(lines: list[str], width: int) -> int:
    return sum(math.ceil(len(line) / width) for line in lines)


class _Notebook:
    def __init__(self) -> None:
        self._ipython: Any = sys.modules["IPython.display"]
        self._handle: Any = None

    def __call__(self, table: pd.DataFrame, is_last: bool) -> None:
        text = {"text/plain": "\n".join(_lines(table))}
        if self._handle is None:
            self._handle = self._ipython.display(text, raw=True, display_id=True)
        else:
            self._handle.update(text, raw=True)


class _Log:
    def __init__(self) -> None:
        self._last: list[str] = []

    def __call__(self, table: pd.DataFrame, is_last: bool) -> None:
        if (lines := _lines(table)) != self._last:
            print("\n" * bool(self._last) + "\n".join(lines), flush=True)
        self._last = lines


def watch(folders: Folders, *, every: float = 2, once: bool = False) -> pd.DataFrame:
    """Shows the runs in these folders every so many seconds, until none is running or you interrupt it.

    Returns the last table, whose times are in seconds. A run whose process has died has the status dead.
    """
    if not 0 < every < math.inf:
        raise InputError(f"every must be a number of seconds above 0, got {every}")
    roots = roots_of(folders)
    for root in roots:
        require_runs(root)
    board = Board(roots)
    show = _Notebook() if "ipykernel" in sys.modules else _Terminal() if sys.stdout.isatty() else _Log()
    table = board.table()
    with suppress(KeyboardInterrupt):
        while not once:
            may_grow = not all((root / METRICS).is_file() for root in roots)
            is_quiet = not 0 <= time.time() - board.changed_at < BETWEEN_RUNS_S
            if "running" not in set(table["status"]) and (is_quiet or not may_grow):
                break
            show(table, False)
            time.sleep(every)
            table = board.table()
    show(table, True)
    return table
