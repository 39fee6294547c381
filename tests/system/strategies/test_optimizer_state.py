"""Stages that work on the optimizer's state: DES-LOC, MT-DAO and a user's own."""

from pathlib import Path

import numpy as np
import pytest
import reference
import torch
from harness import MODEL_BYTES, ROOT, assert_close, ring, skerry, strategy, train, trained, words

LOSSES = ("train/loss",)
SLOW = {"network.bandwidth": "1Mbit/s", "network.latency": "20ms", "network.step-time": "0.1s"}
EXAMPLE = {"run.plugin": ROOT / "examples/des_loc.py", "strategy.kind": "my-des-loc", "my-des-loc.every": 1}

PEEK = """
from skerry.plugin import stage

@stage("peek")
class Peek:
    def __init__(self, setup):
        self.state, self.sum, self.count = setup.optimizer_state(), setup.series("sum"), setup.series("count")

    def step(self, node):
        node.record(self.sum, sum(each.double().abs().sum() for each in self.state.values()))
        node.record(self.count, self.state.get("step", 0))
"""


class QuasiHyperbolic(torch.optim.Optimizer):
    def __init__(self, weights):
        super().__init__(weights, {})
        self.steps = 0

    @torch.no_grad()
    def step(self):
        self.steps += 1
        for weight in self.param_groups[0]["params"]:
            state = self.state[weight]
            state["exp_avg"] = 0.999 * state.get("exp_avg", 0) + 0.001 * weight.grad
            state["exp_avg_sq"] = 0.9999 * state.get("exp_avg_sq", 0) + 0.0001 * weight.grad**2
            mixed = 0.1 * weight.grad + 0.9 * state["exp_avg"] / (1 - 0.999**self.steps)
            size = (state["exp_avg_sq"] / (1 - 0.9999**self.steps)).sqrt() + 1e-8
            weight -= 0.003 * (0.01 * weight + mixed / size)


def in_pytorch(make_optimizer, every, periods):
    optimizers = []

    def make(weights):
        optimizers.append(make_optimizer(weights))
        return optimizers[-1]

    def sync(step, models):
        if step % every == 0:
            mean = reference.mean_of(models)
            for model in models:
                reference.assign(model, mean)
        for name in (name for name, period in periods.items() if step % period == 0):
            for states in zip(*(optimizer.state.values() for optimizer in optimizers), strict=True):
                mean = sum(state[name] for state in states) / len(states)
                for state in states:
                    state[name].copy_(mean)

    return reference.train(3, make, sync)[1]


@pytest.mark.parametrize(
    ("options", "make_optimizer", "periods"),
    [
        (strategy("des-loc"), reference.adamw, {"exp_avg": 3, "exp_avg_sq": 6}),
        (strategy("mt-dao"), QuasiHyperbolic, {"exp_avg": 6, "exp_avg_sq": 4}),
        (
            strategy("des-loc") | {"optim.kind": "rmsprop", "optim.lr": 1e-4, "optim.momentum": 0.5},
            lambda weights: torch.optim.RMSprop(weights, 1e-4, momentum=0.5),
            {"momentum_buffer": 3, "square_avg": 6},
        ),
        (
            {"strategy.kind": "des-loc", "des-loc.every": 2, "optim.kind": "sgd", "optim.momentum": 0.9},
            lambda weights: torch.optim.SGD(weights, 0.003, 0.9),
            {"momentum_buffer": 6},
        ),
    ],
    ids=["adamw", "qhadamw", "rmsprop", "sgd"],
)
def test_each_period_follows_pytorch_and_is_billed(options, make_optimizer, periods):
    run = trained("run", reference.OPTIONS | SLOW | options | {"run.nodes": 3}, ranks=2)
    assert_close(run, in_pytorch(make_optimizer, 2, periods), 1e-5, LOSSES)
    syncs = sum(np.arange(1, 9) % period == 0 for period in [2, *periods.values()])
    np.testing.assert_array_equal(run["comm/bytes"][:, 0], syncs * MODEL_BYTES)
    np.testing.assert_allclose(run["time/simulated"], np.cumsum(0.1 + syncs * ring(3)), rtol=0, atol=1e-7)


def test_a_moment_in_many_tensors_travels_as_one_message():
    options = {"strategy.kind": "des-loc", "optim.kind": "muon", "run.nodes": 2, "run.steps": 2}
    options |= {f"des-loc.{name}": 2 for name in ["every", "first-every", "second-every"]}
    Path("peek.py").write_text(PEEK)
    options |= {"strategy.kind": None, "strategy.stages": "optimizer, des-loc, peek", "run.plugin": "peek.py"}
    run = trained("run", options)
    (before, other_before), (after, other_after) = run["peek/sum"]
    assert before != other_before
    assert after == other_after
    assert 2 * MODEL_BYTES < run["comm/bytes"][1, 0] < 2.5 * MODEL_BYTES  # the matrices have no second moment


@pytest.mark.parametrize("state", ["kept", "lost"])
def test_a_returning_node_fetches_the_moments_with_their_count_of_steps(state):
    Path("peek.py").write_text(PEEK)
    options = {"strategy.stages": "optimizer, des-loc, peek", "run.plugin": "peek.py", "run.nodes": 3}
    run = trained("run", options | {"des-loc.every": 8, "failures.script": "1:3-5", "failures.state": state})
    np.testing.assert_array_equal(run["peek/count"][5:], np.arange(6, 9)[:, None].repeat(3, axis=1))
    assert run["traffic/received"][5, 1] == 3 * MODEL_BYTES + 4


def test_des_loc_whose_moments_never_sync_is_fedavg_also_with_a_codec_and_a_pull():
    def options(stage):
        own = {"strategy.stages": f"fedprox, clip, optimizer, {stage}", f"{stage}.codec": "int8"}
        return own | {f"{stage}.every": 3, "run.nodes": 3}

    assert_close(trained("a", options("des-loc")), trained("b", options("fedavg")), 1e-7, LOSSES)


def test_mt_dao_with_no_share_for_the_gradient_is_des_loc():
    adam = {"strategy.kind": "mt-dao", "optim.omega": 1, "optim.beta1": 0.9, "optim.beta2": 0.999}
    runs = [
        trained("a", adam | {"mt-dao.every": 1, "run.nodes": 3}),
        trained("b", {"strategy.kind": "des-loc", "des-loc.every": 1, "run.nodes": 3}),
    ]
    assert_close(*runs, 2e-6, LOSSES)


def test_the_example_is_the_built_in_strategy_and_lists_its_options():
    runs = [
        trained("mine", EXAMPLE | SLOW | {"run.nodes": 3}, ranks=2),
        trained("ours", {"strategy.kind": "des-loc", "des-loc.every": 1, "run.nodes": 3} | SLOW, ranks=2),
    ]
    assert_close(*runs, 0, ("train/loss", "traffic/sent", "time/simulated"))
    assert "my-des-loc.every" in skerry("list", *words({"run.plugin": EXAMPLE["run.plugin"]})).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy.stages": "des-loc, optimizer"}, "put optimizer before des-loc"),
        (
            {"strategy.kind": "des-loc", "optim.kind": "sgd", "des-loc.second-every": 4},
            "keeps a second moment",
        ),
    ],
)
def test_what_has_no_meaning_is_refused(options, message):
    assert message in train("run", options, code=2).stderr


def test_the_moments_periods_follow_that_of_the_weights_and_a_run_says_if_one_never_comes():
    train("trunk", {"strategy.kind": "des-loc", "des-loc.every": 1, "run.nodes": 2})
    done = skerry("train", "trunk/config.ini", "--des-loc.every", 2, "--run.out", "other")
    assert "bytes of state every 6 steps" in done.stdout
    assert "first syncs some of its state at step 12" in done.stderr
    assert "the first moment" not in done.stderr
