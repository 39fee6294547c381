"""Reads the part of a run that depends on how its nodes took turns. No other module asks how they did."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from skerry.reading.stored import SHARES, Array, Stored, group_table
from skerry.units import parse_seconds

FETCH = 3  # the pattern in the trace by which a node returns from an absence
OUTCOMES = ("reported", "dropped out", "late")
SEAT_COLUMNS = ("examples", "updates", "outcome", "started", "sent", "arrived")
SHOWN_SYNCS = 6
SHOWN_ROUNDS = 3
ROUND = ("communicating", "computing", "communicating", "waiting", "absent")
Bars = tuple[Array, Array, list[str]]  # of one node: starts, lengths and shares


@dataclass(frozen=True)
class NetworkEffect:
    """How the network had a say in a run's losses."""

    label: str
    cause: str


class Protocol:
    """Nodes in lockstep. The other protocols state how they differ from that."""

    has_server = False  # whose model is the run's
    has_staleness = False
    counts_rounds = False  # it numbers its rounds, and is evaluated only where one ends
    makes_up_for_absences = False  # the other nodes make the updates that an absent one misses
    groups: tuple[str, ...] = ()  # of metrics.h5, beside those that every run has
    times: tuple[str, ...] = ()  # the datasets in those groups that another network changes

    def __init__(self, run: Stored) -> None:
        self.run = run

    def network_effect(self) -> NetworkEffect | None:
        if "timed_failures" not in self.run.attributes:
            return None
        cause = "has failures at simulated times: the network decided who took part in each step"
        return NetworkEffect("preempted", cause)

    def node_weights(self) -> Array:
        """How much each node counts in each step."""
        return np.broadcast_to(self.run.batch_shares, self.run.arrays["train/live"].shape)

    def round_ends(self) -> tuple[Array, Array]:
        """The steps at which the run's own rounds ended, and how many those were by then."""
        arrays = self.run.arrays
        steps = np.unique(arrays["trace/step"][arrays["trace/pattern"] != FETCH])
        return steps, np.arange(1, len(steps) + 1)

    def rounds_before(self, in_trunks: float) -> float:
        """The number of the round before its first."""
        return in_trunks

    def arrivals(self) -> list[pd.DataFrame]:
        """Its part of Run.arrivals, if it has one."""
        return []

    def cohorts(self) -> list[pd.DataFrame]:
        """Its part of Run.cohorts, if it has one."""
        return []

    def last_step_to_draw(self, first_step: int) -> int:
        """A few syncs' worth: more would blur into one colour."""
        steps = np.unique(self.run.arrays["trace/step"])
        later = steps[steps >= first_step]
        return int(later[SHOWN_SYNCS - 1]) if len(later) > SHOWN_SYNCS else self.run.last_step

    def bars(self, lengths: Array, first_step: int) -> Iterator[Bars]:
        """Each node's time from that step on. `lengths` is by step, node and share, up to the last step."""
        first_row = first_step - self.run.branch_step - 1
        bubble = ("bubble",) if "time/bubble" in self.run.arrays else ()
        # A wait for any node to be there comes before the step.
        lengths, shares = np.roll(lengths, 1, axis=-1), (SHARES[-1], *bubble, *SHARES[:-1])
        for node in range(self.run.nodes):
            own = lengths[first_row:, node].ravel()
            starts = lengths[:first_row, node].sum() + own.cumsum() - own
            kinds = np.flatnonzero(own > 0) % len(shares)
            firsts = np.flatnonzero(np.diff(kinds, prepend=-1))  # neighbours of one kind are one bar
            yield (
                starts[own > 0][firsts],
                np.add.reduceat(own[own > 0], firsts),
                [shares[k] for k in kinds[firsts]],
            )


class Cohort(Protocol):
    has_server = True
    counts_rounds = True
    groups = ("clients", "client_eval")
    times = tuple(f"clients/{name}" for name in ("seconds", "started", "sent", "arrived"))

    def network_effect(self) -> NetworkEffect | None:
        if self.run.config["clients.deadline"] in (0, "0s"):
            return None
        return NetworkEffect(
            "with a deadline", "has a clients.deadline: the network decided whose work counted"
        )

    def round_ends(self) -> tuple[Array, Array]:
        steps = self.run.arrays["clients/step"]
        return steps, np.arange(1, len(steps) + 1)

    def rounds_before(self, in_trunks: float) -> float:
        """Its numbers leave out any trunk that had no cohorts."""
        numbers = self.run.arrays["clients/round"]
        return float(numbers[0] - 1) if len(numbers) else in_trunks

    def cohorts(self) -> list[pd.DataFrame]:
        arrays = self.run.arrays
        rows, nodes = np.nonzero(~np.isnan(arrays["clients/id"]))
        steps = arrays["clients/step"][rows]
        end_s = arrays["time/simulated"][steps - self.run.branch_step - 1]
        start_s = end_s - arrays["clients/seconds"][rows]
        own = {name: arrays[f"clients/{name}"][rows, nodes] for name in ("id", *SEAT_COLUMNS)}
        columns = {"round": arrays["clients/round"][rows], "node": nodes, "client": own["id"].astype(int)}
        columns |= {name: own[name].astype(int) for name in ("examples", "updates")}
        columns |= {"outcome": np.array(OUTCOMES)[own["outcome"].astype(int)], "began": start_s}
        columns |= {name: start_s + own[name] for name in ("started", "sent", "arrived")} | {"ended": end_s}
        return [pd.DataFrame(columns, pd.Index(steps, name="step"))]

    def bars(self, lengths: Array, first_step: int) -> Iterator[Bars]:
        """The rounds that end within those steps. A seat with no client has no bar."""
        seats = self.cohorts()[0].loc[first_step : self.run.branch_step + len(lengths)]
        for node in range(self.run.nodes):
            own = seats[seats["node"] == node]
            marks = own[["began", "started", "sent", "arrived", "ended"]].to_numpy(float)
            ends = ["absent" if outcome == "dropped out" else "waiting" for outcome in own["outcome"]]
            shares = [share for end in ends for share in (*ROUND[:3], end)]
            yield marks[:, :-1].ravel(), np.diff(marks).ravel(), shares


class Quorum(Protocol):
    """Nodes at their own pace, which never wait, and so have no rounds to draw."""

    has_server = True
    has_staleness = True
    makes_up_for_absences = True
    groups = ("server", "updates", "relay", *Cohort.groups)

    def network_effect(self) -> NetworkEffect:
        return NetworkEffect("asynchronous", "is asynchronous: the network decided the order of the arrivals")

    def node_weights(self) -> Array:
        counts = np.zeros(self.run.arrays["train/live"].shape)
        nodes = self.run.arrays["updates/node"][: counts.size].astype(int)
        np.add.at(counts, (np.arange(len(nodes)) // self.run.nodes, nodes), 1)
        return counts

    def round_ends(self) -> tuple[Array, Array]:
        steps, counts = np.unique(self.run.arrays["server/step"], return_counts=True)
        return steps, counts.cumsum() / self.run.nodes

    def arrivals(self) -> list[pd.DataFrame]:
        return [group_table(self.run, "server")]

    def last_step_to_draw(self, first_step: int) -> int:
        """A few rounds of the slowest node."""
        nodes = self.arrivals()[0]["node"].loc[first_step:]
        shown = nodes.index[nodes.groupby(nodes.to_numpy()).cumcount() < SHOWN_ROUNDS]
        return int(shown[-1]) if len(shown) else self.run.last_step


class Arrivals(Quorum):
    """Nodes at their own pace, which wait for a reply after each round."""

    def bars(self, lengths: Array, first_step: int) -> Iterator[Bars]:
        """The rounds that arrived. From a reply that was due until the next of them, a node is absent."""
        start_s, end_s = lengths[: first_step - self.run.branch_step - 1, 0].sum(), lengths[:, 0].sum()
        grace = next(str(text) for key, text in self.run.config.items() if key.endswith(".grace"))
        (arrivals,) = self.arrivals()
        for node in range(self.run.nodes):
            rounds = arrivals[arrivals["node"] == node]
            due = rounds["time"] + parse_seconds(grace)
            marks = rounds[["replied", "started", "sent", "time"]].assign(due=due)
            edges = marks.to_numpy().ravel().clip(start_s, end_s)
            shown = np.flatnonzero(np.diff(edges) > 1e-9)
            yield edges[shown], np.diff(edges)[shown], [ROUND[index % len(ROUND)] for index in shown]


class Pairs(Quorum):
    """Nodes at their own pace, which average with each other. The run's model is their mean."""

    has_server = False


def protocol_of(run: Stored) -> Protocol:
    marks = {"fragments": Quorum, "pairs": Pairs, "async_schedule": Arrivals, "round_bytes": Cohort}
    return next((kind for mark, kind in marks.items() if mark in run.attributes), Protocol)(run)
