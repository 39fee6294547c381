"""A torch.nn.Module whose tensors belong to whichever node is running."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from _skerry import Refusal
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from skerry._bridge.dependencies import watching
from skerry._bridge.generators import seed
from skerry._bridge.user_code import find_function, keyword_arguments


@dataclass
class Entry:
    """One name of the state dict."""

    name: str
    role: str  # weight, frozen, buffer or tied
    tensor: Tensor
    block: int
    first_name: str


def block_of(name: str, blocks: dict[str, int]) -> int:
    """A member of a ModuleList or Sequential is a block. The outermost one counts."""
    parts = name.split(".")
    for depth, part in enumerate(parts[:-1]):
        if part.isdigit():
            return blocks.setdefault(".".join(parts[: depth + 1]), len(blocks))
    return -1


def list_entries(module: nn.Module) -> list[Entry]:
    entries: list[Entry] = []
    first_names: dict[int, str] = {}
    blocks: dict[str, int] = {}
    for name, tensor in module.state_dict(keep_vars=True).items():
        if not isinstance(tensor, Tensor) or nn.parameter.is_lazy(tensor):
            raise Refusal(f"the model's {name} is not a plain tensor; run a lazy module once in the factory")
        first_name = first_names.setdefault(id(tensor), name)
        own_role = (
            "weight" if tensor.requires_grad else "frozen" if isinstance(tensor, nn.Parameter) else "buffer"
        )
        role = own_role if first_name == name else "tied"
        if role == "weight" and tensor.dtype != torch.float32:
            raise Refusal(
                f"the model's {name} is {tensor.dtype}; keep weights in float32, and set run.precision"
            )
        entries.append(
            Entry(name, role, tensor, block_of(name, blocks) if role == "weight" else -1, first_name)
        )
    return entries


def keep_in_float32(rnn: nn.RNNBase, device: torch.device) -> None:
    """Under any autocast, cuDNN runs an RNN in fp16, whose gradients underflow without loss scaling."""
    forward = rnn.forward

    def widened(tensor: Tensor) -> Tensor:
        return tensor.float() if tensor.is_floating_point() else tensor

    def forward_in_float32(*arguments: Any, **keywords: Any) -> Any:
        if torch.is_autocast_enabled(device.type):
            arguments, keywords = tree_map_only(Tensor, widened, (arguments, keywords))
        with torch.autocast(device.type, enabled=False):
            return forward(*arguments, **keywords)

    rnn.forward = forward_in_float32


class BoundModule:
    def __init__(self, path: str, name: str, section: Any, facts: dict[str, Any], bits: int) -> None:
        factory = find_function(path, name)
        arguments = keyword_arguments(list(inspect.signature(factory).parameters.values()), section, facts)
        seed(bits)
        torch.manual_seed(bits)
        with watching(path, name):
            self.module = factory(**arguments)
        if not isinstance(self.module, nn.Module):
            raise Refusal(f"{path}:{name} must return a torch.nn.Module, got {type(self.module).__name__}")
        self.entries = list_entries(self.module.cpu())
        self.device = torch.device("cpu")
        self.training: bool | None = None

        # Every place that holds a buffer, and which of the node's it gets. The others stay with the module.
        numbers = {
            id(e.tensor): number for number, e in enumerate(e for e in self.entries if e.role == "buffer")
        }
        places = [part._buffers for part in self.module.modules()]
        held = [(at, key, tensor) for at in places for key, tensor in at.items() if tensor is not None]
        self.bound = [(at, key, numbers[id(t)], t.dtype) for at, key, t in held if id(t) in numbers]
        self.unbound = [(at, key) for at, key, t in held if id(t) not in numbers]

    def move_to(self, device: torch.device) -> None:
        self.device = device
        torch.empty(0, device=device)  # starts Python's side of the device
        for part in self.module.modules():
            if isinstance(part, nn.RNNBase):
                keep_in_float32(part, device)
        for entry in self.entries:
            if entry.role == "frozen":
                entry.tensor.data = entry.tensor.data.to(device)
        for place, key in self.unbound:
            if (tensor := place[key]) is not None:
                place[key] = tensor.to(device)

    def forward(
        self, buffers: list[Tensor], batch: tuple[Tensor, Tensor], training: bool, bits: int
    ) -> tuple[Tensor, Tensor | None]:
        if training != self.training:
            self.module.train(training)
            self.training = training
        for place, key, number, dtype in self.bound:
            place[key] = buffers[number].to(dtype)
        shared = [
            (key, tensor, tensor._version)
            for place, key in self.unbound
            if (tensor := place[key]) is not None
        ]

        seed(bits)
        loss = self.module(batch)
        if not isinstance(loss, Tensor) or (training and not loss.requires_grad):
            raise Refusal(
                f"forward(batch) must return the loss, a tensor that depends on the weights; got {loss!r:.80}"
            )
        measure = None if training else getattr(self.module, "accuracy", None)
        accuracy = torch.as_tensor(measure(batch), device=self.device) if inspect.ismethod(measure) else None

        for place, key, number, _ in self.bound:
            if (tensor := place[key]) is not buffers[number] and tensor is not None:
                buffers[number].data.copy_(tensor.detach())
        for key, tensor, version in shared:
            if tensor._version != version:
                raise Refusal(
                    f"the model changes its buffer {key}, which all nodes share; make it persistent"
                )
        return loss, accuracy
