"""Drives Python stages and codecs."""

import inspect
from collections.abc import Callable
from typing import Any, cast

from _skerry import Refusal
from torch import Tensor

from skerry.plugin import Collective, Node, Received


class StageTurns:
    """One node's step, which runs from one collective to the next."""

    def __init__(self, stage: Any, node: Any) -> None:
        self.asked: list[Collective] = []
        self.is_exchange = False
        self.turns = stage.step(Node(node, self.asked))

    def resume(self, result: Tensor | None, senders: list[int]) -> Collective | None:
        try:
            if inspect.isgenerator(self.turns):
                wanted = self.turns.send(
                    Received(senders, cast(Tensor, result)) if self.is_exchange else result
                )
                if not any(wanted is collective for collective in self.asked):
                    raise Refusal(f"a step may yield only a new collective of a group; got {wanted!r:.80}")
                self.asked.remove(wanted)
                self.is_exchange = wanted.operation == "exchange"
                return wanted  # type: ignore[no-any-return]
        except StopIteration:
            pass
        if self.asked:
            raise Refusal(
                f"{self.asked[0].operation} was called but never happened; put 'yield' before the call"
            )
        return None


def round_trip(codec: Any, values: Tensor) -> None:
    decoded = codec.round_trip(values)
    if not isinstance(decoded, Tensor) or decoded.numel() != values.numel():
        raise Refusal("a codec's round_trip(values) must return the decoded values, as many as it was given")
    values.copy_(decoded.reshape(-1))


def requantise(function: Callable[[Tensor], Tensor | None], result: Tensor) -> None:
    """The function may return the rounded values, or work in place."""
    if (rounded := function(result)) is not None:
        result.copy_(rounded.reshape(result.shape))


def step_optimizer(optimizer: Any, params: Tensor, grads: Tensor, lr: float) -> None:
    result = optimizer.step(params, grads, lr)
    if inspect.isgenerator(result) or (isinstance(result, Tensor) and result.data_ptr() != params.data_ptr()):
        raise Refusal("an optimizer's step(params, grads, lr) must change params in place, and cannot yield")
