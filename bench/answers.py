"""The time from a question to its answer, where ranks share a node, a sweep or a search."""

from dataclasses import replace
from statistics import median

from markdown_table import row
from workloads import SIZES

from measure import HERE, Skerry, launch, mpirun

ONE_NODE = replace(SIZES["0.8M"], steps=400)


def sweep_seconds(skerry: Skerry, options: dict[str, object], ranks: int = 1) -> float:
    """From launch to exit."""
    study = skerry.scratch / "study.ini"
    lines = skerry.options(ONE_NODE, {"run.out": skerry.scratch / "study"} | options)
    study.write_text("".join(f"{key} = {value}\n" for key, value in lines.items()))
    return launch([*mpirun(ranks), "skerry", "sweep", str(study), "--overwrite"]).seconds


def packed_sweep(skerry: Skerry, repeats: int) -> None:
    seeds: dict[str, object] = {"grid.run.seed": "1, 2, 3, 4"}
    ratio = median(
        sweep_seconds(skerry, seeds) / sweep_seconds(skerry, seeds, ranks=2) for _ in range(repeats)
    )
    row("A sweep of four one-node runs on two ranks, over one rank", f"{ratio:.2f}x")


def retimed_sweep(skerry: Skerry, repeats: int) -> None:
    shared: dict[str, object] = {"strategy.kind": "diloco", "run.nodes": 2, "run.steps": 200}
    networks = shared | {"grid.network.bandwidth": "1Mbit/s, 10Mbit/s, 100Mbit/s, 1Gbit/s"}
    seeds = shared | {"grid.run.seed": "1, 2, 3, 4"}
    share = median(sweep_seconds(skerry, networks) / sweep_seconds(skerry, seeds) for _ in range(repeats))
    row("A sweep over four networks, as a share of one over four seeds", f"{share:.2f}")


def team(skerry: Skerry, repeats: int) -> None:
    workload = replace(ONE_NODE, batch=48, steps=42)
    ratio = median(
        skerry.train(workload, ranks=1).mean_step / skerry.train(workload).mean_step for _ in range(repeats)
    )
    row("One node with a batch of 48 on two ranks, over one rank", f"{ratio:.2f}x")


def search(skerry: Skerry, repeats: int) -> None:
    """A short form of the comparison of equal nodes, on the sample text."""
    study = HERE.parent / "configs/comparison/equal-nodes.ini"
    options = {
        "run.out": skerry.scratch / "search",
        "run.device": skerry.device,
        "run.threads": 1,
        "run.steps": 100,
        "data.train": HERE.parent / "data/sample.txt",
        "tune.budget": 4,
        "grid.run.seed": 1,
    }
    command = [
        "skerry-tune",
        str(study),
        "--overwrite",
        *(f"--{key}={value}" for key, value in options.items()),
    ]
    ratio = median(
        launch(command).seconds / launch([*command, "--ranks", "2"]).seconds for _ in range(repeats)
    )
    row("A search of twelve methods on two ranks, over one rank", f"{ratio:.2f}x")
