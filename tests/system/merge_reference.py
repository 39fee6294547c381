"""The merge rules in plain PyTorch, each from the rows of the nodes' changes."""

import torch
from reference import load_weights

SHAPES = {name: weight.shape for name, weight in load_weights().items()}


def by_tensor(rule):
    def merge(rows, last):
        pieces = rows.split([shape.numel() for shape in SHAPES.values()], dim=1)
        return torch.cat([rule(piece, name).flatten() for piece, name in zip(pieces, SHAPES, strict=True)])

    return merge


def krum(rows, last):
    squares = torch.stack([(rows - row).square().sum(1) for row in rows])
    return rows[squares.sort().values[:, 1 : len(rows) - 2].sum(1).argmin()]


def centred_clip(rows, last):
    distances = (rows - last).norm(dim=1, keepdim=True)
    return last + ((rows - last) * (distances.median() / distances).clamp(max=1)).mean(0)


def norm_clip(rows, name):
    lengths = rows.norm(dim=1, keepdim=True)
    return (rows * (lengths.median() / lengths).clamp(max=1)).mean(0)


def radial(rows, name):
    lengths = rows.norm(dim=1, keepdim=True)
    direction = (rows / lengths).mean(0)
    return rows.mean(0) if "wte" in name or "wpe" in name else lengths.mean() * direction / direction.norm()


def iso(rows, name):
    mean = rows.mean(0).view(SHAPES[name])
    if mean.dim() != 2:
        return mean
    left, values, right = torch.linalg.svd(mean, full_matrices=False)
    return values.mean() * left @ right


RULES = {
    "mean": lambda rows, last: rows.mean(0),
    "median": lambda rows, last: rows.quantile(0.5, dim=0),
    "trimmed-mean": lambda rows, last: rows.sort(0).values[1:-1].mean(0),
    "krum": krum,
    "centred-clip": centred_clip,
    "norm-clip": by_tensor(norm_clip),
    "radial": by_tensor(radial),
    "iso": by_tensor(iso),
}
