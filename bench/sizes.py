"""One node on one thread, at the sizes of real models, against eager and compiled PyTorch."""

from dataclasses import replace

import numpy as np
from markdown_table import header, row
from workloads import SIZES, SMOLLM2, Workload

from measure import Skerry, launch, pytorch


def own_step(skerry: Skerry, workload: Workload, threads: int = 1) -> float:
    options = {"data.micro-batch": workload.batch, "checkpoint.final": "false", "run.threads": threads}
    return skerry.train(workload, workload.model_options | options, ranks=1).mean_step


def peers_step(skerry: Skerry, workload: Workload) -> float:
    return min(pytorch(workload, skerry.device, "--tuned", *flags)[0] for flags in ([], ["--compile"]))


def one_round(skerry: Skerry, workload: Workload) -> list[float]:
    """The step's seconds, the share of the peak, and the three speed-ups of the table."""
    halved = replace(workload, precision="bf16")
    has_peak = skerry.device == "cpu" and workload.preset != SMOLLM2
    peak = float(launch(["skerry-peak-rate"]).output) if has_peak else np.nan
    own, two_threads = own_step(skerry, workload), own_step(skerry, workload, threads=2)
    return [
        own,
        workload.flops / own / peak if has_peak else np.nan,
        peers_step(skerry, workload) / own,
        peers_step(skerry, halved) / own_step(skerry, halved),
        own / two_threads,
    ]


def print_table(names: list[str], skerry: Skerry, repeats: int) -> None:
    speed_ups = ["Over the peer", "Over the peer in bf16", "Two threads over one"]
    header("Model", "Batch x context", "Skerry's step", "Share of the peak", *speed_ups)
    for name in names:
        workload = SIZES[name]
        seconds, share, *ratios = np.median([one_round(skerry, workload) for _ in range(repeats)], axis=0)
        row(
            name,
            f"{workload.batch} x {workload.context}",
            f"{1000 * seconds:,.1f} ms",
            "" if np.isnan(share) else f"{share:.0%}",
            *(f"{ratio:.2f}x" for ratio in ratios),
        )
