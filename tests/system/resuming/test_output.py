"""What a run leaves in its folder and prints."""

import configparser
import os
import pty
import re
import shlex
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray
from harness import (
    ALL_STRATEGIES,
    FEDERATED_STRATEGIES,
    ROOT,
    assert_same_bits,
    command,
    read,
    skerry,
    strategy,
    train,
    train_arguments,
    trained,
    write_study,
)
from skerry.units import format_duration


def test_metrics_have_the_documented_layout():
    options = strategy("fedavg") | {
        "run.nodes": 3,
        "run.steps": 10,
        "schedule.kind": "cosine",
        "schedule.warmup": 4,
    }
    run = trained("run", options, ranks=2)
    steps = np.arange(1, 11)
    np.testing.assert_array_equal(run["train/step"], steps)
    np.testing.assert_array_equal(run["train/examples"], steps * 12)
    np.testing.assert_array_equal(run["train/tokens"], steps * 12 * 16)
    factors = np.where(steps <= 4, (steps - 1) / 4, 0.1 + 0.45 * (1 + np.cos(np.pi * (steps - 5) / 6)))
    np.testing.assert_allclose(run["train/lr"], 0.003 * factors, rtol=1e-14)
    assert list(run["eval/step"]) == [0, 4, 8, 10]
    assert list(run["correlation/step"]) == [4, 8]
    assert (np.diff(run["time/wall"], prepend=0) > 0).all()
    assert list(run["ranks/device"]) == [b"cpu", b"cpu"]
    assert list(run["ranks/host"]) == [os.uname().nodename.encode()] * 2
    assert Path("run/config.ini").read_text().endswith(run["config"].decode())

    tree = xarray.open_datatree("run/metrics.h5", engine="h5netcdf")
    assert tree.attrs["status"] == "finished"
    assert tree.attrs["format_version"] == 1
    assert all(tree.attrs[f"{name}_version"] for name in ["skerry", "libtorch", "mpi"])
    for path, sizes in {
        "train/loss": {"step": 10, "node": 3},
        "train/grad_norm": {"step": 10, "node": 3},
        "comm/bytes": {"step": 10, "node": 3},
        "time/wall": {"step": 10},
        "eval/local_loss": {"step": 4},
        "correlation/matrix": {"step": 2, "node": 3, "other_node": 3},
        "correlation/drift": {"step": 2, "node": 3},
        "fedavg/islands": {"step": 5, "node": 3},
    }.items():
        assert dict(tree[path].sizes) == sizes
    assert tree["train/loss"].sel(step=3, node=2) == run["train/loss"][2, 2]


def test_what_is_switched_off_is_empty_and_what_is_undefined_is_nan():
    train("off", {"eval.examples": 0, "correlation.every": 0})
    tree = xarray.open_datatree("off/metrics.h5", engine="h5netcdf")
    assert tree["eval/global_loss"].shape == (0,)
    assert tree["correlation/matrix"].shape == (0, 1, 1)
    assert np.isnan(trained("alone")["correlation/mean"]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limits", "steps"),
    [
        ({"run.tokens": 128 * 5}, 5),
        ({"run.tokens": 128 * 5 + 1}, 6),
        ({"run.epochs": 0.035}, 7),
        ({"run.epochs": 1, "run.tokens": "1e6", "run.steps": 3}, 3),
        ({"run.epochs": 0.01, "run.steps": 9}, 2),
    ],
)
def test_the_first_limit_ends_the_run(limits, steps):
    options = {"run.steps": None, "run.nodes": 2, "data.batch": None, "data.global-batch": 8}
    assert len(trained("run", options | limits)["train/step"]) == steps


def test_the_saved_config_repeats_the_run_from_anywhere():
    first = trained('a "run" #1; é', strategy("diloco") | {"run.nodes": 2, "run.threads": None})
    Path("elsewhere").mkdir()
    skerry("train", '../a "run" #1; é/config.ini', "--run.out", "again", cwd="elsewhere")
    assert_same_bits(first, read("elsewhere/again"))


def test_a_dry_run_counts_beyond_an_int_and_writes_nothing():
    huge = {
        "model.layers": 96,
        "model.heads": 96,
        "model.width": 12288,
        "model.vocab": 50257,
        "model.context": 2048,
    }
    done = train("run", huge, ["--dry-run"], ranks=2)
    assert done.stdout.count("174,604,259,328 parameters") == 1  # GPT-3
    assert "128 tokens per step" in done.stdout
    assert re.search(r"memory +at least [\d.]+ TB", done.stdout)
    config = configparser.ConfigParser()
    config.read_string(done.stdout[done.stdout.index("\n[") :])
    assert config["optim"]["beta2"] == "0.999"
    assert not Path("run").exists()


@pytest.mark.parametrize(("preset", "count"), [("gpt2-base", "124,439,808"), ("gpt2-xl", "1,557,611,200")])
def test_presets_have_gpt2s_sizes(preset, count):
    options = dict.fromkeys(["model.layers", "model.heads", "model.width"])
    options |= {"model.preset": preset, "model.vocab": 50257, "model.context": 1024}
    assert f"{count} parameters" in train("run", options, ["--dry-run"]).stdout


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [None, 2])
def test_a_terminal_gets_a_bar_and_a_log_gets_lines(ranks):
    log = train("log", ranks=ranks).stdout
    assert "\033" not in log
    assert re.search(r"^step 8/8  loss [\d.]+  [\d,]+ tokens/s$", log, re.MULTILINE)
    assert log.count("Finished 8 steps") == 1
    shown = re.search(r"simulated time +(.+?): ", log)[1]
    assert shown == format_duration(read("log")["time/simulated"][-1])

    ours, theirs = pty.openpty()
    launch = command(train_arguments("terminal"), ranks)
    subprocess.run(
        launch, stdin=subprocess.DEVNULL, stdout=theirs, env=os.environ | {"TERM": "xterm"}, check=True
    )
    assert re.search(rb"\r\[#+\] step 8/8  loss [\d.]+  [\d,]+ tokens/s\033\[K", os.read(ours, 1 << 16))


def test_help_version_and_the_options_page():
    assert re.fullmatch(r"skerry \d+\.\d+\.\d+ \(LibTorch .*\)\n", skerry("--version", ranks=2).stdout)
    assert "--dry-run" in skerry("--help").stdout
    assert "--diloco.every" in skerry("train", "--help").stdout
    assert skerry("list", "--markdown").stdout == (ROOT / "docs/options.md").read_text(), "regenerate it"


@pytest.mark.slow
def test_every_key_of_a_resolved_config_is_listed():
    """Tries every value of every choice that a strategy's own resolved config has."""
    listing = skerry("list").stdout
    listed = set(re.findall(r"^  --(\S+)", listing, re.MULTILINE))
    choices = dict(
        re.findall(r"^  --(\S+\.(?:optimizer|codec)|optim\.kind) <(\S+\|\S+)>", listing, re.MULTILINE)
    )
    arms = [f"strategy.kind = {kind}" for kind in ALL_STRATEGIES | FEDERATED_STRATEGIES]
    for key, values in choices.items():
        kind = key.split(".")[0]
        kind = {"optim": "local", "all-reduce": "ddp", "site-all-reduce": "site-diloco"}.get(kind, kind)
        arms += [f"strategy.kind = {kind}\n{key} = {value}" for value in values.split("|")]
    write_study("".join(f"[arm {number}]\n{arm}\n" for number, arm in enumerate(arms)))
    skerry("sweep", "study.ini", "--run.stop-after", 1, code=75)
    configs = [path.read_text() for path in Path("runs/study").glob("*/config.ini")]
    assert len(configs) == len(arms)
    resolved, section = set(), ""
    for heading, name in re.findall(r"^\[(\S+)\]$|^(\S+) = ", "".join(configs), re.MULTILINE):
        section = heading or section
        resolved |= {f"{section}.{name}"} if name else set()
    assert {"diloco.error-decay", "streaming-diloco.beta2", "sparseloco.block"} <= resolved <= listed


# One needs a pretrained model.
EXAMPLES = sorted(set((ROOT / "configs").glob("*.ini")) - {ROOT / "configs/fine-tune.ini"})


@pytest.mark.slow
@pytest.mark.parametrize("config", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_runs_as_its_heading_says(config):
    launch = shlex.split(re.search(r"^# +(skerry train .*)", config.read_text(), re.MULTILINE)[1])
    assert launch[2] == f"configs/{config.name}"
    assert launch[-2] == "--ranks"
    text = ["--data.train", ROOT / "data/sample.txt"] if "--data.train" in launch else []
    if "/usr/share/datasets" in config.read_text() and not Path("/usr/share/datasets/fashion-mnist").exists():
        pytest.skip("it needs Debian's dataset-fashion-mnist")
    done = skerry(
        "train", config, *text, "--run.stop-after", 1, "--eval.examples", 4, ranks=launch[-1], code=75
    )
    assert "warning" not in done.stderr
    with h5py.File(f"runs/{config.stem}/metrics.h5") as metrics:
        choices = 10 if "eval/global_accuracy" in metrics else 100
        assert metrics["train/loss"][0, 0] == pytest.approx(np.log(choices), abs=0.3)
