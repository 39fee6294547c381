"""Trains and plans runs and studies from Python."""

import numbers
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from skerry.errors import InputError
from skerry.program.process import DIVERGED, Ended, launch
from skerry.reading.files import load, printable
from skerry.reading.run import Run
from skerry.reading.stored import Folder

Options = Mapping[str, object]


@dataclass(frozen=True)
class Listed:
    """A run of a study."""

    number: int
    name: str
    trunk: int | None  # the number of the run that it starts from


def option_text(key: str, value: object) -> str:
    """A Python value as the program's options spell it."""
    if value is None:
        return "none"
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, Run):
        return str(value.folder)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, str | numbers.Real):
        return str(value)
    if not isinstance(value, Iterable) or isinstance(value, bytes | Mapping):
        raise InputError(f"{key} takes text, a number, a bool, a path or a list of them, got {value!r}")
    items = [option_text(key, item) for item in value]
    if not any("," in item for item in items):
        return ",".join(items)
    if not key.startswith("grid."):
        raise InputError(f"the items of {key} cannot hold commas or be lists, got {value!r}")
    return "|".join(items) + "|"  # the last bar keeps a lone item whole


def option_words(options: Options | None) -> list[str]:
    if not isinstance(options, Mapping | None):
        raise InputError(f'options must be a dict, such as {{"diloco.lr": 0.4}}, got {options!r}')
    for key in options or {}:
        if not isinstance(key, str) or not re.fullmatch(r"\w[^=\s]*\.[^=\s]+", re.sub(r",\s+", ",", key)):
            raise InputError(f'an option needs its section and no dashes, as in "run.steps", got {key!r}')
    words = []
    for key, value in (options or {}).items():
        text = option_text(key, value)
        words += [f"--{key}={text}"] if text.startswith("--") else [f"--{key}", text]
    return words


def file_word(path: Folder) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a config is the path of a file, and options go in options={{...}}; got {path!r}")
    text = str(Path(path).expanduser())
    return f"./{text}" if text.startswith("-") else text


def _launch(
    command: str, files: Iterable[Folder], options: Options | None, ranks: int, overwrite: bool, quiet: bool
) -> Ended:
    # The program writes to a file here, so it cannot tell that someone is watching.
    is_watched = not quiet and (sys.stdout.isatty() or "ipykernel" in sys.modules)
    words = [command, *map(file_word, files), *(["--run.progress", "bar"] if is_watched else [])]
    ended = launch([*words, *option_words(options), *["--overwrite"] * bool(overwrite)], ranks, quiet=quiet)
    for text in ended.warnings() if quiet else []:
        warnings.warn(text, stacklevel=3)
    return ended


def train(
    *configs: Folder,
    options: Options | None = None,
    ranks: int = 1,
    overwrite: bool = False,
    quiet: bool = False,
) -> Run:
    """Runs or resumes `skerry train`. An interrupt writes a checkpoint before it raises KeyboardInterrupt.

    Raises InputError for bad options, and DivergedError, StoppedError or RunError if the run ends early.
    """
    ended = _launch("train", configs, options, ranks, overwrite, quiet)
    ended.check()
    return load(ended.last("opened")["folder"])


def sweep(
    study: Folder,
    *,
    options: Options | None = None,
    ranks: int = 1,
    overwrite: bool = False,
    quiet: bool = False,
) -> list[Run]:
    """Like `train`, for a study. A run that diverges is a result, and is returned with the others."""
    ended = _launch("sweep", [study], options, ranks, overwrite, quiet)
    if ended.code != DIVERGED:
        ended.check()
    # The study's folder may also hold runs that the study no longer has.
    runs = []
    for listed in ended.all("listed"):
        name = printable(listed["name"])
        if listed["status"] == "new":
            warnings.warn(f"{name} was left out, since its trunk did not get that far", stacklevel=2)
        else:
            runs.append(replace(load(listed["folder"]), name=name))
    return runs


def calibrate(
    *configs: Folder,
    out: Folder,
    options: Options | None = None,
    ranks: int = 1,
    overwrite: bool = False,
    quiet: bool = False,
) -> Path:
    """Runs `skerry calibrate` on this host, and returns `out`, which is a config for `plan` and `train`."""
    words = ["calibrate", *map(file_word, configs), *option_words(options), "--out", file_word(out)]
    launch([*words, *["--overwrite"] * bool(overwrite)], ranks, quiet=quiet).check()
    return Path(out).expanduser()


def plan(*configs: Folder, options: Options | None = None, quiet: bool = False) -> pd.DataFrame:
    """The table of `skerry plan`, with a row per strategy or run. With plan.ladder, it has losses too."""
    with tempfile.TemporaryDirectory(prefix="skerry-") as scratch:
        csv = Path(scratch, "plan.csv")
        words = ["plan", *map(file_word, configs), *option_words(options), "--csv", str(csv)]
        launch(words, quiet=quiet).check()
        return read_plan(csv)


def read_plan(csv: Path) -> pd.DataFrame:
    types = {"strategy": str, "setting": str, "method": str, "fits": "boolean"}
    optional = "fits node_cost egress_cost cost loss low high gap_percent gap_low gap_high"
    blanks = {name: [""] for name in optional.split()}
    try:
        return pd.read_csv(
            csv, dtype=types, keep_default_na=False, na_values=blanks, float_precision="round_trip"
        )
    except ValueError as error:
        raise InputError(f"cannot read {csv} ({error}); name a file that skerry plan --csv wrote") from error
