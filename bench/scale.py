"""What grows with the nodes, the steps, a text and a study."""

from dataclasses import replace
from statistics import median

import numpy as np
from markdown_table import row
from workloads import WORKLOADS

from measure import IDLE, Skerry, launch

SMALL = WORKLOADS["small"]
# Every strategy syncs in each timed step or pair of steps, which is the most that its syncs can cost.
SYNCING: dict[str, dict[str, object]] = {
    **{kind: {} for kind in ("ddp", "local", "fedavg", "sparta", "demo")},
    **{kind: {"diloco.every": 2} for kind in ("diloco", "muloco", "sparta-diloco")},
    **{kind: {"federated.every": 2} for kind in ("federated", "fedprox", "scaffold")},
    **{
        kind: {f"{kind}.every": 2}
        for kind in (
            "sparseloco",
            "noloco",
            "eager-diloco",
            "des-loc",
            "mt-dao",
            "gossip",
            "ad-psgd",
            "site-diloco",
            "streaming-diloco",
            "async-diloco",
            "fedasync",
            "fedbuff",
            "halos",
        )
    },
    "late-sync": {"late-sync.at": 3},
    "powersgd": {"powersgd.start": 0},
}


def every_strategy(skerry: Skerry, repeats: int) -> None:
    """An asynchronous run computes ahead of its steps, so all steps are timed, and the first too."""
    model: dict[str, object] = {"model.layers": 1, "checkpoint.final": "false", "data.micro-batch": 1}

    def per_node(kind: str, nodes: int) -> float:
        workload = replace(SMALL, strategy=kind, nodes=nodes, batch=1, steps=4, untimed_steps=0)
        return skerry.train(workload, model | SYNCING[kind], ranks=1).mean_step / nodes

    ratios = {
        kind: median(per_node(kind, 256) / per_node(kind, 16) for _ in range(repeats)) for kind in SYNCING
    }
    worst = max(ratios, key=lambda kind: ratios[kind])
    row(
        "Time per node with 256 nodes on a rank, over that with 16, across the strategies",
        f"{min(ratios.values()):.2f}x to {ratios[worst]:.2f}x ({worst})",
    )


def long_run(skerry: Skerry, repeats: int) -> None:
    def cost(steps: int) -> list[float]:
        job = skerry.train(
            replace(SMALL, batch=1, context=8, steps=steps), IDLE | {"checkpoint.every": 10_000}, ranks=1
        ).job
        return [job.written_bytes, job.peak_bytes]

    written, memory = np.median([np.divide(cost(1_000_000), cost(100_000)) for _ in range(repeats)], axis=0)
    row("1,000,000 steps over 100,000: bytes written; peak memory", f"{written:.1f}x; {memory:.2f}x")


def large_text(skerry: Skerry, repeats: int) -> None:
    path = skerry.scratch / "large.txt"
    with path.open("wb") as text:
        for _ in range(500):
            text.write("Größe, not size. \n".encode() * 50_000)
    jobs = [
        skerry.train(replace(SMALL, strategy="local", steps=1), {"data.train": path}).job
        for _ in range(repeats)
    ]
    peak, seconds = np.median([[job.peak_bytes, job.seconds] for job in jobs], axis=0)
    row(
        "A 1-step run on a text of 500 MB: peak memory of a rank; time",
        f"{peak / 1e6:,.0f} MB; {seconds:.1f} s",
    )


def large_study(skerry: Skerry, repeats: int) -> None:
    axes = ["run.seed", "optim.lr", "optim.clip", "data.batch", "run.steps"]
    study = skerry.scratch / "study.ini"
    study.write_text("[grid]\n" + "".join(f"{key} = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10\n" for key in axes))
    seconds = median(
        launch(["skerry", "sweep", str(study), "--list", "--only", "5"]).seconds for _ in range(repeats)
    )
    row("Launch to exit of `sweep --list --only 5` on 100,000 runs", f"{seconds:.2f} s")


def rank_zero(skerry: Skerry, repeats: int) -> None:
    """What rank 0 spends on recording, which a model that does nothing bounds, and on writing its state."""
    many = replace(SMALL, nodes=512, batch=1, context=8, steps=300)
    recording = median(skerry.train(many, IDLE, ranks=1).mean_step / many.nodes for _ in range(repeats))
    row("All but the model, for each step of each of 512 nodes", f"{1e6 * recording:.0f} µs")
    large = replace(SMALL, nodes=1, batch=1, context=8, steps=12)
    model: dict[str, object] = {"model.preset": "gpt2-sbase"}
    rates = []
    for _ in range(repeats):
        never, always = (
            skerry.train(large, model | {"checkpoint.every": every}, ranks=1) for every in (99, 1)
        )
        rates.append(20 * int(always.parameters) / (always.mean_step - never.mean_step))
    row("Writing a checkpoint of a node and the master", f"{median(rates) / 1e6:,.0f} MB/s")
