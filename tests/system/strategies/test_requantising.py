"""The mean of quantised messages must fit in the bytes that are billed for it."""

import re
from pathlib import Path

import numpy as np
import pytest
from harness import PARITY, SUPPORT, read, ring, skerry, train, words, write_study
from reference import flatten, load_weights

PLUGIN = SUPPORT / "user_measures.py"
CODECS = """
import torch
from skerry.plugin import codec

@codec("signs")
class Signs:
    def round_trip(self, values):
        return 0.01 * torch.where(values + 0.001 * torch.randn_like(values) > 0, 1, -1)

    def bytes(self, count):
        return count // 8

@codec("fails-on-a-mean")
class Fails(Signs):
    def round_trip(self, values):
        assert not (values == 0.125).all(), "planned failure"
        return torch.full_like(values, 0.125)
"""

# With these, a run's weights change by exactly the mean that its nodes receive.
PLAIN = "every = 1, lr = 1, momentum = 0"
STAGES = {
    "all-reduce": ("ddp", ""),
    "diloco": ("diloco", PLAIN),
    "streaming-diloco": ("streaming-diloco", PLAIN + ", blocks = all, delay = 0, alpha = 0"),
    "eager-diloco": ("eager-diloco", PLAIN + ", late = true"),
    "fedavg": ("fedavg", ""),
    "des-loc": ("des-loc", "every = 1"),
    "served": ("served", PLAIN),
}


def arm(name, stage, more):
    kind, own = STAGES[stage]
    lines = [f"{stage}.{line}" for line in f"{own}, {more}".split(", ") if line]
    steps = 2 if stage == "eager-diloco" else 1
    return "\n".join([f"[arm {name}]", f"strategy.kind = {kind}", f"run.steps = {steps}", *lines, ""])


def change_in(name):
    return (flatten(load_weights()) - flatten(load_weights(f"runs/study/{name}/model.safetensors"))).numpy()


def levels_in(values):
    return 1 + (np.diff(np.sort(values)) > 1e-6).sum()


@pytest.mark.slow
def test_every_stage_that_averages_through_a_codec_quantises_the_mean_or_pays_for_it():
    listed = re.findall(
        r"^  --(\S+)\.codec-mean ", skerry("list", "--run.plugin", PLUGIN).stdout, re.MULTILINE
    )
    # In lockstep, the other stages that have a server sync by the same code as diloco, and mt-dao is des-loc.
    servers = {"async-diloco", "decoupled-diloco", "fedasync", "fedbuff", "federated", "halos"}
    # test_sites.py has the two stages of site-diloco, which need regions.
    assert set(listed) - servers - {"mt-dao", "site-all-reduce", "site-diloco"} == set(STAGES)
    Path("codecs_of_mine.py").write_text(CODECS)
    shared = {
        "run.nodes": 4,
        "run.plugin": f"{PLUGIN}, codecs_of_mine.py",
        "model.init": PARITY / "init.safetensors",
    }
    shared |= {"optim.kind": "sgd", "optim.lr": 1, "optim.clip": 0, "eval.examples": 0}
    shared |= {"network.bandwidth": "1Mbit/s", "network.latency": "20ms", "network.step-time": "0s"}
    arms = [
        arm(stage, stage, "codec = 2-bit") + arm(f"{stage}-own", stage, "codec = signs") for stage in STAGES
    ]
    arms += [arm(mean, "diloco", f"codec = 2-bit, codec-mean = {mean}") for mean in ["gathered", "idealised"]]
    write_study("".join(arms))
    skerry("sweep", "study.ini", *words(shared), ranks=2)

    for stage in STAGES:
        assert [levels_in(block) for block in change_in(stage)[:2560].reshape(-1, 256)] == [4] * 10, stage
        np.testing.assert_allclose(abs(change_in(f"{stage}-own")), 0.01, rtol=0, atol=1e-6, err_msg=stage)
    assert levels_in(change_in("gathered")[:256]) > 20
    np.testing.assert_array_equal(change_in("gathered"), change_in("idealised"))
    runs = [read(f"runs/study/{name}") for name in ["diloco", "idealised", "gathered"]]
    size = runs[0]["comm/bytes"][0, 0]
    np.testing.assert_allclose(
        [run["time/simulated"][0] for run in runs],
        [ring(4, size), ring(4, size), 3 * (0.02 + 8 * size / 1e6)],
    )


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "stage"), [("ddp", "all-reduce"), ("diloco", "diloco")])
def test_a_codec_that_rounds_at_random_gives_the_same_bits_on_any_rank_count(kind, stage):
    """In the check's run node 0 is absent for a while, so that the first member is not always on rank 0."""
    Path("codecs_of_mine.py").write_text(CODECS)
    options = {"run.plugin": "codecs_of_mine.py", "strategy.kind": kind, f"{stage}.codec": "signs"}
    options |= {"run.nodes": 3, "failures.script": "0:2-3", "run.steps": 4}
    options |= {"diloco.every": 1} if kind == "diloco" else {}
    assert skerry("check", *words(options), ranks=3).stdout.count("ok ") == 4


def test_an_error_in_rounding_the_mean_stops_every_rank():
    Path("codecs_of_mine.py").write_text(CODECS)
    options = {"run.plugin": "codecs_of_mine.py", "all-reduce.codec": "fails-on-a-mean", "run.nodes": 2}
    assert "planned failure" in train("run", options, ranks=2, code=1).stderr
