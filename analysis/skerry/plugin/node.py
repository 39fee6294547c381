"""A node in one step, and its collectives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, cast

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from skerry.plugin.merging import Merger
    from skerry.plugin.series import Series


@dataclass(eq=False)
class Collective:
    """Happens when it is yielded, and the yield gives its result."""

    operation: str
    members: list[int]
    values: Tensor
    source: int = 0
    bytes: int | None = None  # what it would cost, if not the tensor's size
    as_gather: bool = False  # the messages cannot be added up on their way
    overlap: int = 0  # steps until the result is needed
    during_backward: bool = False  # gradients, which are sent while the backward pass makes them
    requantise: Callable[[Tensor], Tensor | None] | None = None  # rounds a sum or mean for its way back
    origin: Tensor | None = None  # of weights, so that a corrupt node changes only their difference from it
    stays_intact: bool = False  # even a corrupt node sends these values as they are
    to: tuple[int, ...] = ()
    merger: Any = None


class Received(NamedTuple):
    """What a node has got in an exchange."""

    senders: list[int]  # ascending
    values: Tensor  # theirs, stacked


class Group:
    """Some live nodes, which must all yield the same collective. All but gather and exchange work in place.

    Their keywords, such as `bytes` and `overlap`, are the fields of Collective.
    With `measuring=True`, a call costs nothing and is no sync.
    """

    def __init__(self, members: Iterable[int], asked: list[Collective]) -> None:
        self.members = sorted(map(int, members))
        self.size = len(self.members)
        self._asked = asked

    def _ask(self, operation: str, values: Tensor, measuring: bool = False, **details: Any) -> Collective:
        import torch

        if measuring:
            details["bytes"] = 0
        if not isinstance(values, torch.Tensor):
            raise TypeError(f"{operation} needs a tensor, got {type(values).__name__}")
        self._asked.append(Collective(operation, self.members, values, **details))
        return self._asked[-1]

    def sum(self, values: Tensor, **billing: Any) -> Collective:
        return self._ask("sum", values, **billing)

    def mean(self, values: Tensor, **billing: Any) -> Collective:
        return self._ask("mean", values, **billing)

    def merge(self, change: Tensor, merger: Merger, **billing: Any) -> Collective:
        """Takes the place of mean for a flat change, with the rule that the stage's option `merge` names."""
        return self._ask("merge", change, merger=merger._merger, **billing)

    def mean_via_master(self, values: Tensor, **billing: Any) -> Collective:
        """The stage's server, or else its on_master(mean, step), may change the mean in place."""
        return self._ask("mean_via_master", values, **billing)

    def broadcast(self, values: Tensor, source: int, **billing: Any) -> Collective:
        return self._ask("broadcast", values, source=source, **billing)

    def gather(self, values: Tensor, **billing: Any) -> Collective:
        """Gives the members' tensors, stacked."""
        return self._ask("gather", values, **billing)

    def exchange(self, values: Tensor, to: Iterable[int], **billing: Any) -> Collective:
        """Sends to these members, and gives a Received of what the members have sent to this node.

        The messages travel side by side, and on the clock a node waits only for its own.
        """
        return self._ask("exchange", values, to=tuple(map(int, to)), **billing)


@functools.cache
def _warn_once(text: str) -> None:
    import _skerry

    _skerry.warn(text)


class Node:
    """One replica in one step. Change `params` and `grads`, which are flat, in place."""

    def __init__(self, node: Any, asked: list[Collective]) -> None:
        self._node = node
        self._asked = asked
        self._params: Tensor = node.params()
        self._grads: Tensor = node.grads()
        self._own_lr: float | None = None

    @property
    def id(self) -> int:
        return cast(int, self._node.id())

    @property
    def client(self) -> int:
        """The client that it trains for in this round. With no clients, its id."""
        return cast(int, self._node.client())

    @property
    def starts_round(self) -> bool:
        """Whether this is the first update of its round."""
        return cast(bool, self._node.starts_round())

    @property
    def ends_round(self) -> bool:
        """Whether this is the last."""
        return cast(bool, self._node.ends_round())

    @property
    def step(self) -> int:
        return cast(int, self._node.step())

    @property
    def lr(self) -> float:
        """This step's rate. A stage before the optimizer may set it."""
        return cast(float, self._node.lr()) if self._own_lr is None else self._own_lr

    @lr.setter
    def lr(self, rate: float) -> None:
        import _skerry

        if not 0 <= (rate := float(rate)) < math.inf:
            raise ValueError(f"a learning rate must be finite and at least 0, got {rate}")
        try:
            self._node.set_lr(rate)
        except _skerry.Refusal as too_late:
            self._own_lr = rate
            _warn_once(f"{too_late}. As it is, only the stage itself sees the new rate")

    @property
    def loss(self) -> Tensor:
        """This step's training loss, on the device."""
        return cast("Tensor", self._node.loss())

    def grad_norm(self) -> Tensor:
        """The norm of `grads`, on the device. A step's first call gives train/grad_norm."""
        return cast("Tensor", self._node.grad_norm())

    @property
    def params(self) -> Tensor:
        return self._params

    @params.setter
    def params(self, values: Tensor) -> None:
        self._params.copy_(values)

    @property
    def grads(self) -> Tensor:
        return self._grads

    @grads.setter
    def grads(self, values: Tensor) -> None:
        self._grads.copy_(values)

    @property
    def world(self) -> Group:
        """All live nodes."""
        return self.group(self._node.live())

    def group(self, members: Iterable[int]) -> Group:
        return Group(members, self._asked)

    def fixed_group(self, labels: Iterable[int]) -> Group:
        """The live nodes that have the same label as this one, such as its region in `setup.regions`."""
        return self.group(self._node.fixed_group(list(labels)))

    def weight(self, group: Group) -> float:
        """How much this node counts in the group's means: its batch over the members' mean batch."""
        return cast(float, self._node.weight(group.members))

    def generator(self, purpose: str = "", shared: bool = False) -> torch.Generator:
        """Randomness on the CPU for this step: this node's own, or the same on all nodes."""
        import torch

        return torch.Generator().manual_seed(self._node.seed(purpose, shared))

    def island(self, size: int) -> tuple[int, Group]:
        """Cuts the live nodes into random islands of `size`. Gives the number and group of this node's."""
        number, members = self._node.island(size)
        return number, self.group(members)

    def record(self, series: Series, value: float | Tensor) -> None:
        """The same as series.record(value)."""
        series.record(value)
