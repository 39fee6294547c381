"""Launches one job and times it. This process stays small, because children inherit its peak memory."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray
from workloads import DILOCO_EVERY, Workload

HERE = Path(__file__).resolve().parent
RANKS = 2
# A model that does nothing.
IDLE: dict[str, object] = {
    "run.plugin": Path(shutil.which("skerry") or "").parents[1] / "lib/libidle_model.so",
    "model.kind": "idle",
    "model.dropout": None,
}


class JobError(Exception):
    pass


def mpirun(ranks: int = RANKS) -> list[str]:
    return ["mpirun", "--oversubscribe", "-np", str(ranks)]


@dataclass
class Job:
    output: str
    seconds: float  # from launch to exit
    peak_bytes: float  # of host memory, in its largest process
    written_bytes: float


def launch(command: list[str]) -> Job:
    start = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise JobError(f"this failed: {' '.join(command)}")
    return Job(output, time.perf_counter() - start, usage.ru_maxrss * 1024.0, usage.ru_oublock * 512.0)


def python(script: str, *arguments: str) -> Job:
    return launch([sys.executable, str(HERE / script), *arguments])


def pytorch(workload: Workload, device: str, *flags: str) -> tuple[float, Job]:
    """The seconds per step of baseline.py, and its job."""
    job = python("baseline.py", json.dumps(asdict(workload)), "--device", device, *flags)
    return float(job.output.split()[-1]), job


@dataclass
class Training:
    job: Job
    untimed_steps: int
    step_seconds: NDArray[np.float64]
    parameters: str

    @property
    def mean_step(self) -> float:
        return float(self.step_seconds[self.untimed_steps :].mean())


class Skerry:
    def __init__(self, scratch: Path, device: str) -> None:
        self.scratch = scratch
        self.device = device

    def tokens(self, vocab: int) -> Path:
        path = self.scratch / f"tokens-{vocab}.npy"
        if not path.exists():
            np.save(path, np.random.default_rng(0).integers(vocab, size=1_000_000, dtype=np.uint16))
        return path

    def options(self, workload: Workload, changes: dict[str, object] | None = None) -> dict[str, object]:
        options: dict[str, object] = {
            "run.out": self.scratch / "run",
            "run.device": self.device,
            "run.threads": 1,
            "run.nodes": workload.nodes,
            "run.steps": workload.steps,
            "run.precision": workload.precision,
            "strategy.kind": workload.strategy,
            "model.context": workload.context,
            "model.dropout": workload.dropout,
            "data.train": self.tokens(workload.vocab),
            "data.batch": workload.batch,
            "optim.clip": 1,
            "eval.examples": 0,
            "correlation.every": 0,
            "checkpoint.overhead": 0,  # the first one would take far more than 1% of so short a run
        }
        periods = {"diloco": {"diloco.every": DILOCO_EVERY}, "fedavg": {"fedavg.island-size": 2}}
        options |= periods.get(workload.strategy, {})
        options |= changes or {}
        return {key: value for key, value in options.items() if value is not None}

    def train(
        self, workload: Workload, changes: dict[str, object] | None = None, ranks: int = RANKS
    ) -> Training:
        options = self.options(workload, changes)
        words = [f"--{key}={value}" for key, value in options.items()]
        binding = [] if options["run.threads"] == 1 else ["--bind-to", "none"]
        job = launch([*mpirun(ranks), *binding, "skerry", "train", "--overwrite", *words])
        with h5py.File(self.scratch / "run/metrics.h5") as metrics:
            seconds = np.diff(metrics["time/wall"][:], prepend=0)
            return Training(job, workload.untimed_steps, seconds, metrics.attrs["parameters"])
