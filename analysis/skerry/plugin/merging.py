"""Merge rules, which make one outer gradient from the nodes' changes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

    from skerry.plugin.setup import Slot


@dataclass(frozen=True)
class Changes:
    """What a merge rule gets. It must leave the tensors as they are."""

    rows: Tensor  # for each sender, the weights that it started from less its final ones; all are finite
    weights: Tensor  # each row's share in a plain mean; they add up to 1
    bad: int  # the most rows that may be bad
    last: Tensor | None  # the result of the merge before, for a rule that sets needs_last
    layout: list[Slot]  # of a row


class Merger:
    """From Setup.merger. Pass it to Group.merge, and `as_gather` to the forecast."""

    def __init__(self, merger: Any) -> None:
        self._merger = merger
        self.as_gather: bool = merger.needs_rows()


class RuleAdapter:
    """What the program calls in the place of a user's rule."""

    def __init__(self, rule: Any, layout: list[Slot]) -> None:
        if not callable(getattr(rule, "merge", None)):
            raise TypeError(f"{type(rule).__name__} needs a method merge(changes)")
        self._rule, self._layout = rule, layout
        self.needs_rows = bool(getattr(rule, "needs_rows", True))
        self.needs_last = bool(getattr(rule, "needs_last", False))
        self.needs_dense = bool(getattr(rule, "needs_dense", False))

    def least_rows(self, bad: int) -> int:
        return int(self._rule.least_rows(bad)) if hasattr(self._rule, "least_rows") else 1

    def merge(self, rows: Tensor, weights: Tensor, bad: int, last: Tensor | None) -> tuple[Any, Any]:
        import torch

        result = self._rule.merge(Changes(rows, weights, bad, last, self._layout))
        # What torch.median returns is a tuple too, of values and indices.
        values, counted = result if type(result) is tuple else (result, None)
        if not isinstance(values, torch.Tensor) or values.numel() != rows.shape[1]:
            found = tuple(values.shape) if isinstance(values, torch.Tensor) else type(values).__name__
            raise TypeError(f"merge(changes) must return a tensor of {rows.shape[1]} values, got {found}")
        return values, None if counted is None else torch.as_tensor(counted)
