"""A module's blocks, between which a pipeline cuts it."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar

from _skerry import Refusal
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.hooks import RemovableHandle

from skerry._bridge.entries import Entry, block_of
from skerry._bridge.flops import counting

AtCuts = Callable[[int, Tensor], Tensor]
# The fields of a BlockOutline.
Outline = tuple[list[float], list[int], dict[int, tuple[int, int]], dict[tuple[int, int], float]]


def handed_on(name: str, output: Any) -> Tensor:
    first = output[0] if isinstance(output, tuple | list) and output else output
    if not isinstance(first, Tensor) or not first.is_floating_point():
        raise Refusal(
            f"a pipeline needs the block {name} to return its activations, alone or first in a tuple; "
            "change that, or leave pipeline.stages out"
        )
    return first


class Current:
    """It is kept away from the module, whose audit refuses all that changes between passes."""

    at_cuts: ClassVar[AtCuts | None] = None


def hand_on(number: int, name: str, _block: nn.Module, _inputs: Any, output: Any) -> Any:
    if Current.at_cuts is None:
        return output
    crossed = Current.at_cuts(number, handed_on(name, output))
    return crossed if isinstance(output, Tensor) else type(output)((crossed, *output[1:]))


def bypasses(later: Tensor, earlier: Tensor) -> bool:
    """Whether it depends on something that was computed before `earlier`, other than through that."""
    if earlier.grad_fn is None:
        return False
    start = earlier.grad_fn._sequence_nr()
    seen, stack = {None, earlier.grad_fn}, [later.grad_fn]
    while stack:
        if (node := stack.pop()) is not None and node not in seen:
            if node._sequence_nr() < start:  # a weight's own node has the highest number
                return True
            seen.add(node)
            stack += [before for before, _ in node.next_functions]
    return False


class WeightUses(TorchDispatchMode):
    def __init__(self, weights: list[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.slots = {id(weight): slot for slot, weight in enumerate(weights)}
        self.segment = 0
        self.found: dict[int, tuple[int, int]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for leaf in tree_leaves((args, kwargs)):
            if (slot := self.slots.get(id(leaf))) is not None:
                self.found[slot] = (self.found.get(slot, (self.segment,))[0], self.segment)
        return func(*args, **(kwargs or {}))


class Blocks:
    """They are the members of the ModuleList or Sequential that holds the most weights."""

    def __init__(self, module: nn.Module, entries: list[Entry]) -> None:
        self._weights = [entry.tensor for entry in entries if entry.role == "weight"]
        self._frozen = [entry.tensor for entry in entries if entry.role == "frozen"]
        numbers: dict[str, int] = {}
        sizes: dict[str, int] = {}
        for name, weight in module.named_parameters():
            if (number := block_of(name, numbers)) >= 0:
                owner = list(numbers)[number].rpartition(".")[0]
                sizes[owner] = sizes.get(owner, 0) + weight.numel()
        largest = max(sizes, key=sizes.__getitem__, default=None)
        self._module = module
        self._names = [name for name in numbers if name.rpartition(".")[0] == largest]
        self._hooks: list[RemovableHandle] = []

    def set_at_cuts(self, at_cuts: AtCuts | None) -> None:
        """It stays for the backward pass, which may compute a block again."""
        Current.at_cuts = at_cuts
        self._hooks = self._hooks or [
            self._module.get_submodule(name).register_forward_hook(partial(hand_on, number, name))
            for number, name in enumerate(self._names)
        ]

    def outline(self, forward: Callable[[], Tensor], examples: int) -> Outline:
        uses, order, totals, values = WeightUses(self._weights + self._frozen), list[int](), [0], list[int]()

        last: list[Tensor] = []

        def note(number: int, x: Tensor) -> Tensor:
            if last and bypasses(x, last.pop()):
                raise Refusal(
                    f"the block {self._names[number]} gets activations that the block before it does not "
                    "return, and a pipeline sends only those; move any residual sum into the blocks, or "
                    "leave pipeline.stages out"
                )
            last.append(x)
            order.append(number)
            totals.append(int(counter.get_total_flops()))
            values.append(x.numel() // examples)
            uses.segment += 1
            return x

        self.set_at_cuts(note)
        try:
            with counting() as counter, uses:
                forward()
                totals.append(int(counter.get_total_flops()))
        finally:
            while self._hooks:
                self._hooks.pop().remove()
        if order != list(range(len(self._names))):
            raise Refusal(
                f"a pipeline needs the model to call its blocks {self._names[0]} to {self._names[-1]} "
                "once each, in their order; change that, or leave pipeline.stages out"
            )
        # A block with no products still has some work.
        flops = [float(max(later - earlier, 1)) for earlier, later in pairwise(totals)]
        frozen: dict[tuple[int, int], float] = {}
        for slot, tensor in enumerate(self._frozen, len(self._weights)):
            segments = uses.found.pop(slot, (0, 0))
            frozen[segments] = frozen.get(segments, 0) + tensor.numel()
        return flops, values, uses.found, frozen
