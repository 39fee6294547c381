"""Has the program list, plan and train the runs of a study that is being tuned."""

import os
import re
import tempfile
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from skerry.errors import InputError
from skerry.program.lanes import Lanes, serving
from skerry.program.launching import Listed, file_word, option_words
from skerry.program.process import DIVERGED, Ended, Event, launch
from skerry.reading.files import load
from skerry.reading.run import Run
from skerry.tuning.study_file import StudyFile

Settings = Mapping[str, str]
RETRY_S = 2
UNUSED = "unused"


def with_seed(name: str, seed: int) -> str:
    return re.sub(r"(?:^|(?<=,))run\.seed=[^,]*", f"run.seed={seed}", name)


class Program:
    def __init__(self, study: StudyFile, ranks: int) -> None:
        self.study = study
        self.ranks = ranks
        self._lanes: Lanes | None = None
        self._plans: dict[object, dict[str, str]] = {}
        self.weights: dict[str, int] = {}  # of each run that has been planned, by its name
        self._warnings: set[str] = set()

    @contextmanager
    def in_lanes(self, lane_size: int, options: Settings) -> Iterator[Lanes]:
        """Within this block the program stays running. `options` are those that choose the lanes' devices."""
        with serving(self.study.path, self.ranks, lane_size, option_words(dict(options))) as lanes:
            self._lanes = lanes
            yield lanes

    def listing(self, options: Settings, *, with_trunks: bool = True) -> list[Listed]:
        ended = self._sweep(["--list"], options, with_trunks)
        ended.check()
        return [Listed(run["number"], run["name"], run["trunk"]) for run in ended.all("listed")]

    def plan(self, run: Listed, settings: Settings, *, with_trunks: bool = False) -> dict[str, str]:
        """The options that the run would have on the search's seed. Idle ones are UNUSED."""
        if (key := (run.name, *settings.items())) not in self._plans:
            planned = self._planned(run, settings, with_trunks)
            self.weights[run.name] = planned["parameters"]
            plan = self._plans[key] = {
                name: UNUSED if planned["effects"][name] == UNUSED and name != "eval.every" else value
                for name, value in planned["options"].items()
            }
            # A federated run ends with a round, so its options do not state its last step.
            if planned["last_step"] is not None:
                plan["run.steps"] = str(planned["last_step"])
        return self._plans[key]

    def suits_lane(self, run: Listed, settings: Settings) -> bool:
        """Whether a lane has the memory for the run, and gives it the nodes of its plan on all the ranks."""
        planned = self._planned(run, settings, with_trunks=False)
        return (
            bool(planned["fits"]) and planned["options"]["run.nodes"] == self.plan(run, settings)["run.nodes"]
        )

    def _planned(self, run: Listed, settings: Settings, with_trunks: bool) -> Event:
        options = {**settings, "grid.run.seed": str(self.study.seed)}
        ended = self._sweep(["--only", str(run.number), "--dry-run"], options, with_trunks)
        ended.check()
        return ended.last("planned")

    def train(
        self,
        run: Listed,
        seed: int,
        out: Path,
        settings: Settings,
        stop_after: int | None = None,
        *,
        with_trunks: bool = False,
    ) -> Run:
        """Runs or resumes it under `out`. Diverging is no error."""
        options = {
            "grid.run.seed": str(seed),
            "run.out": str(out),
            "run.stop-after": str(stop_after or "none"),
        }
        # Another worker may be training the same trunk, or a killed tuner's run may still be saving.
        while True:
            ended = self._sweep(["--only", str(run.number)], {**settings, **options}, with_trunks)
            if not ended.all("busy"):
                break
            self._warn(f"waiting for another process to leave {out / with_seed(run.name, seed)}")
            time.sleep(RETRY_S)
        for text in ended.warnings(but=("overridden", "diverged")):
            self._warn(text)
        if ended.code != DIVERGED:
            ended.check()
        return load(out / with_seed(run.name, seed))

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            warnings.warn(text, stacklevel=2)

    def _sweep(self, flags: list[str], options: Settings, with_trunks: bool) -> Ended:
        """The program gets a copy with the study's folder and stem, which decide paths and run.out."""
        path = self.study.path
        try:
            handle, name = tempfile.mkstemp(prefix=f"{path.stem}.", suffix="-skerry-tune", dir=path.parent)
        except OSError as error:
            raise InputError(
                f"cannot write a scratch file beside {path} ({error.strerror}); "
                "copy the study to a folder of your own"
            ) from error
        copy = path.with_name(Path(name).name)
        try:
            with os.fdopen(handle, "w", encoding="utf-8", errors="surrogateescape") as file:
                file.write(self.study.text(with_trunks=with_trunks))
            words = ["sweep", file_word(copy), *flags, *option_words(self.study.options | dict(options))]
            ended = launch(words) if self._lanes is None else self._lanes.launch(words)
        finally:
            copy.unlink()
        for event in ended.events:
            if "message" in event:
                event["message"] = event["message"].replace(copy.name, path.name)
        return ended
