"""Counts the FLOPs of a forward and backward pass, with PyTorch's counter."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import torch
from torch import Size, Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.func import functional_call
from torch.utils.flop_counter import FlopCounterMode, conv_flop_count

aten = torch.ops.aten


def attention(query: Size, key: Size, value: Size, *_: Any, **__: Any) -> int:
    return 2 * prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def convolution_backward(grad: Size, inputs: Size, weight: Size, *rest: Any, **_: Any) -> int:
    """Each gradient costs one forward pass. PyTorch's own formula ignores groups in that of the weights."""
    transposed, wanted = rest[4], rest[7]
    forward: int = conv_flop_count([*inputs], [*weight], [*grad], transposed)
    return forward * (int(wanted[0]) + int(wanted[1]))


def bilinear(first: Size, second: Size, third: Size, *_: Any, **__: Any) -> int:
    """Of nn.Bilinear and its gradients. In the gradient of the weights, all three are batches of vectors."""
    weights = prod(second) if len(second) == 3 else first[1] * second[1] * third[1]
    return 2 * first[0] * weights


def grouped_product(left: Size, right: Size, *_: Any, **__: Any) -> int:
    """Of a mixture of experts, in which each row or column meets one expert's matrix."""
    return 2 * prod(left[-2:] if len(right) == 2 else left) * right[-1]


# The products that the counter does not know, by the shapes of their arguments.
FORMULAS: dict[Any, Callable[..., int]] = {
    aten._scaled_dot_product_flash_attention_for_cpu: attention,
    aten._scaled_dot_product_flash_attention_for_cpu_backward: lambda _, *rest, **__: 2 * attention(*rest),
    aten.convolution_backward: convolution_backward,
    aten._trilinear: bilinear,
    aten._grouped_mm: grouped_product,
    aten.mv: lambda matrix, *_, **__: 2 * prod(matrix),
    aten.addmv: lambda _, matrix, *__, **___: 2 * prod(matrix),
    aten.addbmm: lambda _, left, right, *__, **___: 2 * prod(left) * right[-1],
}


@contextlib.contextmanager
def counting() -> Iterator[FlopCounterMode]:
    """Within it, a module runs as plain operations, which are the same on every machine."""
    with contextlib.ExitStack() as stack:
        # With oneDNN, an LSTM is one operation that the counter cannot look into.
        stack.callback(setattr, torch.backends.mkldnn, "enabled", torch.backends.mkldnn.enabled)
        torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
        if "torch._dynamo" in sys.modules:  # importing it takes seconds
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        yield stack.enter_context(FlopCounterMode(display=False, custom_mapping=FORMULAS))


def count_flops(forward: Callable[[], Tensor]) -> int:
    """`forward` returns the loss."""
    with counting() as counter:
        torch.autograd.backward(forward().sum())
        return int(counter.get_total_flops())


class Counting(nn.Module):
    """Keeps the backward pass inside functional_call, since it may compute parts of the module again."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, work: Callable[[], Tensor]) -> int:
        return count_flops(work)


def count_flops_on_shapes(module: nn.Module, forward: Callable[[], Tensor]) -> int:
    """The same with fake weights, which have a shape and no values, so nothing is computed from them.

    All else stays real, such as masks and cached tables. It fails if the module looks at an activation.
    """
    mode, counting = FakeTensorMode(allow_non_fake_inputs=True), Counting(module)
    fakes: dict[str, Tensor] = {
        name: mode.from_tensor(weight) for name, weight in counting.named_parameters()
    }
    flops: int = functional_call(counting, fakes, (forward,))
    return flops
