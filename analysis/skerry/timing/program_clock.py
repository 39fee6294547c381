"""Asks the program `skerry` for the simulated times that the package's own clock cannot give."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from skerry.errors import InputError
from skerry.program.packaged import program
from skerry.program.process import FINISHED, launch
from skerry.reading.files import load
from skerry.reading.protocols import protocol_of
from skerry.reading.run import Run
from skerry.reading.stored import SHARES, Value
from skerry.timing.network import is_network_option

TIMES = ("time/simulated", *(f"time/{share}" for share in SHARES), "merge/simulated")
PRICES = ("network.egress-price", "network.node-price")


def _replaces_matrix(config: dict[str, Value]) -> bool:
    """Prices go by the regions, which may have their names only from the matrix."""
    has_prices = any(key in config for key in PRICES)
    return "network.bandwidth" in config and "network.latency" in config and not has_prices


def _flags(config: dict[str, Value]) -> list[str]:
    """The whole network is spelled out, since the run may have been retimed since it was loaded."""
    network = {key: value for key, value in config.items() if is_network_option(key)}
    network.pop("network.preset", None)
    if network.pop("network.matrix", None) is None:
        network["network.matrix"] = ""
    return [word for key, value in network.items() for word in (f"--{key}", str(value))]


def _branch_flags(run: Run, changes: dict[str, Value]) -> list[str]:
    """Only what is new, since a trunk keeps the rest of its own network, which need not be the branch's."""
    new = {
        key: part.config[key]
        for part, stored in zip(run.lineage, load(run.folder).lineage, strict=False)
        for key in part.config
        if is_network_option(key) and part.config[key] != stored.config.get(key)
    } | changes
    if _replaces_matrix(run.config | new) and "network.bandwidth" in new and "network.latency" in new:
        new["network.matrix"] = ""
    return [word for key, value in new.items() for word in (f"--{key}", str(value))]


def _continues(later: Run, run: Run) -> bool:
    """Whether `later` has the same history as `run`, as far as that goes."""
    history = [path for path in run.arrays if path.startswith("trace/")] + ["train/loss", "merge/bytes"]
    matrix = later.inputs.get("network.matrix")
    return matrix in (None, run.inputs.get("network.matrix")) and all(
        np.array_equal(later.arrays[path][: len(run.arrays[path])], run.arrays[path], equal_nan=True)
        for path in history
    )


def retimed(run: Run, changes: dict[str, Value], reason: str) -> Run:
    """The run with the times that `skerry retime` gives. `reason` says why the program is needed."""
    if program() is None:
        raise InputError(
            f"{run.name} has {reason}, so only the program can retime it, and there is no `skerry` on PATH; "
            "put it there, or run `skerry retime` with --run.out where it is installed"
        )
    if run.is_trunk:
        raise InputError(f"the program cannot retime {run.name} alone; retime the branch, and take its trunk")
    config = run.config | changes
    if _replaces_matrix(config):
        config.pop("network.matrix", None)
    if str(config["network.step-time"]).lower() != "auto":
        for key in ("network.flops", "network.gpu", "network.gpus"):
            config.pop(key, None)
    if run.last_step == 0:
        return replace(run, config=config)
    if run.last_step == run.branch_step:
        raise InputError(f"{run.name} has made no step since its trunk; wait for one, or leave that run out")
    flags = _branch_flags(run, changes) if run.trunk else _flags(config)
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "run")
        ended = launch(["retime", str(run.folder), *flags, "--run.out", str(out)])
        if ended.code != FINISHED:
            raise InputError(f"the program could not retime {run.name}: {ended.message}")
        later = load(out)
    if not _continues(later, run):
        raise InputError(f"{run.folder} or its matrix file has changed; load it again, or restore the file")
    # A run that is still going has made more steps by now.
    times = {path: later.arrays[path][: len(run.arrays[path])] for path in TIMES + protocol_of(run).times}
    times |= {
        path: values[: len(run.arrays["merge/step" if path == "merge/cost" else "train/step"])]
        for path, values in later.arrays.items()
        if path.startswith("traffic/") or path in ("time/cost", "merge/cost", "time/bubble")
    }
    return replace(
        run,
        config=config,
        attributes=run.attributes | {"traffic_regions": later.attributes["traffic_regions"]},
        arrays=run.arrays | times,
        descriptions=later.descriptions,
        trunk=later.trunk,
    )
