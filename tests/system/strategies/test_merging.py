"""Merge rules, under every protocol and in every stage that has an outer step."""

import re
from pathlib import Path

import numpy as np
import pytest
import reference
import torch
from harness import MODEL_BYTES, ROOT, assert_close, assert_same_bits, ring, skerry, train, trained, words
from merge_reference import RULES
from skerry import plot

LOSSES = ("train/loss",)
SLOW = {"network.bandwidth": "1Mbit/s", "network.latency": "20ms", "network.step-time": "0.1s"}
# Adam turns a gradient of nearly zero into a full step, and some rules would make much of its rounding.
PLAIN = reference.OPTIONS | {"optim.kind": "sgd", "optim.lr": 0.1, "run.nodes": 5}
DILOCO = {"strategy.kind": "diloco", "diloco.every": 2}

OWN_STAGE = """
from skerry.plugin import stage

@stage("own", strategy=["clip", "optimizer", "own"])
class Own:
    def __init__(self, setup):
        self.merger, self.master = setup.merger(), setup.state("master", setup.initial_params, "replicated")
        self.compressor = setup.compressor(self.merger)
        self.outer = setup.optimizer(momentum=0.9, nesterov=True)
        setup.forecast(2, **self.compressor.billing)

    def step(self, node):
        if node.step % 2 == 0:
            change = yield node.world.merge(self.master - node.params, self.merger, **self.compressor.billing)
            self.outer.step(self.master, change, 0.7)
            node.params = self.master
"""


def in_pytorch(rule, nodes=5, scales=None):
    master = reference.flatten(reference.load_weights())
    velocity, last = torch.zeros_like(master), torch.zeros_like(master)

    def sync(step, models):
        if step % 2 == 0:
            rows = torch.stack([master - reference.flatten(model) for model in models])
            rows = rows * torch.tensor(scales or [1] * nodes)[:, None]
            last.copy_(rule(rows[rows.isfinite().all(1)], last))
            master.sub_(last + 0.9 * velocity.mul_(0.9).add_(last), alpha=0.7)
            for model in models:
                reference.unflatten(master, model)

    return reference.train(nodes, lambda weights: torch.optim.SGD(weights, 0.1), sync)[1]


@pytest.mark.parametrize("rule", [rule for rule in RULES if rule != "iso"])
def test_a_rule_follows_pytorch_with_a_corrupt_node_and_is_billed(rule):
    options = PLAIN | SLOW | DILOCO | {"diloco.merge": rule, "failures.corrupt": "2:scale=-3", "run.nodes": 6}
    run = trained("run", options, ranks=2)
    assert_close(run, in_pytorch(RULES[rule], 6, [1, 1, -3, 1, 1, 1]), 1e-5, LOSSES)
    sync = ring(6) if rule == "mean" else 5 * (0.02 + 8 * MODEL_BYTES / 1e6)
    assert run["time/simulated"][-1] == pytest.approx(0.8 + 4 * sync)
    if rule not in ("mean", "radial"):
        shares = run["diloco/counted"].mean(0)
        assert shares[2] < 0.7 * np.delete(shares, 2).mean()
        assert shares.sum() < 1 + 1e-6


def test_iso_equalises_the_singular_values_of_the_mean_at_the_cost_of_an_all_reduce():
    """The directions of the least singular values are mere rounding, so it is held to Skerry's own mean."""
    options = PLAIN | SLOW | DILOCO | {"run.steps": 2, "diloco.lr": 1, "diloco.momentum": 0}
    run, start = trained("iso", options | {"diloco.merge": "iso"}), reference.load_weights()
    plain = trained("mean", options)
    assert run["time/simulated"][-1] == plain["time/simulated"][-1]
    for name, weight in start.items():
        found, mean = (weight.detach().numpy() - each[f"weights/{name}"] for each in (run, plain))
        if mean.ndim == 2:
            left, values, right = np.linalg.svd(mean, full_matrices=False)
            np.testing.assert_allclose(np.linalg.svd(found, compute_uv=False), values.mean(), atol=1e-6)
            found, mean = found @ right[:8].T, values.mean() * left[:, :8]
        np.testing.assert_allclose(found, mean, atol=1e-6, err_msg=name)


LIKE_DILOCO = {
    "diloco": {"diloco.protocol": "cohort"},
    "streaming-diloco": {"blocks": "all", "delay": 0, "alpha": 0, "lr": 0.7},
    "federated": {"lr": 0.7, "momentum": 0.9, "nesterov": "true", "data.partition": None},
    "async-diloco": {"protocol": "lockstep"},
    "site-diloco": {"network.regions": "a,b,c,d,e"},
    "own": {"every": None, "run.plugin": "own.py"},
}


@pytest.mark.parametrize("stage", LIKE_DILOCO)
def test_every_way_to_write_diloco_merges_alike_and_survives_nan(stage):
    Path("own.py").write_text(OWN_STAGE)
    own = {"every": 2, "merge": "centred-clip"} | LIKE_DILOCO[stage]
    options = {key if "." in key else f"{stage}.{key}": value for key, value in own.items()}
    options |= {"strategy.kind": stage, "failures.corrupt": "0:sign-flip, 3:nan"}
    expected = in_pytorch(RULES["centred-clip"], scales=[-1, 1, 1, np.nan, 1])
    run = trained("run", PLAIN | options, ranks=2)
    assert_close(run, expected, 1e-5, LOSSES)
    np.testing.assert_array_equal(run[f"{stage}/{'fragment-0.' * ('stream' in stage)}counted"][:, 3], 0)


OTHERS = {
    "eager-diloco": {},
    "noloco": {"noloco.island-size": 5},
    "sparseloco": {"sparseloco.divisor": "nodes"},
    "async-diloco": {"network.slowdown": "1,1,1.5,2,1"},
    "fedasync": {"network.slowdown": "1,1,1.5,2,1"},
    "fedbuff": {"fedbuff.buffer": 2, "clients.count": 7},
    "halos": {"halos.relay-every": 3, "halos.regional-lr": 0.7, "halos.regional-buffer": 2, "run.nodes": 6}
    | {"network.regions": "a,b,a,b,a,b"},
    "decoupled-diloco": {"decoupled-diloco.quorum": 3, "network.latency": "2ms"},
}


@pytest.mark.parametrize("stage", OTHERS)
def test_a_rule_keeps_nan_out_of_every_other_stage_on_any_ranks_and_across_a_resume(stage):
    options = {"strategy.kind": stage, f"{stage}.every": 2, "run.nodes": 5, "run.steps": 12}
    options |= {"failures.corrupt": "1:nan, 2:noise=0.5", "run.reduce": "exact"}
    rule = OTHERS[stage] | {f"{stage}.merge": "norm-clip"}
    run = trained("whole", options | rule)
    assert run["eval/global_loss"][-1] < run["eval/global_loss"][0]
    train("broken", options | rule | {"run.stop-after": 5}, ranks=2, code=75)
    assert_same_bits(trained("broken", options | rule), run)
    lines = plot.counted("whole").axes[0].get_lines()
    assert np.nanmax(lines[1].get_ydata()) == 0  # a merge that a node had no part in is a gap
    assert np.nanmin(lines[0].get_ydata()) > 0
    diverged = train("mean", options | OTHERS[stage] | {f"{stage}.merge": "mean"}, code=3)
    assert "failures.corrupt" in diverged.stderr


def test_a_buffer_of_arrivals_from_equal_nodes_is_lockstep():
    options = PLAIN | {
        "strategy.kind": "async-diloco",
        "async-diloco.every": 2,
        "async-diloco.merge": "median",
    }
    run = trained("run", options | {"async-diloco.grace": "1s"})
    assert_close(run, in_pytorch(RULES["median"]), 1e-5, LOSSES)


def test_noloco_in_one_island_merges_as_an_outer_step_does():
    options = {
        "strategy.kind": "noloco",
        "noloco.every": 2,
        "noloco.island-size": 5,
        "noloco.merge": "median",
    }
    same = DILOCO | {"diloco.merge": "median", "diloco.momentum": 0.5, "diloco.nesterov": "false"}
    corrupt = PLAIN | {"failures.corrupt": "4:sign-flip"}
    assert_close(trained("a", corrupt | options), trained("b", corrupt | same), 1e-5, LOSSES)


def test_too_few_live_nodes_get_the_median():
    options = PLAIN | DILOCO | {"failures.script": "4:1-"}
    krum = trained("krum", options | {"diloco.merge": "krum"})
    assert_close(krum, trained("median", options | {"diloco.merge": "median"}), 0, LOSSES)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (
            {"diloco.merge": "krum", "run.nodes": 4},
            "at least 5 senders at once, and would get 4; raise run.nodes",
        ),
        ({"diloco.merge": "trimmed-mean", "diloco.merge-bad": 3}, "lower diloco.merge-bad"),
        ({"diloco.merge": "median", "diloco.merge-bad": 2}, "diloco.merge-bad has no effect"),
        ({"diloco.merge": "median", "diloco.codec": "top-k"}, "sparse messages"),
        (
            {"diloco.merge": "median", "diloco.codec": "top-k", "diloco.protocol": "arrivals"},
            "sparse messages",
        ),
        ({"diloco.merge": "krum", "diloco.reply-codec": "int8"}, "unless diloco.merge is mean or iso"),
        ({"diloco.merge": "median", "diloco.protocol": "quorum"}, "raise diloco.quorum"),
        ({"strategy.kind": "noloco", "noloco.merge": "median"}, "raise noloco.island-size"),
        ({"strategy.kind": "sparseloco", "sparseloco.merge": "krum"}, "set sparseloco.divisor to nodes"),
    ],
)
def test_a_meaningless_rule_is_refused(options, complaint):
    done = train("run", {"strategy.kind": "diloco", "run.nodes": 5} | options, ["--dry-run"], code=2)
    assert complaint in done.stderr


def test_the_example_is_short_and_gives_the_trimmed_mean():
    example = ROOT / "examples/trimmed_mean.py"
    assert len(example.read_text().splitlines()) < 25
    run = trained("run", PLAIN | DILOCO | {"run.plugin": example, "diloco.merge": "my-trimmed-mean"})
    assert_close(run, in_pytorch(RULES["trimmed-mean"]), 1e-5, LOSSES)


def test_a_users_rule_that_returns_the_wrong_thing_is_told_so():
    Path("rule.py").write_text(
        "from skerry.plugin import merge_rule\n@merge_rule('mine')\nclass Mine:\n"
        "    def merge(self, changes): return changes.rows.median(0)\n"
    )
    done = train("run", DILOCO | {"run.nodes": 3, "run.plugin": "rule.py", "diloco.merge": "mine"}, code=1)
    assert re.search(r"must return a tensor of \d+ values, got median", done.stderr)


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule",
    ["centred-clip", *(pytest.param(r, marks=pytest.mark.exhaustive) for r in RULES if r != "centred-clip")],
)
def test_a_rule_passes_the_check(rule):
    options = DILOCO | {"diloco.merge": rule, "run.nodes": 5, "failures.script": "1:3-5"}
    skerry("check", *words(options | {"failures.corrupt": "2:noise, 3:labels"}), ranks=2)
