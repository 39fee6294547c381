"""The same training in plain PyTorch, written for reading and sharing no code with Skerry."""

import copy
import functools
import math

import numpy as np
import torch
import torch.nn.functional as F
from harness import PARITY
from safetensors.torch import load_file

# Skerry's options for the setting that this file implements.
OPTIONS = {"model.init": PARITY / "init.safetensors", "model.dropout": 0, "data.shuffle": "false"}
TRAIN = torch.from_numpy(np.load(PARITY / "train.npy").astype(np.int64))
VAL = torch.from_numpy(np.load(PARITY / "val.npy").astype(np.int64))
torch.set_num_threads(1)


def place_in_model(name):
    parts = ["wte", "wpe", "ln_1", "c_attn", "attn.c_proj", "ln_2", "c_fc", "mlp.c_proj", "ln_f"]
    part = next(number for number, part in enumerate(parts) if part in name)
    block = int(name.split(".")[2]) if ".h." in name else -1 if part < 2 else 1000
    return block, part, name.endswith("bias")


def load_weights(path=PARITY / "init.safetensors"):
    """In the order of nanoGPT's parameters, which is that of Skerry's flat buffer."""
    weights = load_file(path)
    return {name: weights[name].double().requires_grad_() for name in sorted(weights, key=place_in_model)}


def batch_of(step, node, nodes, batch=4):
    return TRAIN[[(step * batch + slot) * nodes + node for slot in range(batch)]]


def adamw(weights):
    return torch.optim.AdamW(weights, lr=0.003)


def gpt_loss(weights, rows, heads=2, on_scores=None, on_branches=1, on_logits=1, after_block=lambda _, x: x):
    def layer(name):
        return weights[f"transformer.{name}.weight"], weights.get(f"transformer.{name}.bias")

    def norm(x, name):
        return F.layer_norm(x, x.shape[-1:], *layer(name))

    x = layer("wte")[0][rows[:, :-1]] + layer("wpe")[0][: rows.shape[1] - 1]
    for i in range(sum(name.endswith("ln_1.weight") for name in weights)):
        qkv = F.linear(norm(x, f"h.{i}.ln_1"), *layer(f"h.{i}.attn.c_attn")).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in qkv)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=on_scores)
        x = x + on_branches * F.linear(mixed.transpose(1, 2).flatten(2), *layer(f"h.{i}.attn.c_proj"))
        hidden = F.gelu(F.linear(norm(x, f"h.{i}.ln_2"), *layer(f"h.{i}.mlp.c_fc")))
        x = x + on_branches * F.linear(hidden, *layer(f"h.{i}.mlp.c_proj"))
        x = after_block(i, x)
    logits = on_logits * norm(x, "ln_f") @ layer("wte")[0].T
    return F.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())


def mean_of(models):
    return {name: sum(model[name].detach() for model in models) / len(models) for name in models[0]}


def assign(model, values):
    for name, weight in model.items():
        weight.data.copy_(values[name])


def flatten(model):
    return torch.cat([weight.detach().flatten() for weight in model.values()])


def unflatten(vector, model):
    for weight, piece in zip(model.values(), vector.split([w.numel() for w in model.values()]), strict=True):
        weight.data.copy_(piece.view_as(weight))


def diloco(every, make_outer=lambda weights: torch.optim.SGD(weights, 0.7, 0.9, nesterov=True), master=None):
    master = master or load_weights()
    outer = make_outer(master.values())

    def sync(step, models):
        if step % every == 0:
            for name, mean in mean_of(models).items():
                master[name].grad = master[name].detach() - mean
            outer.step()
            for model in models:
                assign(model, master)

    return sync


def train(nodes, make_optimizer, sync=lambda step, models: None, steps=8, batch=4):
    """Clips, updates and calls sync, and returns the final models and what Skerry would have recorded."""
    models = [load_weights() for _ in range(nodes)]
    optimizers = [make_optimizer(list(model.values())) for model in models]
    losses, norms = np.zeros((steps, nodes)), np.zeros((steps, nodes))
    for step in range(steps):
        for node, (model, optimizer) in enumerate(zip(models, optimizers, strict=True)):
            optimizer.zero_grad()
            loss = gpt_loss(model, batch_of(step, node, nodes, batch))
            loss.backward()
            losses[step, node] = loss.item()
            norms[step, node] = torch.nn.utils.clip_grad_norm_(model.values(), 1).item()
            optimizer.step()
        sync(step + 1, models)
    return models, {"train/loss": losses, "train/grad_norm": norms}


class Key:
    """Skerry's random keys. Stored runs resume to the same bits only as long as these never change."""

    STEP = 0x9E3779B97F4A7C15

    @staticmethod
    def mix(x):
        for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
            x = (x ^ (x >> shift)) * factor & (2**64 - 1)
        return x ^ (x >> 31)

    def __init__(self, seed):
        self.state = self.mix((seed + self.STEP) % 2**64)

    def fold(self, item):
        if isinstance(item, str):
            return functools.reduce(Key.fold, item.encode(), self.fold(-len(item) - 1))
        return Key(self.state ^ self.mix((item + self.STEP) % 2**64))

    def normal(self, index):
        first, second = (
            (self.mix((self.state + (2 * index + i) * self.STEP) % 2**64) >> 11) / 2**53 for i in (1, 2)
        )
        return math.sqrt(-2 * math.log(1 - first)) * math.cos(2 * math.pi * second)

    def permuted(self, positions, count):
        half = max(3, ((count - 1).bit_length() + 1) // 2)
        left, right = np.divmod(np.arange(4**half, dtype=np.uint64), 2**half)
        for number in range(8):
            left, right = right, left ^ self.mix((right * 8 + number + 1) * self.STEP + self.state) % 2**half
        table = (left * 2**half + right).astype(np.int64)
        values = table[positions]
        while (beyond := values >= count).any():
            values[beyond] = table[values[beyond]]
        return values


def ddp_then_diloco(nodes, warm_steps, steps, every, lr, warm_nodes=2):
    """The branch's losses. Its nodes take the examples that follow the warm-up's."""

    def update(model, optimizer, rows):
        optimizer.zero_grad()
        loss = gpt_loss(model, rows)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.values(), 1)
        optimizer.step()
        return loss.item()

    warm = load_weights()
    optimizer = adamw(warm.values())
    for rows in TRAIN.split(4 * warm_nodes)[:warm_steps]:
        update(warm, optimizer, rows)
    models, optimizers = zip(*(copy.deepcopy((warm, optimizer)) for _ in range(nodes)), strict=True)
    sync, losses = diloco(every, master=warm), []
    for step, rows in zip(
        range(warm_steps + 1, steps + 1), TRAIN[4 * warm_nodes * warm_steps :].split(4 * nodes), strict=False
    ):
        for own in optimizers:
            own.param_groups[0]["lr"] = lr
        losses.append([update(models[node], optimizers[node], rows[node::nodes]) for node in range(nodes)])
        sync(step, models)
    return np.array(losses)
