"""Users' code that ranks which work together could get wrong."""

import os
from pathlib import Path

import modules  # noqa: F401  (it lets Python use the stand-in)
import numpy as np
import torch
import torch.nn.functional as F
from skerry.plugin import stage
from torch import nn
from torch.utils.checkpoint import checkpoint


class Tricky(nn.Module):
    """Its layer fills several buckets of gradients."""

    def __init__(self, vocab, trick):
        super().__init__()
        self.embed, self.rare = nn.Embedding(vocab, 256), nn.Parameter(torch.ones(()))
        self.layer, self.trick = nn.Linear(256, 256), trick

    def forward(self, batch):
        x = self.embed(batch[0])
        if self.trick == "checkpoints":
            x = checkpoint(self.layer, x, use_reentrant=True)
        if self.trick == "dropout":
            x = F.dropout(x, 0.3, self.training)
        if self.trick == "numpy" and self.training:
            x = x * torch.from_numpy(np.random.rand(*x.shape)).float()
        if self.trick == "skips" and (chosen := batch[0][:, :1, None] % 5 == 0).any():
            x = torch.where(chosen, x * self.rare, x)
        if self.trick == "mixes" and self.training:
            x = x + 0.01 * x.mean(0)
        if (
            self.trick == "fails"
            and os.environ["OMPI_COMM_WORLD_RANK"] == "3"
            and Path("run/metrics.h5").exists()
        ):
            raise ValueError("a helper's fault")
        return F.cross_entropy((self.layer(x.tanh()) @ self.embed.weight.T / 16).mT, batch[1])


def tricky(vocab, trick=""):
    torch.manual_seed(0)
    return Tricky(vocab, trick)


@stage("fails-later")
class FailsLater:
    def step(self, node):
        if Path("runs/study/good/metrics.h5").exists():
            raise ValueError("a stage's fault")
