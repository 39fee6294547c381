"""Launches skerry as a user would, and reads what it leaves."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
import zlib
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest
from safetensors.numpy import load_file

ROOT = Path(__file__).resolve().parents[2]
SUPPORT = ROOT / "tests/system"  # references, and code as users would write it
PARITY = ROOT / "tests/data/parity"
LIBRARIES = Path(shutil.which("skerry")).parents[1] / "lib"
TEST_STAGES = {"run.plugin": LIBRARIES / "libtest_stages.so"}
TEST_DEVICE = {"run.plugin": LIBRARIES / "libtest_device.so", "run.device": "test"}
BASES = tempfile.TemporaryDirectory(prefix="skerry-tests-")

# A model of 28,000 parameters on the parity tokens, with dropout, and a short period for each strategy.
TINY = {
    "run.steps": 8,
    "run.device": "cpu",
    "run.threads": 1,
    "model.layers": 2,
    "model.heads": 2,
    "model.width": 32,
    "model.dropout": 0.1,
    "data.train": PARITY / "train.npy",
    "data.val": PARITY / "val.npy",
    "data.batch": 4,
    "optim.lr": 0.003,
    "optim.clip": 1,
    "eval.examples": 10,
    "eval.every": 4,
    "correlation.every": 4,
}
STRATEGIES = {
    "ddp": {},
    "local": {},
    "diloco": {"diloco.every": 3},
    "fedavg": {"fedavg.every": 2, "fedavg.island-size": 2},
    "late-sync": {"late-sync.at": 5},
    "sparta": {"sparta.fraction": 0.1},
    "sparta-diloco": {"sparta.fraction": 0.1, "sparta.selector": "partition", "diloco.every": 3},
    "demo": {"demo.chunk": 16, "demo.top-k": 8},
    "streaming-diloco": {
        "streaming-diloco.every": 4,
        "streaming-diloco.blocks": 1,
        "streaming-diloco.delay": 2,
    },
    "muloco": {"diloco.every": 3},
    "sparseloco": {"sparseloco.every": 3},
    "noloco": {"noloco.every": 2},
    "eager-diloco": {"eager-diloco.every": 3},
    "des-loc": {"des-loc.every": 2, "des-loc.first-every": 3, "des-loc.second-every": 6},
    "mt-dao": {"mt-dao.every": 2, "mt-dao.second-every": 4},
    "gossip": {"gossip.every": 2},
    "site-diloco": {"site-diloco.every": 3},
    "powersgd": {"powersgd.start": 2, "powersgd.rank": 2},
}
ASYNC_STRATEGIES = {
    "async-diloco": {"async-diloco.every": 2},
    "fedasync": {"fedasync.every": 2, "fedasync.mu": 0.1},
    # Its nodes never wait, so on the default link a tiny run would end before a message arrived.
    "decoupled-diloco": {"decoupled-diloco.every": 3, "network.latency": "2ms"},
    "fedbuff": {"fedbuff.every": 2, "fedbuff.buffer": 2},
    "ad-psgd": {"ad-psgd.every": 2},
    "halos": {
        "halos.every": 1,
        "halos.relay-every": 3,
        "halos.regional-lr": 0.7,
        "halos.regional-buffer": 2,
    },
}
ALL_STRATEGIES = STRATEGIES | ASYNC_STRATEGIES
FEDERATED_STRATEGIES = {kind: {"federated.every": 3} for kind in ("federated", "fedprox", "scaffold")}


MODEL_BYTES = 4 * 27_936


def ring(nodes, size=MODEL_BYTES, bandwidth=1e6, latency=0.02):
    """The seconds of an all-reduce."""
    return 2 * (nodes - 1) * latency + 2 * (nodes - 1) / nodes * 8 * size / bandwidth


def strategy(kind):
    return {"strategy.kind": kind} | (ALL_STRATEGIES | FEDERATED_STRATEGIES)[kind]


def typical(kinds):
    """Cases for a test of machinery that the strategies share. Only scripts/test --all runs every one."""
    usual = {"ddp", "fedavg", "sparta-diloco", "demo", "streaming-diloco", "halos"}
    return [pytest.param(kind, marks=[] if kind in usual else [pytest.mark.exhaustive]) for kind in kinds]


def words(options):
    """Options as command-line words. None leaves one out."""
    return [word for key, value in options.items() if value is not None for word in (f"--{key}", str(value))]


def command(arguments, ranks=None):
    launcher = ["mpirun", "--oversubscribe", "-np", str(ranks)] if ranks else []
    return [*launcher, "skerry", *map(str, arguments)]


def call(launch, code=0, env=None, **keywords):
    done = subprocess.run(
        list(map(str, launch)),
        env=os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
        **keywords,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


def skerry(*arguments, ranks=None, **keywords):
    return call(command(arguments, ranks), **keywords)


def results(*arguments, **keywords):
    return call(["skerry-results", *arguments], **keywords)


def train_arguments(out, options=None, flags=()):
    """What is left of the tiny model goes in a file, so that the changes may turn its options off."""
    options = {"run.out": out} | (options or {})
    text = "".join(f"{key} = {value}\n" for key, value in TINY.items() if key not in options)
    base = Path(BASES.name) / f"{zlib.crc32(text.encode())}.ini"
    if not base.exists():
        base.write_text(text)
    return ["train", str(base), *words(options), *flags]


def train(out, options=None, flags=(), **keywords):
    """Trains the tiny model, with these changes to it."""
    return skerry(*train_arguments(out, options, flags), **keywords)


def trained(out, options=None, **keywords):
    train(out, options, **keywords)
    return read(out)


def write_config(path, options):
    Path(path).write_text("".join(f"{key} = {value}\n" for key, value in (TINY | options).items()))


def write_study(text, folder=Path()):
    """Writes study.ini, with the tiny model as its base."""
    write_config(folder / "base.ini", {})
    (folder / "study.ini").write_text(f"[study]\nbase = base.ini\n{text}")


def read(out):
    """Every dataset by its path, `status`, and the final weights as `weights/NAME` if there are any."""
    found = {}
    with h5py.File(Path(out) / "metrics.h5") as metrics:
        metrics.visititems(
            lambda path, item: found.update({path: item[()]}) if hasattr(item, "dtype") else None
        )
        found["status"] = metrics.attrs["status"]
    if (model := Path(out) / "model.safetensors").exists():
        found |= {f"weights/{name}": values for name, values in load_file(model).items()}
    return found


def assert_same_bits(first, second, ignore=()):
    launch = ("time/wall", "ranks/", "config", "inputs", "effects", *ignore)
    keys = {key for key in first if not key.startswith(launch)}
    assert keys == {key for key in second if not key.startswith(launch)}
    for key in sorted(keys):
        np.testing.assert_array_equal(first[key], second[key], err_msg=key)


def assert_close(first, second, tolerance, prefixes=("eval/global_loss",)):
    keys = [key for key in second if key.startswith(prefixes)]
    assert keys
    for key in keys:
        np.testing.assert_allclose(first[key], second[key], rtol=0, atol=tolerance, err_msg=key)


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
    return result


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def steps_done(out):
    return len(read(out)["train/step"]) if (Path(out) / "metrics.h5").exists() else 0


def rank_pids(job):
    """The processes that mpirun started, by rank."""
    pids = {}
    for children in Path(f"/proc/{job.pid}/task").glob("*/children"):
        for pid in children.read_text().split():
            variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
            pids |= {
                int(v.split(b"=")[1]): int(pid) for v in variables if v.startswith(b"OMPI_COMM_WORLD_RANK=")
            }
    return pids


@contextmanager
def running(arguments, ranks=None, **keywords):
    """A job in the background, which does not outlive the block."""
    job = subprocess.Popen(
        command(arguments, ranks),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **keywords,
    )
    try:
        yield job
    finally:
        if job.poll() is None:
            for pid in rank_pids(job).values() if ranks else [job.pid]:
                os.kill(pid, signal.SIGKILL)
        job.communicate(timeout=60)


def sweep_arms(shared, arms, flags=(), **keywords):
    """Trains one run for each set of options, all in one process, and returns their folders by name."""
    lines = [f"{key} = {value}" for key, value in shared.items() if value is not None]
    for name, options in arms.items():
        lines += [f"[arm {name}]", *(f"{key} = {value}" for key, value in options.items())]
    Path("arms.ini").write_text("\n".join(lines) + "\n")
    skerry("sweep", "arms.ini", *flags, **keywords)
    return {name: next(Path("runs/arms", name).rglob("config.ini")).parent for name in arms}
