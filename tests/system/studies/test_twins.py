"""Runs of a study that differ only in their networks are trained once, and nothing shows it."""

import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import (
    ALL_STRATEGIES,
    assert_same_bits,
    read,
    skerry,
    strategy,
    typical,
    words,
    write_config,
    write_study,
)

pytestmark = pytest.mark.slow

NETWORKS = """
[arm slow]
network.bandwidth = 1Mbit/s
network.node-price = 3
network.jitter = 0.1
[arm fast]
network.bandwidth = 1Gbit/s
network.slowdown = 1, 2, 3
[arm large]
network.latency = 90ms
network.step-time = 2s
network.node-price = 1
"""


def sweep(*flags, code=0):
    """Also trains each run by itself, in the folder `each`. Returns the numbers of the retimed ones."""
    done = skerry("sweep", "study.ini", "--run.out", "all", *flags, code=code)
    for number in range(len(skerry("sweep", "study.ini", "--list").stdout.splitlines())):
        skerry("sweep", "study.ini", "--run.out", "each", "--only", number, *flags, code=code)
    return [int(number) for number in re.findall(r"^ *(\d+) .*retimed", done.stdout, re.MULTILINE)]


def attributes(path):
    found = {}
    with h5py.File(path) as metrics:
        metrics.visititems(lambda name, item: found.update({name: str(item.attrs.get("description"))}))
        return found | {key: str(value) for key, value in metrics.attrs.items() if key != "run_id"}


def assert_alike(first="all", second="each"):
    def files(root):
        return sorted(path.relative_to(root) for path in Path(root).rglob("*") if path.is_file())

    assert files(first) == files(second)
    for name in files(first):
        one, other = first / name, second / name
        if name.name == "metrics.h5":
            found, expected = read(one.parent), read(other.parent)
            assert_same_bits(found, expected, ignore=("trunk/time/wall", "trunk/config", "trunk/inputs"))
            np.testing.assert_array_equal(found["effects"], expected["effects"])
            assert attributes(one) == attributes(other)
        elif name.suffix == ".safetensors":
            assert one.read_bytes() == other.read_bytes()
        elif name.name == "config.ini":
            assert one.read_text().replace(f"{first}/", f"{second}/") == other.read_text()


def study(options, arms=NETWORKS):
    write_study(arms)
    write_config("base.ini", {"run.nodes": 3, "checkpoint.overhead": 0} | options)


@pytest.mark.parametrize("kind", typical(ALL_STRATEGIES))
def test_a_retimed_run_is_what_training_it_gives(kind):
    study(strategy(kind) | {"checkpoint.every": 3})
    is_asynchronous = kind in ("async-diloco", "fedasync", "decoupled-diloco", "fedbuff", "ad-psgd", "halos")
    flags = ["--network.latency", "2ms"] if is_asynchronous else []
    assert sweep(*flags) == ([] if is_asynchronous else [1, 2])
    assert_alike()


@pytest.mark.parametrize(
    ("options", "retimed"),
    [
        (strategy("federated") | {"clients.dropout": 0.3}, [1, 2]),
        (strategy("diloco") | {"failures.rate": 0.2, "failures.duration": 2}, [1, 2]),
        (strategy("federated") | {"clients.deadline": "7s"}, []),
        ({"run.stop-at-time": "5s"}, []),
    ],
    ids=["cohorts", "failures", "deadline", "time-limit"],
)
def test_only_a_network_with_no_say_in_the_losses_is_retimed(options, retimed):
    study(options)
    assert sweep() == retimed
    assert_alike()


def test_stages_that_read_the_regions_are_retimed_only_within_the_same_ones():
    arms = "".join(
        f"[arm {name}]\nnetwork.regions = {regions}\nnetwork.matrix = links.csv\nnetwork.step-time = {step}\n"
        for name, regions, step in [("a", "x, x, y", "1s"), ("b", "x, y, y", "1s"), ("c", "x, y, y", "2s")]
    )
    Path("links.csv").write_text(
        "from,to,bandwidth,latency\nx,x,1Gbit/s,1ms\ny,y,1Gbit/s,1ms\nx,y,5Mbit/s,40ms\n"
    )
    study(strategy("site-diloco"), arms)
    assert sweep() == [2]
    assert_alike()


@pytest.mark.parametrize(
    "failures",
    [{"failures.script": "y:2-4"}, {"failures.region-rate": 0.3}, {"failures.corrupt": "y:sign-flip"}],
    ids=["script", "rate", "corrupt"],
)
def test_failures_by_region_are_retimed_only_within_the_same_regions(failures):
    arms = "".join(
        f"[arm {name}]\nnetwork.regions = {regions}\nnetwork.step-time = {step}\n"
        for name, regions, step in [("a", "x, x, y", "1s"), ("b", "x, y, y", "1s"), ("c", "x, y, y", "2s")]
    )
    study(failures, arms)
    assert sweep() == [2]
    assert_alike()
    skerry("retime", "all/a", "--network.latency", "1s")
    for regions in ("x,y,y", "y,y,x"):
        assert "went by region" in skerry("retime", "all/a", "--network.regions", regions, code=2).stderr


def test_twins_stop_resume_grow_and_diverge_together():
    study(strategy("diloco"))
    assert sweep("--run.stop-after", 5, code=75) == [1, 2]
    assert_alike()
    assert sweep() == [1, 2]
    assert sweep("--run.steps", 12) == [1, 2]
    assert_alike()
    # A retimed run goes on by itself like any other.
    for out in ("all", "each"):
        skerry("sweep", "study.ini", "--run.out", out, "--only", 2, "--run.steps", 15)
    assert_alike()
    assert sweep(*words({"optim.lr": 1e30}), "--overwrite", code=3) == [1, 2]
    assert_alike()


def test_the_branches_of_twins_are_twins():
    arms = "[grid]\nnetwork.bandwidth = 1Mbit/s, 1Gbit/s\n[arm trunk]\ncheckpoint.at = 4\n"
    study({}, arms + "[arm branch]\nfrom = trunk@4\nstrategy.kind = diloco\ndiloco.every = 2\n")
    assert sweep() == [1, 3]
    assert_alike()


def test_a_long_runs_history_is_retimed_too():
    study(strategy("diloco") | {"run.history-mb": 1e-3, "run.meet-every": 2, "run.steps": 20})
    assert sweep() == [1, 2]
    for out in ("all", "each"):
        skerry("sweep", "study.ini", "--run.out", out, "--only", 1, "--run.steps", 24)
    for name in ("slow", "fast", "large"):
        assert_same_bits(read(f"all/{name}"), read(f"each/{name}"))


def test_the_branches_of_a_trunk_with_a_history_are_retimed_whole():
    branch = "from = trunk\nrun.steps = 24\nnetwork.latency"
    study(
        {"run.history-mb": 1e-3, "run.meet-every": 2, "run.steps": 20},
        f"[arm trunk]\n[arm a]\n{branch} = 1ms\n[arm b]\n{branch} = 1s\n",
    )
    assert sweep() == [2]
    assert any(Path("all/trunk/checkpoints").glob("*/history/*"))
    for out in ("all", "each"):
        skerry("train", f"{out}/b/config.ini", "--run.steps", 26)
    assert_same_bits(
        read("all/b"), read("each/b"), ignore=("trunk/time/wall", "trunk/config", "trunk/inputs")
    )


def test_a_run_is_trained_if_its_twin_has_lost_its_checkpoints_and_never_shares_its_weights():
    study({})
    skerry("sweep", "study.ini", "--run.out", "all", "--only", 0)
    shutil.rmtree("all/slow/checkpoints")
    sweep()
    for name in ("fast", "large"):
        assert any(Path(f"all/{name}/checkpoints").iterdir())
        assert Path(f"all/{name}/model.safetensors").stat().st_nlink == 1
