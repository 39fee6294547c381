"""Sorts losses into methods, each with a rung for every size."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from skerry.errors import InputError
from skerry.ladders.trends import Series
from skerry.units import format_weights

DATA_PARALLEL = ("ddp", "data-parallel", "dp")


@dataclass(frozen=True)
class Point:
    """One final loss, of a run or in a row of a table."""

    family: str  # the name of its method, which may have several settings
    weights: int
    loss: float  # NaN if it diverged
    place: str  # for messages
    seed: str = ""  # empty if it is not known
    settings: dict[str, str] = field(default_factory=dict)  # its options, or the other cells of its row
    tokens: float | None = None
    baseline: str = ""  # as its row names it


@dataclass(frozen=True)
class Method:
    family: str
    chosen: dict[str, str]  # the settings that tell it from the rest of its family
    points: list[Point]  # by rising size

    @property
    def name(self) -> str:
        return ",".join([self.family, *(f"{key}={value}" for key, value in self.chosen.items())])

    @property
    def rungs(self) -> dict[int, list[Point]]:
        found = defaultdict(list)
        for point in self.points:
            if math.isfinite(point.loss):
                found[point.weights].append(point)
        return dict(found)

    def losses(self) -> Series:
        return Series.of({size: [math.log(p.loss) for p in rung] for size, rung in self.rungs.items()})

    def gaps(self, other: "Method") -> Series:
        """At the sizes that both have. Runs on one seed share some of their luck, so they are paired."""
        theirs = other.rungs
        shared = {size: (rung, theirs[size]) for size, rung in self.rungs.items() if size in theirs}
        if all(
            own[0].seed and [p.seed for p in own] == [p.seed for p in others]
            for own, others in shared.values()
        ):
            return Series.of(
                {
                    size: [math.log(a.loss / b.loss) for a, b in zip(*rungs, strict=True)]
                    for size, rungs in shared.items()
                }
            )
        first, second = (
            Series.of({size: [math.log(p.loss) for p in rungs[side]] for size, rungs in shared.items()})
            for side in (0, 1)
        )
        # The variance of a difference is twice that of a run.
        return Series(
            first.sizes,
            first.means - second.means,
            2 / (1 / first.seeds + 1 / second.seeds),
            2 * (first.squares + second.squares),
            first.freedom + second.freedom,
        )


@dataclass(frozen=True)
class Ladder:
    methods: list[Method]
    is_of_runs: bool

    def named(self, name: str) -> Method:
        """By its own name, or by that of a family with one method."""
        wanted = name.strip().casefold()
        found = [each for each in self.methods if each.name.casefold() == wanted] or [
            each for each in self.methods if each.family.casefold() == wanted
        ]
        if len(found) != 1:
            names = "; ".join(each.name for each in found or self.methods)
            raise InputError(f"the baseline must be one method, got {name!r}; name one of {names}")
        return found[0]

    def baselines(self, name: str | None) -> dict[str, Method]:
        """For each method that has one. Unless a name or the table says otherwise, it is data parallelism."""
        stated = {
            each.name: next((point.baseline for point in each.points if point.baseline), "")
            for each in self.methods
        }
        if name is None and not any(stated.values()):
            usual = [each for each in self.methods if each.family.casefold() in DATA_PARALLEL] or [
                each for each in self.methods if each.points[-1].settings.get("strategy.kind") == "ddp"
            ]
            name = usual[0].name if len(usual) == 1 else None
        if name is not None:
            stated = dict.fromkeys(stated, name)
        found = {own: self.named(other) for own, other in stated.items() if other}
        return {own: other for own, other in found.items() if other.name != own}


def _cells(points: Iterable[Point], keys: Sequence[str]) -> list[list[Point]]:
    """The points of equal size that agree in those settings."""
    cells = defaultdict(list)
    for point in points:
        cells[(point.weights, *map(point.settings.get, keys))].append(point)
    return list(cells.values())


def _differing(cells: list[list[Point]], keys: Iterable[str]) -> list[str]:
    return [key for key in keys if any(len({p.settings.get(key) for p in cell}) > 1 for cell in cells)]


def _recurs(points: list[Point], key: str) -> bool:
    """Whether its values come back at other sizes, as those of a setting do and those of a result do not."""
    sizes = defaultdict(set)
    for point in points:
        sizes[point.settings.get(key)].add(point.weights)
    least = min(2, len({point.weights for point in points}))
    return 2 * sum(len(sizes[point.settings.get(key)]) >= least for point in points) >= len(points)


def _telling_keys(points: list[Point]) -> list[str]:
    """As few settings as tell a family's methods apart. One that only follows the size is none of them."""
    keys = dict.fromkeys(key for point in points for key in point.settings)
    candidates = [key for key in _differing(_cells(points, []), keys) if _recurs(points, key)]
    chosen: list[str] = []

    def merit(key: str) -> tuple[int, int]:
        return len(_cells(points, [*chosen, key])), -len({point.settings.get(key) for point in points})

    while open_keys := _differing(_cells(points, chosen), candidates):
        chosen.append(max(open_keys, key=merit))
    return sorted(chosen)


def _seeds_of(cell: list[Point], is_of_runs: bool) -> list[Point]:
    """Refuses points that are no repeats of one experiment, and drops a seed that is listed twice."""
    kept: dict[object, Point] = {}
    for point in cell:
        first = kept.get(point.seed, cell[0])
        both = f"{first.place} and {point.place} both have {point.family} at {format_weights(point.weights)}"
        keys = ", ".join(_differing([[first, point]], first.settings | point.settings))
        if keys and is_of_runs:
            raise InputError(
                f"{both}, but differ in {keys}; keep one with --best or --without, or give them two arms"
            )
        if keys and not point.seed:
            raise InputError(
                f"{both}, but differ in {keys}; add a column seed if they are repeats, "
                "or else give them two names"
            )
        if point.seed in kept and not math.isclose(first.loss, point.loss, rel_tol=1e-3):
            raise InputError(f"{both} on the seed {point.seed}, with two losses; keep one of the two")
        kept.setdefault(point.seed or len(kept), point)
    # Rows that were pasted twice would pass for seeds with no noise.
    if not cell[0].seed and len({point.loss for point in cell}) == 1:
        return cell[:1]
    return sorted(kept.values(), key=lambda point: (point.seed, point.loss))


def assemble(points: list[Point], *, is_of_runs: bool) -> Ladder:
    families = defaultdict(list)
    for point in points:
        families[point.family.casefold()].append(point)
    methods = []
    for members in families.values():
        keys = _telling_keys(members)
        by_setting: dict[tuple[str, ...], list[Point]] = defaultdict(list)
        for cell in _cells(members, keys):
            by_setting[tuple(cell[0].settings.get(key, "") for key in keys)] += _seeds_of(cell, is_of_runs)
        methods += [
            Method(
                members[0].family,
                dict(zip(keys, values, strict=True)),
                sorted(own, key=lambda point: point.weights),
            )
            for values, own in by_setting.items()
        ]
    return Ladder(methods, is_of_runs)
