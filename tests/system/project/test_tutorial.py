"""Runs the commands of docs/tutorial.md, and checks what its text says about their results."""

import re
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, call, read

TUTORIAL = ROOT / "docs/tutorial.md"
TARGET = 2.6


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```$", TUTORIAL.read_text(), re.MULTILINE | re.DOTALL)


def tables(text):
    """Each table of skerry-results in the text, as a list of its arms from the top."""
    bodies = re.findall(r"^arm +seeds .*\n((?:\S+ +\d+ +finished .*\n)+)", text, re.MULTILINE)
    return [[row.split()[0] for row in body.splitlines()] for body in bodies]


def final_loss(run):
    return run["eval/global_loss"][-1]


def steps_to_target(run):
    return min(run["eval/step"][run["eval/global_loss"] <= TARGET], default=np.inf)


def check_the_first_runs(ddp, fedavg):
    assert ddp["time/simulated"][-1] == pytest.approx(30.2, abs=0.05)
    assert final_loss(ddp) == pytest.approx(ddp["eval/local_loss"][-1], abs=1e-6)
    assert ddp["comm/bytes"].sum() == 20 * fedavg["comm/bytes"].sum()
    assert final_loss(ddp) < final_loss(fedavg)
    assert steps_to_target(ddp) < steps_to_target(fedavg) < np.inf
    for name in ["metrics.h5", "model.safetensors", "config.ini"]:
        assert Path("runs/first/fedavg", name).exists()


def check_the_sweep():
    def seeds(pattern):
        runs = [read(folder) for folder in Path("runs/period").glob(pattern)]
        assert len(runs) == 2
        return runs

    often, middle, rarely = (seeds(f"fedavg,*every={period}") for period in [2, 20, 150])
    losses = [np.mean([final_loss(run) for run in arm]) for arm in [often, middle, rarely, seeds("diloco,*")]]
    assert losses[0] < losses[1] < losses[2]
    assert losses[1] < losses[3]
    assert all(run["time/communicating"][-1, 0] > run["time/computing"][-1, 0] for run in often)
    assert any(steps_to_target(run) == np.inf for run in rarely)
    assert 0.9 < middle[0]["time/communicating"][-1, 0] / 15 < 1  # the seconds of one sync


def check_the_plugin(eight_bit, fedavg):
    assert final_loss(eight_bit) == pytest.approx(final_loss(fedavg), abs=0.05)
    assert eight_bit["comm/bytes"].sum() / fedavg["comm/bytes"].sum() == pytest.approx(0.25, abs=0.001)
    errors = eight_bit["eight-bit/rounding_error"]
    assert errors.shape == (15, 4)
    assert 0 < errors.min() < errors.max() < 0.05


@pytest.mark.slow
def test_the_tutorials_commands_run_and_show_what_its_text_says(monkeypatch):
    printed = call(["bash", "-e", "-c", "".join(blocks("sh"))]).stdout
    monkeypatch.chdir("tutorial")

    fast, slow, sweep, with_plugin = tables(printed)
    assert fast == ["ddp", "fedavg"]
    assert slow == ["fedavg", "ddp"]
    assert sweep[0] == "fedavg,fedavg.every=20"
    assert with_plugin == ["eight-bit", "fedavg", "ddp"]
    shown = tables("".join(blocks("text")))
    assert [(arms[0], set(arms)) for arms in shown] == [(arms[0], set(arms)) for arms in tables(printed)]
    for plot in ["first.png", "rounding.png"]:
        assert Path(plot).read_bytes().startswith(b"\x89PNG")

    ddp, fedavg, eight_bit = (read(f"runs/first/{name}") for name in ["ddp", "fedavg", "eight-bit"])
    check_the_first_runs(ddp, fedavg)
    check_the_sweep()
    check_the_plugin(eight_bit, fedavg)
