"""A torch.nn.Module whose tensors belong to whichever node is running."""

import contextlib
import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from _skerry import Refusal, seed_torch, upload
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_map_only

from skerry._bridge.audit import Audit
from skerry._bridge.blocks import AtCuts, Blocks, Outline
from skerry._bridge.buffers import Buffer
from skerry._bridge.dependencies import watching
from skerry._bridge.entries import list_entries, same_values
from skerry._bridge.flops import count_flops, count_flops_on_shapes
from skerry._bridge.generators import seed
from skerry._bridge.user_code import find_function, keyword_arguments
from skerry._bridge.weighing import ScoredTargets, fits
from skerry.plugin.series import PassRecords

# The weights times the values of one input, above which a real pass takes longer than one on fake weights.
MOST_REAL_WORK = 2e9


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


def on_device(batch: Any, device: torch.device) -> Any:
    if hasattr(batch, "to") and not isinstance(batch, Tensor):
        return batch.to(device)
    return tree_map_only(Tensor, lambda part: upload(part, device) if part.is_cpu else part, batch)


def loss_in(output: Any, training: bool) -> Tensor:
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", output)
    if not isinstance(loss, Tensor) or (training and not loss.requires_grad):
        raise Refusal(
            "forward must return the loss, a tensor that depends on the weights, "
            "or something that has it as `loss`; "
            f"got {output!r:.80}"
        )
    return loss


def norms_that_train_would_wake(module: nn.Module) -> list[str]:
    """The names of the BatchNorms that are in eval mode by themselves, and that train() takes out of it."""
    paused = [
        name
        for name, part in module.named_modules()
        if module.training and not part.training and getattr(part, "track_running_stats", False)
    ]
    module.train()
    return [name for name in paused if module.get_submodule(name).training]


class BoundModule:
    def __init__(self, path: str, name: str, section: Any, facts: dict[str, Any], bits: int) -> None:
        factory = find_function(path, name)
        PassRecords.declared = {}
        arguments = keyword_arguments(list(inspect.signature(factory).parameters.values()), section, facts)
        seed(bits)
        torch.manual_seed(bits)
        with watching(path, name):
            self.module = factory(**arguments)
        if not isinstance(self.module, nn.Module):
            raise Refusal(f"{path}:{name} must return a torch.nn.Module, got {type(self.module).__name__}")
        self.series = [*PassRecords.declared.values()]
        PassRecords.declared = None
        self.arguments = set(arguments)
        self.entries = list_entries(self.module.cpu())
        self.buffers = [Buffer(entry, self.module) for entry in self.entries if entry.role == "buffer"]
        self.audit = Audit(self.module, self.entries, getattr(inspect.unwrap(factory), "__globals__", {}))
        self.blocks = Blocks(self.module, self.entries)
        self.parameter_names = list(inspect.signature(self.module.forward).parameters)
        self.call: Any = self.module
        self.device = torch.device("cpu")
        self.training: bool | None = None
        self.weighing = "stated" if inspect.ismethod(getattr(self.module, "loss_weight", None)) else "targets"
        self.norms_in_eval = norms_that_train_would_wake(self.module)
        self.keeps_norms_in_eval = False

    def compile(self) -> None:
        self.call = torch.compile(self.module)

    def outline(self, batch: Any, examples: int) -> Outline:
        with self.on_copies(("buffer", "weight")) as buffers:
            found = self.blocks.outline(
                lambda: self.run(self.module, buffers, batch, training=True), examples
            )
            self.finish_pass(buffers)
            return found

    def set_at_cuts(self, at_cuts: AtCuts | None) -> None:
        self.blocks.set_at_cuts(at_cuts)

    def move_to(self, device: torch.device) -> None:
        self.device = device
        saved = {id(entry.tensor) for entry in self.entries}
        for entry in self.entries:
            if entry.role == "frozen":
                entry.tensor.data = entry.tensor.data.to(device)
        for part in self.module.modules():
            if isinstance(part, nn.RNNBase):
                keep_in_float32(part, device)
            for key, tensor in part._buffers.items():
                if tensor is not None and id(tensor) not in saved:
                    part._buffers[key] = tensor.to(device)

    def run(self, call: Any, buffers: list[Tensor], batch: Any, training: bool) -> Tensor:
        if training != self.training:
            self.module.train(training)
            self.training = training
            for name in self.norms_in_eval if self.keeps_norms_in_eval else []:
                self.module.get_submodule(name).eval()
        for buffer, own in zip(self.buffers, buffers, strict=True):
            buffer.lend(own)
        first = self.parameter_names[0] if self.parameter_names else ""
        if (
            isinstance(batch, Mapping)
            and first != "batch"
            and (first in ("args", "kwargs") or set(batch) & {*self.parameter_names})
        ):
            return loss_in(call(**batch), training)
        if first == "input_ids" and isinstance(batch, tuple):
            raise Refusal(
                "the model's forward takes input_ids, and the data gives pairs (inputs, targets); "
                "wrap it in a module that takes such a pair, as examples/lora.py does"
            )
        return loss_in(call(batch), training)

    def forward(
        self, buffers: list[Tensor], batch: Any, training: bool, bits: int, weighs: bool
    ) -> tuple[Tensor, Tensor | None, Tensor | None, dict[int, Tensor]]:
        """The loss, the accuracy, what the loss was seen to be a mean over, and the records by series."""
        batch = batch if self.device.type == "cpu" else on_device(batch, self.device)
        seed(bits)
        watch = ScoredTargets(self.call is self.module)
        records: dict[str, Tensor] = {}
        PassRecords.values = records if training else None
        watches = weighs and self.weighing == "seen"
        with torch.set_grad_enabled(training), watch if watches else contextlib.nullcontext():
            loss = self.run(self.call, buffers, batch, training)
            count = watch.count(loss)
        if watches and training and count is None:
            raise Refusal(
                "the model's loss has no one count of targets, so micro-batches would change it; "
                "set data.micro-batch to the batch, or give the model a method loss_weight(batch)"
            )
        measure = None if training else getattr(self.module, "accuracy", None)
        accuracy = torch.as_tensor(measure(batch), device=self.device) if inspect.ismethod(measure) else None
        PassRecords.values = None
        numbers = {series.name: number for number, series in enumerate(self.series)}
        if strays := records.keys() - numbers.keys():
            raise Refusal(
                f"the model records {min(strays)}, which its factory did not declare; "
                "call model_series in the module's __init__"
            )
        return loss, accuracy, count, {numbers[name]: values for name, values in records.items()}

    def finish_pass(self, buffers: list[Tensor]) -> None:
        for buffer, own in zip(self.buffers, buffers, strict=True):
            buffer.take_back(own)

    def stated_weight(self, batch: Any) -> float:
        weight = float(self.module.loss_weight(batch))
        if not (math.isfinite(weight) and weight >= 0):
            raise Refusal(f"the model's loss_weight(batch) must be finite and at least 0, got {weight}")
        return weight

    def require_unchanged(self) -> None:
        self.training = None
        self.audit.require_unchanged()

    def trial(
        self,
        buffers: list[Tensor],
        batch: Any,
        training: bool,
        bits: int = 0,
        watch: ScoredTargets | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """A forward pass on copies of the buffers. Returns the loss and those copies."""
        copies = [own.clone() for own in buffers]
        self.training = None
        seed(bits)
        seed_torch(bits)
        with torch.set_grad_enabled(training), watch or contextlib.nullcontext():
            loss = self.run(self.module, copies, on_device(batch, self.device), training)
            if watch:
                watch.result = watch.count(loss)
        self.finish_pass(copies)
        return loss.detach().float().sum(), copies

    @contextlib.contextmanager
    def on_copies(self, roles: tuple[str, ...]) -> Iterator[list[Tensor]]:
        """Gives the module copies of its own tensors, before any node has lent it one. Yields the buffers."""
        kept = [(entry.tensor, entry.tensor.data) for entry in self.entries if entry.role in roles]
        for tensor, values in kept:
            tensor.data = values.clone()
        try:
            with self.audit.leaving_no_trace():
                self.training = None
                seed(0)
                seed_torch(0)
                yield [buffer.tensor.data for buffer in self.buffers]
        finally:
            self.training = None
            for tensor, values in kept:
                if tensor.grad_fn is not None:
                    tensor.detach_()
                tensor.grad, tensor.data = None, values

    def count_flops(self, batch: Any, input_size: int, bf16: bool) -> int:
        """Of training on a batch. The pass is made on the CPU, and changes nothing."""

        def count(*, is_fake: bool, autocasts: bool) -> int:
            def forward() -> Tensor:
                with torch.autocast("cpu", enabled=autocasts):
                    return self.run(self.module, buffers, batch, training=True)

            with self.on_copies(("buffer",) if is_fake else ("buffer", "weight")) as buffers:
                if is_fake:
                    return count_flops_on_shapes(self.module, forward)
                flops = count_flops(forward)
                self.finish_pass(buffers)
                return flops

        weights = sum(weight.numel() for weight in self.module.parameters())
        cheaper = [(True, bf16)] if weights * max(input_size, 64) > MOST_REAL_WORK else []
        if bf16:
            cheaper.append((False, False))  # most CPUs are slow in bf16, and few modules need autocast
        for is_fake, autocasts in cheaper:
            try:
                return count(is_fake=is_fake, autocasts=autocasts)
            except Refusal:
                raise
            except Exception:
                continue
        try:
            return count(is_fake=False, autocasts=bf16)
        except Exception as error:
            error.add_note(
                "This pass was made on the CPU, to count FLOPs. "
                "If the model cannot run there, set model.example-flops"
            )
            raise

    def try_training(self, buffers: list[Tensor], batch: Any) -> None:
        with self.audit.leaving_no_trace(), torch.enable_grad():
            self.training = None
            seed(0)
            seed_torch(0)
            loss = self.run(self.module, buffers, on_device(batch, self.device), training=True)
            torch.autograd.backward(loss.sum())
            self.finish_pass(buffers)

    def rehearse(self, buffers: list[Tensor], first: Any, second: Any) -> bool:
        """Audits the module's state. Returns whether it has BatchNorm or changes its buffers in training."""
        changes = []

        def trial(batch: Any, training: bool) -> Tensor:
            try:
                loss, copies = self.trial(buffers, batch, training)
            except Exception:
                if training:
                    raise
                return torch.zeros((), device=self.device)  # only a run that evaluates has to hear of that
            changes.append(training and not all(map(same_values, copies, buffers)))
            changes.extend(part.training for part in self.module.modules() if isinstance(part, _BatchNorm))
            return loss

        self.audit.rehearse(trial, first, second)
        self.training = None
        return any(changes)

    def choose_weighing(
        self, buffers: list[Tensor], wholes: list[Any], parts: list[tuple[Any, int, int]]
    ) -> bool:
        """Returns whether the parts' losses add up to the whole's.

        `wholes` are the same examples, collated several times. Each part comes with its scored targets
        and its size.
        """
        if self.weighing == "stated":
            return True
        losses, seen = [], []
        try:
            repeats = [float(self.trial(buffers, whole, False, bits)[0]) for bits, whole in enumerate(wholes)]
        except Exception:
            return True  # it cannot be evaluated
        for part, _, _ in parts:
            watch = ScoredTargets(self.call is self.module)
            losses.append(float(self.trial(buffers, part, False, watch=watch)[0]))
            seen.append(watch.result)
        ways = {"seen": [float(count) for count in seen if count is not None]}
        ways |= {
            "targets": [float(part[1]) for part in parts],
            "examples": [float(part[2]) for part in parts],
        }
        ways = {way: weights for way, weights in ways.items() if len(weights) == len(parts)}

        is_coarse = torch.is_autocast_enabled(self.device.type) or any(
            weight.element_size() < 4 for weight in self.module.parameters()
        )
        # Noise, in the model or in collating, hides all but gross faults such as a sum.
        size = max(abs(repeats[0]), 1e-3)
        margin = (0.3 if len(set(map(repr, repeats))) > 1 else 2e-2 if is_coarse else 2e-5) * size
        margin += 4 * (max(repeats) - min(repeats))
        fitting = [way for way, weights in ways.items() if fits(repeats[0], losses, weights, margin)]
        self.weighing = (fitting or [*ways])[0]
        return bool(fitting)
