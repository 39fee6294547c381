"""The servers that hold the model, and what reaches them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor


class Contribution(NamedTuple):
    """One sender's part in an arrival."""

    sender: int  # a node, or a region
    weight: float  # its share of the arrival's values; the shares add up to 1
    updates: int  # that a node has made in this round; 0 from a region
    staleness: int  # this server's updates since it last replied to the sender
    values: Tensor | None  # this sender's own, under a quorum or a merge rule that needs it


@dataclass(frozen=True)
class Arrival:
    """What reaches a server: one node's round, one change of a region's server, or the mean of several."""

    values: Tensor  # the weights that the senders started from, less their final ones; or those final ones
    sender: int  # that of the first contribution
    number: int  # among this server's arrivals, from 1
    updates: int  # the most of any contribution
    staleness: int  # the most of any contribution
    step: int  # of the run
    time: float  # in simulated seconds; NaN where the run can be retimed
    contributions: tuple[Contribution, ...] = ()


class ServerRule:
    """What the program calls in the place of a user's server."""

    def __init__(self, server: Any) -> None:
        if not callable(getattr(server, "receive", None)):
            raise TypeError(f"{type(server).__name__} needs a method receive(weights, arrival)")
        self._server = server

    def receive(self, weights: Tensor, parts: list[tuple[Any, ...]], *fields: Any) -> bool:
        arrival = replace(Arrival(*fields), contributions=tuple(Contribution(*part) for part in parts))
        result = self._server.receive(weights, arrival)
        if result is None or result is weights:
            return True
        if not isinstance(result, bool):
            raise TypeError(
                "receive(weights, arrival) must change the weights in place, as with weights -= change, and "
                f"may return only False, where it has made no update; got {type(result).__name__}"
            )
        return result

    def merge(self, weights: Tensor, global_weights: Tensor) -> None:
        getattr(self._server, "merge", type(weights).copy_)(weights, global_weights)
