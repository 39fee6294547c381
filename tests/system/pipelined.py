"""Modules with blocks, and a pipeline's training in plain PyTorch."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH = 16


class Block(nn.Linear):
    def __init__(self, hidden):
        super().__init__(WIDTH, hidden)
        self.back = nn.Linear(hidden, WIDTH)

    def forward(self, x):
        return x + self.back(super().forward(x).tanh()), None


class Stack(nn.Module):
    """Its last weight is declared first, and its first block has three times the FLOPs of the others."""

    def __init__(self, vocab, way):
        super().__init__()
        self.gain, self.embed = nn.Parameter(torch.ones(WIDTH)), nn.Embedding(vocab, WIDTH)
        self.blocks, self.way = nn.ModuleList(Block(hidden) for hidden in (768, 256, 256, 256)), way

    def forward(self, batch, cross=None):
        x = self.embed(batch[0])
        for number, block in enumerate(self.blocks[::-1] if self.way == "backwards" else self.blocks):
            out = (checkpoint(block, x, use_reentrant=False) if self.way == "checkpoints" else block(x))[0]
            x = x + out if self.way == "bypass" else out
            x = cross(number, x) if cross else x
        return F.cross_entropy(F.linear(x * self.gain, self.embed.weight).mT / 4, batch[1])


def stack(vocab, way=""):
    torch.manual_seed(0)
    model = Stack(vocab, way)
    model.blocks[0].requires_grad_(way != "frozen")
    return model


def crossing(x, codec):
    """The activations go through the codec on their way forward, and their gradients on the way back."""
    received = x + (codec(x.detach()) - x.detach())
    received.register_hook(codec)
    return received


def rounded(x, levels, block=None):
    rows = x.reshape(-1, block or x.numel())
    step = rows.abs().amax(1, keepdim=True) / levels
    return ((rows / step).round() * step).view_as(x)


def mixed(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def normals(seed, purpose, shape):
    """What Skerry's Key(seed).fold(purpose) draws."""
    step = 0x9E3779B97F4A7C15
    state = mixed((seed + step) % 2**64)
    for number in (-len(purpose) - 1, *purpose.encode()):
        state = mixed(((state ^ mixed((number + step) % 2**64)) + step) % 2**64)
    uniform = (
        np.array([mixed((state + (i + 1) * step) % 2**64) >> 11 for i in range(2 * math.prod(shape))]) / 2**53
    )
    values = np.sqrt(-2 * np.log(1 - uniform[::2])) * np.cos(2 * np.pi * uniform[1::2])
    return torch.from_numpy(values).view(shape)


def subspace_tables(note, width):
    rank, vocab, seed = map(int, note.split()[:3])
    basis = torch.linalg.qr(normals(seed, "basis", (width, rank)).float().double())[0]
    return basis.float(), (0.02 * normals(seed, "fixed", (vocab, width))).float()


def through_subspace(x, tokens, basis, fixed):
    coordinates = crossing((x - fixed[tokens]) @ basis, lambda values: values.bfloat16().float())
    return coordinates @ basis.T + fixed[tokens]


def losses(loss_of, weights, rows, steps, batch, micro_batches):
    optimizer, found = torch.optim.SGD(weights, lr=0.1), []
    for step in range(steps):
        optimizer.zero_grad()
        found.append(0)
        for part in rows[step * batch : (step + 1) * batch].chunk(micro_batches):
            loss = loss_of(part) / micro_batches
            loss.backward()
            found[-1] += loss.item()
        optimizer.step()
    return found
