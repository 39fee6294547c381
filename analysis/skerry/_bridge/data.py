"""Map-style data sets."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from _skerry import Refusal
from torch import Tensor
from torch.utils.data import default_collate

from skerry._bridge.dependencies import watching
from skerry._bridge.generators import seed
from skerry._bridge.user_code import find_function, keyword_arguments

PER_NODE = ["node", "nodes", "train"]


def load_batch(dataset: Any, examples: list[int], bits: int) -> tuple[Tensor, Tensor]:
    seed(bits)
    batch = default_collate([dataset[example] for example in examples])
    if (
        not isinstance(batch, list | tuple)
        or len(batch) != 2
        or not all(isinstance(part, Tensor) for part in batch)
    ):
        raise Refusal("a data set's items must be pairs (input, target) of tensors, arrays or numbers")
    return batch[0], batch[1]


def checked(dataset: Any) -> Any:
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise Refusal(
            f"data.factory must return a data set with __len__ and __getitem__, got {type(dataset).__name__}"
        )
    return dataset


def look_alike(first: Any, second: Any) -> bool:
    if len(first) != len(second) or len(first) == 0:
        return len(first) == len(second)
    probes = [0, len(first) // 2, len(first) - 1]
    return all(map(torch.equal, load_batch(first, probes, 0), load_batch(second, probes, 0)))


def open_data(path: str, name: str, section: Any, nodes: int) -> tuple[list[Any], list[Any]]:
    """The training sets, and the sets that make up the validation data."""
    factory = find_function(path, name)
    with watching(path, name):
        return call_factory(factory, section, nodes)


def call_factory(factory: Callable[..., Any], section: Any, nodes: int) -> tuple[list[Any], list[Any]]:
    parameters = list(inspect.signature(factory).parameters.values())
    required = [
        p for p in parameters[:3] if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    per_node = len(required) == 3 or [p.name for p in parameters[:3]] == PER_NODE
    arguments = keyword_arguments(parameters[3:] if per_node else parameters, section, {})

    # Every rank must get the same data, whatever the factory draws.
    def call(number: int, *leading: object) -> Any:
        seed(number)
        torch.manual_seed(number)
        return factory(*leading, **arguments)

    if not per_node:
        sets = call(0)
        return (
            ([checked(sets[0])], [checked(sets[1])])
            if isinstance(sets, tuple) and len(sets) == 2
            else ([checked(sets)], [])
        )
    train = [checked(call(2 * node, node, nodes, True)) for node in range(nodes)]
    val: list[Any] = []
    for node in range(nodes):
        found = call(2 * node + 1, node, nodes, False)
        if found is not None and not any(look_alike(kept, checked(found)) for kept in val):
            val.append(checked(found))
    return train, val
