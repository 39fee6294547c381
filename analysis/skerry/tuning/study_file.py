"""Takes the tuner's own lines out of a study. The program reads all the others."""

import difflib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from skerry.comparing.goals import Goal
from skerry.errors import InputError
from skerry.program.launching import Options, option_text
from skerry.reading.text import BLANKS, read_text
from skerry.tuning.defaults import default_ranges
from skerry.tuning.ranges import Range, parse_range
from skerry.units import parse_weights

TUNE_KEYS = (
    "tune.target",
    "tune.target-accuracy",
    "tune.within",
    "tune.budget",
    "tune.seed",
    "tune.defaults",
    "tune.up-to",
)
# Varying these would change the question, and not the method.
NOT_TUNED = re.compile(r"run\.(?!nodes|precision).*|(eval|network|failures|checkpoint|grid|study|tune)\..*")
HEADING = re.compile(r"\[([^\]]*)\]")
ENTRY = re.compile(r"([^#;=:][^=:]*)[=:](.*)")


@dataclass(frozen=True)
class Entry:
    text: str
    place: str


@dataclass
class Source:
    """What the study, one of its arms or the command line says, by full key."""

    entries: dict[str, Entry] = field(default_factory=dict)

    def under(self, prefix: str) -> dict[str, Entry]:
        return {
            key.removeprefix(prefix): each for key, each in self.entries.items() if key.startswith(prefix)
        }


def _keyword(text: str) -> str:
    return text.strip(BLANKS).lower().replace("_", "-")


def _value(text: str) -> str:
    text = re.split(r"\s[#;]", text)[0].strip(BLANKS)
    return re.sub("^[\"'\u201c\u2018](.*)[\"'\u201d\u2019]$", r"\1", text)


def _read_lines(path: Path) -> list[str]:
    return re.split(r"\r\n?|\n", read_text(path, "the study", errors="surrogateescape"))


class StudyFile:
    """A study with [tune] and [range], and the command line laid over it."""

    def __init__(self, path: Path, options: Options) -> None:
        self.path = path
        self._lines = _read_lines(path)
        self._from_lines: set[int] = set()
        self._study, self._flags = Source(), Source()
        self.arms: dict[str, Source] = {}
        self._scan()
        for key, value in options.items():
            self._flags.entries[_keyword(key)] = Entry(option_text(key, value), "the command line")
        self.options = {
            key: entry.text
            for key, entry in self._flags.entries.items()
            if not key.startswith(("tune.", "range."))
        }
        self._defaults: dict[str, dict[str, Range]] = {}
        self._check()
        self.wants_defaults = self._read_defaults()
        self.goal = self._read_goal()
        self.budget = self._number("budget", 10)
        self.seed = int(self._number("seed", 0))
        self.up_to = self._read_up_to()

    def text(self, *, with_trunks: bool) -> str:
        """The study for the program, with every line in its place, so that its messages fit the file."""
        hidden = set() if with_trunks else self._from_lines
        return "\n".join("" if number in hidden else line for number, line in enumerate(self._lines))

    def ranges(self, arm: str) -> dict[str, Range]:
        """Precedence, highest first: command line, arm, study. Setting an option removes an earlier range."""
        ranges = self._defaults.get(arm, {})
        for source in (self._study, self.arms.get(arm, Source()), self._flags):
            ranges = {key: value for key, value in ranges.items() if key not in source.entries}
            for key, entry in source.under("range.").items():
                ranges[key] = parse_range(entry.text, f"{entry.place}: the range of {key}")
        return ranges

    def add_defaults(self, arm: str, used: Mapping[str, str]) -> None:
        """Gives the arm the default ranges of those options, below all that the study says."""
        axes = self._axes()
        self._defaults.setdefault(arm, {}).update(
            {key: value for key, value in default_ranges(used).items() if key not in axes}
        )

    def grid_lines(self) -> list[list[str]]:
        """The options that each line of a grid varies together."""
        return [
            [key.strip(BLANKS).removeprefix("grid.") for key in keys.split(",")]
            for source in [self._study, *self.arms.values(), self._flags]
            for keys in source.under("grid.")
        ]

    def _axes(self) -> set[str]:
        return {key for keys in self.grid_lines() for key in keys}

    def _read_up_to(self) -> int | None:
        entry = (self._study.under("tune.") | self._flags.under("tune.")).get("up-to")
        if entry is None or entry.text.lower() == "none":
            return None
        try:
            return parse_weights(entry.text)
        except InputError as error:
            raise InputError(f"{entry.place}: tune.up-to: {error}") from None

    def _read_defaults(self) -> bool:
        has_ranges = any([self.ranges(arm) for arm in self.arms or [""]])
        if (entry := (self._study.under("tune.") | self._flags.under("tune.")).get("defaults")) is None:
            return not has_ranges
        if entry.text.lower() not in ("true", "false"):
            raise InputError(f"{entry.place}: tune.defaults must be true or false, got {entry.text!r}")
        if entry.text.lower() == "false" and not has_ranges:
            self.refuse_no_ranges()
        return entry.text.lower() == "true"

    def refuse_no_ranges(self) -> None:
        raise InputError(
            f"{self.path} has nothing to tune; under [range], add one such as optim.lr = 1e-4 .. 1e-2 log"
        )

    def _scan(self) -> None:
        source, section = self._study, ""
        for number, line in enumerate(line.strip(BLANKS) for line in list(self._lines)):
            place = f"{self.path}:{number + 1}"
            if heading := HEADING.match(line):
                arm = re.fullmatch(r"arm[\s.:](.*)", heading[1].strip(BLANKS), re.I)
                source = self.arms.setdefault(arm[1].strip(BLANKS), Source()) if arm else self._study
                section = "" if arm else _keyword(heading[1])
                if section in ("ranges", "tuning"):
                    raise InputError(f"{place}: the sections are named [range] and [tune], got {heading[0]}")
            elif found := ENTRY.fullmatch(line):
                key = _keyword(found[1])
                if section in ("range", "grid") or (section and "." not in key):
                    key = f"{section}.{key}"
                entry = Entry(_value(found[2]), place)
                earlier = source.entries.setdefault(key, entry)
                if key.startswith(("tune.", "range.")):
                    if earlier.text != entry.text:
                        raise InputError(
                            f"{place}: {key} is already set at {earlier.place}; keep one of the two"
                        )
                    self._lines[number] = ""
                elif key == "from":
                    self._from_lines.add(number)

    def _check(self) -> None:
        sources = [self._study, *self.arms.values(), self._flags]
        for source in sources:
            for key, entry in source.under("tune.").items():
                if source is not self._study and source is not self._flags:
                    raise InputError(f"{entry.place}: all arms share tune.{key}; move it under [tune]")
                if f"tune.{key}" not in TUNE_KEYS:
                    near = difflib.get_close_matches(f"tune.{key}", TUNE_KEYS, 1, 0.8) or TUNE_KEYS
                    raise InputError(f"{entry.place}: unknown option tune.{key}; use {', '.join(near)}")
            for key, entry in source.under("range.").items():
                if "." not in key:
                    raise InputError(f"{entry.place}: the range of {key} needs its section, as in optim.lr")
                if NOT_TUNED.fullmatch(key):
                    raise InputError(
                        f"{entry.place}: {key} cannot be tuned; list its values under [grid] instead"
                    )
                if key in self._axes():
                    raise InputError(
                        f"{entry.place}: {key} has a range and is in a grid; keep one of the two"
                    )
        if "run.seed" in self.options:
            raise InputError(
                "the search's seed is tune.seed, and the winners' are grid.run.seed; set one of those"
            )

    def _number(self, name: str, default: float) -> float:
        if (entry := (self._study.under("tune.") | self._flags.under("tune.")).get(name)) is None:
            return default
        try:
            value = float(entry.text)
        except ValueError:
            value = math.nan
        is_valid, wanted = {
            "budget": (value >= 2, "a number of whole runs, from 2"),
            "seed": (value >= 0 and value.is_integer(), "a whole number from 0"),
        }.get(name, (True, "a number, such as 0.9"))
        if not (is_valid and math.isfinite(value)):
            raise InputError(f"{entry.place}: tune.{name} must be {wanted}, got {entry.text!r}")
        return value

    def _read_goal(self) -> Goal:
        """A goal on the command line replaces the study's, whatever the kinds of the two."""
        for source in (self._flags, self._study):
            given = {
                key: each
                for key, each in source.under("tune.").items()
                if key not in ("budget", "seed", "defaults", "up-to")
            }
            if not given:
                continue
            given = {key: each for key, each in given.items() if each.text.lower() != "none"}
            targets = [
                self._number(key, 0) if key in given else None for key in ("target", "target-accuracy")
            ]
            try:
                return Goal.of(targets[0], targets[1], given["within"].text if "within" in given else None)
            except InputError as error:
                raise InputError(f"{[*given.values()][-1].place}: {error}") from None
        return Goal()
