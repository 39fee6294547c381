"""The memory estimate, against the peak that the kernel has seen."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import (
    ALL_STRATEGIES,
    FEDERATED_STRATEGIES,
    call,
    command,
    strategy,
    train,
    train_arguments,
    typical,
)

UNITS = {"kB": 1e3, "MB": 1e6, "GB": 1e9}
# A child starts with its parent's peak, so a small process stands between.
WITH_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
LARGE = {"run.nodes": 12, "run.steps": 4, "model.width": 192, "data.batch": 1, "eval.examples": 2}
NARROW = {"model.layers": 1, "model.heads": 1, "model.width": 4, "data.batch": 1, "eval.examples": 0}


def estimate_and_peak(options, folder=None, flags=("--overwrite",)):
    launch = command(train_arguments("run", {"checkpoint.final": "false"} | options, flags))
    output = call([sys.executable, "-S", "-c", WITH_PEAK, *launch], cwd=folder).stdout
    number, unit = re.search(r"memory +at least ([\d.]+) (\w+)", output).groups()
    return np.array([float(number) * UNITS[unit], float(output.split()[-1])])


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    return estimate_and_peak(NARROW | {"data.micro-batch": 1}, tmp_path_factory.mktemp("idle"))


KINDS = ALL_STRATEGIES | FEDERATED_STRATEGIES
CASES = {kind: LARGE | strategy(kind) for kind in KINDS} | {
    "many-sparse": LARGE
    | strategy("sparseloco")
    | {"run.nodes": 96, "model.width": 64, "sparseloco.top-k": 1024},
    "measures": LARGE | strategy("diloco") | {"diloco.cosine": "true", "diloco.codec": "2-bit"},
    "correlations": NARROW | strategy("local") | {"run.nodes": 1000, "run.steps": 4, "correlation.every": 1},
    "activations": {"run.steps": 1, "data.batch": 1500},
    "vocabulary": {"run.steps": 1, "model.vocab": 120_000, "data.batch": 128, "data.micro-batch": 128},
    "members": NARROW | strategy("ddp") | {"run.nodes": 4000, "run.steps": 2, "correlation.every": 0},
}


@pytest.mark.slow
@pytest.mark.parametrize("case", [*typical(KINDS), *(case for case in CASES if case not in KINDS)])
def test_the_estimate_is_near_the_peak(case, idle):
    estimate, peak = estimate_and_peak(CASES[case]) - idle
    assert estimate > 100e6
    assert 0.5 < peak / estimate < 1.25


@pytest.mark.slow
@pytest.mark.parametrize("length", [1, 18, 35, 52])
def test_a_temporary_tensor_in_each_step_does_not_grow_the_heap(length, idle):
    """Whether a freed block is used again can hang on small allocations, such as the folder's name."""
    estimate, peak = estimate_and_peak(CASES["fedprox"] | {"run.out": "r" * length}) - idle
    assert peak / estimate < 1.25


@pytest.mark.slow
def test_a_resume_and_a_branch_leave_the_history_on_the_disk(idle):
    options = NARROW | strategy("local") | {"run.nodes": 400, "run.steps": 62, "correlation.every": 1}
    train("run", options | {"run.stop-after": 60}, code=75)
    Path("run").rename("trunk")
    shutil.copytree("trunk", "run")
    stored = sum(path.stat().st_size for path in Path("run/history").iterdir())
    for estimate, peak in (
        estimate_and_peak(options, flags=()) - idle,
        estimate_and_peak(options | {"run.from": "trunk@60"}) - idle,
    ):
        assert peak < min(1.25 * estimate, stored)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"run.nodes": 65536, "run.steps": 4} | NARROW, "correlation.matrices"),
        (
            {"data.batch": 100_000_000, "data.train": "stream.npy", "data.val": None, "model.context": 1024},
            "data.batch",
        ),
    ],
)
def test_a_refusal_names_the_largest_need(options, remedy):
    np.save("stream.npy", np.arange(40_000) % 50)
    assert remedy in train("run", options, code=2).stderr
    assert not Path("run/metrics.h5").exists()


def test_a_limit_on_the_address_space_is_foreseen():
    limited = ["bash", "-c", 'ulimit -v 4000000 && exec "$@"', "bash"]
    options = {"run.nodes": 16, "model.width": 1024}
    assert "left under ulimit" in call([*limited, *command(train_arguments("run", options))], code=2).stderr
    call([*limited, *command(train_arguments("small"))])


@pytest.mark.slow
def test_a_resume_with_less_memory_is_refused():
    options = {"model.layers": 4, "model.width": 64, "data.batch": 2500, "run.steps": 2}
    train("run", options | {"run.stop-after": 1}, code=75)
    limited = ["bash", "-c", 'ulimit -d 600000 && exec "$@"', "bash"]
    assert (
        "as much memory as before"
        in call([*limited, *command(train_arguments("run", options))], code=2).stderr
    )


@pytest.mark.slow
def test_a_python_stage_declares_its_scratch():
    Path("greedy.py").write_text(
        """
from skerry.plugin import stage

@stage("greedy")
class Greedy:
    def __init__(self, setup):
        setup.scratch(working=10**12, held=10**13, gathered=10**14)

    def step(self, node):
        pass
"""
    )
    options = {"run.plugin": "greedy.py", "strategy.stages": "optimizer,greedy", "run.nodes": 2}
    assert re.search(r"221(\.0)? TB for the stages' messages", train("run", options, code=2).stderr)


@pytest.mark.slow
@pytest.mark.parametrize("parts", [1, 12])
def test_a_large_text_stays_on_the_disk(parts, idle):
    Path("text").mkdir()
    for part in range(parts):
        Path(f"text/{part}.txt").write_bytes("Größe, not size.\r\n".encode() * (6_000_000 // parts))
    _, peak = estimate_and_peak(NARROW | {"data.train": "text", "data.val": None, "model.context": 8}) - idle
    assert peak < 0.75 * sum(path.stat().st_size for path in Path("text").iterdir())


def test_a_high_code_point_costs_no_memory_per_file(idle):
    Path("text").mkdir()
    for part in range(500):
        Path(f"text/{part}.txt").write_text("a short document " * 9 + "\N{GRINNING FACE}" * (part == 0))
    _, peak = estimate_and_peak(NARROW | {"data.train": "text", "data.val": None, "model.context": 8}) - idle
    assert peak < 50e6
