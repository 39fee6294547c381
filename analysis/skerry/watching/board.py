"""Where each run in some folders stands."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from skerry.errors import InputError
from skerry.reading.files import load, printable
from skerry.reading.folders import find_runs
from skerry.reading.run import METRICS, Run
from skerry.units import parse_seconds
from skerry.watching.liveness import is_dead

Stamp = tuple[int, int]
COLUMNS = ["status", "step", "steps", "loss", "validation_loss", "sent_bytes", "simulated", "wall", "left"]


def _planned_steps(run: Run) -> float:
    """NaN if only a loss or a time ends it."""
    steps = str(run.attributes.get("planned_steps", run.config.get("run.steps")))
    return float(steps) if steps.isdigit() and int(steps) > 0 else math.nan


def _seconds_left(run: Run) -> float:
    """At the pace of the later half of its steps, to the first of its two limits."""
    recent = pd.DataFrame(
        {
            name: run.arrays[path]
            for name, path in {"step": "train/step", "simulated": "time/simulated"}.items()
        },
        index=run.arrays["time/wall"],
    ).iloc[max(0, len(run.arrays["train/step"]) // 2 - 1) :]
    if len(recent) < 2:
        return math.nan
    limit = run.config.get("run.stop-at-time")
    limit_s = parse_seconds(str(limit)) if limit else 0
    ends = pd.Series({"step": _planned_steps(run), "simulated": limit_s or math.nan})
    pace = (recent.iloc[-1] - recent.iloc[0]) / (recent.index[-1] - recent.index[0])
    return float(((ends - recent.iloc[-1]) / pace[pace > 0]).clip(lower=0).min())


def _figures(run: Run) -> dict[str, object]:
    def last(table: pd.DataFrame, column: str) -> float:
        return float(table[column].iloc[-1]) if len(table) and column in table else math.nan

    steps = run.steps
    scored = steps if run.status == "diverged" else steps.dropna(subset="loss")
    return {
        "status": run.status,
        "step": run.last_step,
        "steps": run.last_step if run.status == "finished" else _planned_steps(run),
        "loss": last(scored, "loss"),
        "validation_loss": last(run.evaluations, "global_loss"),
        **{name: last(steps, name) for name in ("sent_bytes", "simulated", "wall")},
        "left": _seconds_left(run) if run.status == "running" else math.nan,
    }


def _stamp(folder: Path) -> Stamp:
    file = (folder / METRICS).stat()
    return file.st_mtime_ns, file.st_ino


@dataclass(frozen=True)
class _Seen:
    stamp: Stamp
    figures: dict[str, object]
    live: Run | None  # only a live run is kept in memory


class Board:
    """Reads a run again only once it has changed."""

    def __init__(self, roots: list[Path]) -> None:
        self._roots = roots
        self._seen: dict[Path, _Seen] = {}

    @property
    def changed_at(self) -> float:
        """When a run last wrote its metrics, as time.time() counts."""
        return max((seen.stamp[0] / 1e9 for seen in self._seen.values()), default=0)

    def table(self) -> pd.DataFrame:
        folders = list(dict.fromkeys(folder for root in self._roots for folder in find_runs(root)))
        shared = os.path.commonpath([folder.parent for folder in folders or self._roots])
        rows = {printable(folder.relative_to(shared)): self._row(folder) for folder in folders}
        return pd.DataFrame(list(rows.values()), pd.Index(rows, name="run"), COLUMNS)

    def _row(self, folder: Path) -> dict[str, object]:
        try:
            stamp = _stamp(folder)
            if folder not in self._seen or self._seen[folder].stamp != stamp:
                run = load(folder)
                self._seen[folder] = _Seen(stamp, _figures(run), run if run.status == "running" else None)
            seen = self._seen[folder]
            if seen.live is not None and is_dead(seen.live) and _stamp(folder) == stamp:
                return seen.figures | {"status": "dead", "left": math.nan}
        except (
            InputError,
            OSError,
        ):  # one damaged run, or one that is being replaced, must not hide the rest
            return {"status": "unreadable"}
        return seen.figures
