"""Times Skerry against PyTorch, in turn, and prints Markdown tables. Run it through bench/run."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median

import answers
import federated
import numpy as np
import one_gpu
import scale
import sizes
from markdown_table import header, row
from workloads import DILOCO_EVERY, SIZES, WORKLOADS

from measure import HERE, IDLE, RANKS, JobError, Skerry, launch, mpirun, python, pytorch

SMALL = WORKLOADS["small"]


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.1f} ms"


def compare(name: str, skerry: Skerry, repeats: int, sgemm_rate: float) -> None:
    workload = WORKLOADS[name]
    times, peaks = [], []
    for _ in range(repeats):
        own = skerry.train(workload)
        plain, plain_job = pytorch(workload, skerry.device)
        tuned, _ = pytorch(workload, skerry.device, "--tuned")
        times.append([own.mean_step, plain, tuned])
        peaks.append([own.job.peak_bytes, plain_job.peak_bytes])
    step = np.median(times, axis=0)
    ratios = np.median([[plain / own, tuned / own] for own, plain, tuned in times], axis=0)
    row(
        name,
        *map(milliseconds, step),
        *(f"{ratio:.2f}x" for ratio in ratios),
        ", ".join(f"{peak / 1e6:,.0f} MB" for peak in np.max(peaks, axis=0)),
        f"{workload.flops / RANKS / step[0] / sgemm_rate:.0%}",
    )


def start_up(skerry: Skerry, repeats: int) -> None:
    cold: dict[str, object] = {"data.remeasure": "true"}
    seconds = median(skerry.train(replace(SMALL, steps=1), cold).job.seconds for _ in range(repeats))
    row("Launch to exit of a 1-step run", f"{seconds:.2f} s")


def many_nodes(skerry: Skerry, repeats: int) -> None:
    ratios, peak = [], 0.0
    for _ in range(repeats):
        few, many = (skerry.train(replace(SMALL, nodes=nodes, batch=1, steps=32)) for nodes in (16, 256))
        ratios.append((many.mean_step / 256) / (few.mean_step / 16))
        peak = max(peak, RANKS * many.job.peak_bytes)
    row("256 nodes at batch 1: memory of both ranks", f"{peak / 1e9:.2f} GB")
    row("256 nodes: time per node, over that with 16", f"{median(ratios):.2f}x")


def large_sync(skerry: Skerry, repeats: int) -> None:
    """A sync is what a step that ends in one takes beyond a step that does not."""
    model: dict[str, object] = {"model.preset": "gpt2-sbase", "diloco.every": 2}
    syncs, ratios = [], []
    for _ in range(repeats):
        training = skerry.train(replace(SMALL, batch=1, context=8, steps=32), model)
        syncs.append(float(np.median(training.step_seconds[3::2] - training.step_seconds[2::2])))
        ratios.append(syncs[-1] / float(launch([*mpirun(), "skerry-bare-sync", training.parameters]).output))
    row(
        "A DiLoCo sync of 25M weights, over bare MPI",
        f"{median(ratios):.2f}x ({milliseconds(median(syncs))})",
    )


def overhead(skerry: Skerry, repeats: int) -> None:
    """With a model that does nothing, a step is all loading, bookkeeping and metrics."""
    shares = []
    for _ in range(repeats):
        steps = skerry.train(replace(SMALL, steps=110_000), IDLE).step_seconds
        shares.append(np.array([steps[2:200].mean(), steps[90_000:].mean()]) / skerry.train(SMALL).mean_step)
    early, late = np.median(shares, axis=0)
    row("Overhead of a `small` step near step 100; near 100,000", f"{early:.2%}; {late:.2%}")


def sparse_strategies(skerry: Skerry, repeats: int) -> None:
    kinds = ["local", "sparta", "demo"]
    steps = np.array(
        [[skerry.train(replace(SMALL, strategy=kind)).mean_step for kind in kinds] for _ in range(repeats)]
    )
    _, sparta, demo = np.median(steps / steps[:, :1], axis=0)
    row("A `small` step under SPARTA, over a local step", f"{sparta:.2f}x")
    row("A `small` step under DeMo, over a local step", f"{demo:.2f}x")


def python_model(skerry: Skerry, repeats: int) -> None:
    """The baseline's own module under Skerry, against the tuned loop. Neither communicates."""
    local = replace(SMALL, strategy="local")
    module: dict[str, object] = {"model.factory": f"{HERE}/baseline.py:make", "model.dropout": None}
    ratios = []
    for _ in range(repeats):
        loop, _ = pytorch(local, skerry.device, "--tuned")
        ratios.append(skerry.train(local, module).mean_step / loop)
    row("A `small` step with a Python model, over its plain loop", f"{median(ratios):.2f}x")


def uneven(nodes: int) -> dict[str, object]:
    """Speeds from 1 to 3."""
    slowdown = ",".join(f"{3 / speed:.4f}" for speed in np.linspace(1, 3, nodes))
    return {"network.step-time": "0.1s", "network.slowdown": slowdown}


def own_pace(skerry: Skerry, repeats: int) -> None:
    """Both runs receive as many updates. The rounds that are still under way at the end are lost work."""
    workload = replace(SMALL, nodes=8, batch=2, steps=10 * DILOCO_EVERY)
    options = uneven(8) | {
        "strategy.kind": "async-diloco",
        "async-diloco.every": DILOCO_EVERY,
        "diloco.every": None,
    }
    ratios = [
        skerry.train(workload, uneven(8)).step_seconds.sum()
        / skerry.train(workload, options).step_seconds.sum()
        for _ in range(repeats)
    ]
    row(
        "Updates per second of asynchronous DiLoCo over DiLoCo's, on 8 uneven nodes",
        f"{median(ratios):.2f}x",
    )


def scheduling(skerry: Skerry, repeats: int) -> None:
    """With a model that does nothing, a run is all scheduling, loading and bookkeeping."""
    workload = replace(SMALL, strategy="async-diloco", nodes=1000, batch=2, steps=30)
    options = uneven(1000) | {"async-diloco.every": 10, "checkpoint.final": "false"}
    narrow: dict[str, object] = {"model.layers": 2, "model.width": 64}
    shares = [
        skerry.train(workload, options | IDLE).step_seconds.sum()
        / skerry.train(workload, options | narrow).step_seconds.sum()
        for _ in range(repeats)
    ]
    row("Scheduling and all other overhead, with 1,000 asynchronous nodes", f"{median(shares):.1%}")


OTHERS: dict[str, Callable[[Skerry, int], None]] = {
    "team": answers.team,
    "packed-sweep": answers.packed_sweep,
    "retimed-sweep": answers.retimed_sweep,
    "search": answers.search,
    "rank-zero": scale.rank_zero,
    "start-up": start_up,
    "many-nodes": many_nodes,
    "large-sync": large_sync,
    "overhead": overhead,
    "sparse": sparse_strategies,
    "python": python_model,
    "own-pace": own_pace,
    "scheduling": scheduling,
    "every-strategy": scale.every_strategy,
    "long-run": scale.long_run,
    "large-text": scale.large_text,
    "large-study": scale.large_study,
    "many-clients": federated.many_clients,
    "simulators": federated.against_simulators,
}


def print_tables(names: list[str], skerry: Skerry, repeats: int) -> None:
    skerry.train(replace(SMALL, steps=1))  # fails early where the device is missing
    if workloads := [name for name in names if name in WORKLOADS]:
        rate = float(python("sgemm_rate.py", skerry.device).output)
        print(f"\nPyTorch's sgemm on one core or GPU: {rate / 1e9:,.0f} GFLOP/s")
        speed_ups = ["Over plain", "Over tuned"]
        header(
            "Workload", "Skerry", "Plain", "Tuned", *speed_ups, "Peak memory: Skerry, plain", "Share of sgemm"
        )
        for name in workloads:
            compare(name, skerry, repeats, rate)
    if models := [name for name in names if name in SIZES]:
        sizes.print_table(models, skerry, repeats)
    if others := [name for name in names if name in OTHERS]:
        header("Measure", "Found")
        for name in others:
            OTHERS[name](skerry, repeats)


def main() -> int:
    on_any_device = [*WORKLOADS, *SIZES, *OTHERS]
    everything = [*on_any_device, *one_gpu.COMPARISONS]
    parser = argparse.ArgumentParser(prog="bench/run", description="Times Skerry against PyTorch.")
    parser.add_argument(
        "names",
        nargs="*",
        choices=everything,
        help="what to measure; by default all that suit the device, except simulators",
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--repeats", type=one_gpu.positive, default=3, help="paired runs for each median")
    one_gpu.add_options(parser)
    arguments = parser.parse_args()
    usual = everything if arguments.device == "cuda" else on_any_device
    names = arguments.names or [name for name in usual if name != "simulators"]

    complete = True
    with tempfile.TemporaryDirectory() as scratch:
        skerry = Skerry(Path(scratch), arguments.device)
        if chosen := [name for name in names if name in one_gpu.COMPARISONS]:
            complete = one_gpu.print_table(chosen, skerry, arguments)
        if chosen := [name for name in names if name in on_any_device]:
            try:
                print_tables(chosen, skerry, arguments.repeats)
            except JobError as error:
                sys.exit(f"error: {error}")
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
