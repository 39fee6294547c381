"""Nodes at their own pace: against a short version in PyTorch, and against the lockstep strategies."""

import random
from fractions import Fraction
from pathlib import Path

import async_reference as theirs
import numpy as np
import pytest
import reference
from harness import (
    ASYNC_STRATEGIES,
    MODEL_BYTES,
    ROOT,
    assert_close,
    assert_same_bits,
    read,
    skerry,
    strategy,
    train,
    trained,
    words,
)
from images import LABELS, ON_IMAGES, PIXELS, write_idx

STEPS, SLOWDOWN = 12, ["1", "1.7", "2.9"]
STEP_SECONDS = [Fraction(factor) / 10 for factor in SLOWDOWN]
WAY = Fraction(8 * MODEL_BYTES, 10**7) + Fraction(2, 100)
UNEVEN = {
    "run.nodes": 3,
    "run.steps": STEPS,
    "network.step-time": "0.1s",
    "network.slowdown": ",".join(SLOWDOWN),
    "network.bandwidth": "10Mbit/s",
    "network.latency": "20ms",
}
UNSHARED = reference.OPTIONS | UNEVEN | {"network.server-bandwidth": "unlimited"}
FREE_LINKS = {"network.bandwidth": "1e9Tbit/s", "network.latency": "0s", "network.step-time": "1s"}


def assert_follows(run, simulation, server):
    found = np.stack([run[f"server/{name}"] for name in ["time", "node", "updates", "staleness"]], axis=1)
    np.testing.assert_allclose(found, simulation.arrivals, rtol=0, atol=1e-7)
    assert found[:, 3].max() > 0
    losses = dict(
        zip(zip(run["updates/node"], run["updates/number"], strict=True), run["updates/loss"], strict=True)
    )
    assert losses == pytest.approx(simulation.losses, abs=2e-5)
    model = reference.load_weights()
    reference.unflatten(server.weights, model)
    np.testing.assert_allclose(
        run["weights/transformer.wte.weight"], model["transformer.wte.weight"].detach(), rtol=0, atol=2e-5
    )
    assert run["time/simulated"][-1] == pytest.approx(float(simulation.now), abs=1e-7)
    assert run["train/examples"][-1] == 4 * simulation.counted()
    assert run["train/tokens"][-1] == (reference.TRAIN.shape[1] - 1) * run["train/examples"][-1]


@pytest.mark.parametrize(
    ("kind", "options", "rule"),
    [
        ("async-diloco", {}, theirs.delayed_nesterov(0.7, 0.9, 3)),
        ("fedasync", {"mu": 0.5}, theirs.fedasync(0.8, lambda age: (1 + age) ** -0.5)),
        ("fedasync", {"discount": "constant", "alpha": 0.3}, theirs.fedasync(0.3, lambda age: 1)),
        (
            "fedasync",
            {"discount": "hinge", "a": 2, "b": 1},
            theirs.fedasync(0.8, lambda age: 1 if age <= 1 else 1 / (1 + 2 * (age - 1))),
        ),
        ("fedbuff", {"buffer": 2, "lr": 0.8}, theirs.fedbuff(0.8, 2, 0.5)),
    ],
)
def test_a_strategy_follows_pytorch_at_uneven_speeds(kind, options, rule):
    own = {f"{kind}.{key}": value for key, value in (options | {"every": 2}).items()}
    run = trained("run", UNSHARED | own | {"strategy.kind": kind}, ranks=2)
    server = theirs.Server(rule)
    simulation = theirs.Simulation([server] * 3, STEP_SECONDS, [2] * 3, WAY, mu=options.get("mu", 0))
    assert_follows(run, simulation.run(STEPS), server)


def test_grace_dynamic_rounds_and_the_schedule_follow_pytorch():
    options = {"async-diloco.every": 4, "async-diloco.dynamic": "true", "async-diloco.grace": "70ms"}
    options |= {"strategy.kind": "async-diloco", "schedule.kind": "linear", "schedule.floor": 0}
    server = theirs.Server(theirs.delayed_nesterov(0.7, 0.9, 3))
    simulation = theirs.Simulation(
        [server] * 3,
        STEP_SECONDS,
        [4, 2, 1],
        WAY,
        grace=Fraction(7, 100),
        rate=lambda step: 0.003 * (1 - (step - 1) / STEPS),
    )
    assert_follows(trained("run", UNSHARED | options, ranks=3), simulation.run(STEPS), server)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "updates"),
    [
        ({}, [3, 2, 2]),
        ({"halos.dynamic-rounding": "down", "halos.count-at": "regional"}, [3, 1, 1]),
    ],
)
def test_halos_follows_pytorch_at_uneven_speeds(own, updates):
    options = strategy("halos") | own | {"network.regions": "a,b,a", "halos.every": 3, "halos.relay-every": 2}
    options |= {"schedule.kind": "linear", "schedule.floor": 0, "run.steps": 20}
    top, (a, b) = (
        theirs.Server(theirs.delayed_nesterov(0.3, 0.5, 2)),
        (theirs.Server(theirs.delayed_nesterov(0.7, 0.9, 2)) for _ in "ab"),
    )
    simulation = theirs.Hierarchy(
        top,
        2,
        0.25,
        [a, b, a],
        STEP_SECONDS,
        updates,
        WAY,
        counts_at_top=not own,
        rate=lambda step: 0.003 * (1 - (step - 1) / 20),
    ).run(20)
    run = trained("run", UNSHARED | options, ranks=2)
    assert_follows(run, simulation, top)
    assert len(run["relay/time"]) == top.version > 6


RISING = """
from skerry.plugin import stage

@stage("rise")
class Rise:
    def __init__(self, setup):
        self.made = setup.state("made")

    def step(self, node):
        self.made += 1
        node.params -= self.made
"""


@pytest.mark.slow
def test_delayed_nesterov_gives_the_authors_values():
    Path("rise.py").write_text(RISING)
    options = {"run.plugin": "rise.py", "strategy.stages": "rise, async-diloco", "run.nodes": 1}
    options |= {"async-diloco.every": 1, "async-diloco.buffer": 2, "optim.lr": None, "optim.clip": None}
    start = reference.load_weights()["transformer.wte.weight"].detach().numpy()
    for steps, expected in enumerate([-0.35, -1.995, -3.045, -7.5005], 1):
        run = trained("run", reference.OPTIONS | options | {"run.steps": steps})
        np.testing.assert_allclose(run["weights/transformer.wte.weight"] - start, expected, atol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("nodes", "options", "twin"),
    [
        (3, {"strategy.kind": "async-diloco", "async-diloco.every": 2}, {"diloco.every": 2}),
        (
            1,
            {"strategy.kind": "fedasync", "fedasync.every": 2, "fedasync.alpha": 1},
            {"strategy.kind": "local"},
        ),
        (
            3,
            {"strategy.kind": "fedbuff", "fedbuff.every": 2, "fedbuff.buffer": 3},
            {"strategy.kind": "fedavg", "fedavg.every": 2},
        ),
    ],
    ids=["diloco", "local", "fedavg"],
)
def test_at_equal_speeds_a_strategy_is_its_lockstep_twin(nodes, options, twin):
    """With dropout, shuffling and a schedule, so the batches, the keys and the rates must all agree."""
    shared = {"run.nodes": nodes, "schedule.kind": "cosine", "schedule.warmup": 2}
    run = trained("run", shared | options)
    lockstep = trained("twin", shared | {"strategy.kind": "diloco"} | twin)
    assert_close(run, lockstep, 1e-5, ("train/loss", "train/lr", "eval/global_loss"))
    np.testing.assert_array_equal(run["train/tokens"][1::2], lockstep["train/tokens"][1::2])


def test_halos_with_one_region_on_free_links_is_delayed_nesterov():
    shared = UNEVEN | FREE_LINKS | {"network.slowdown": "1,1.37,2.11"}
    halos = {"every": 2, "relay-every": 1, "alpha": 1, "lr": 1, "momentum": 0, "buffer": 1}
    halos |= {"regional-lr": 0.7, "regional-buffer": 3, "dynamic": "false"}
    options = {f"halos.{key}": value for key, value in halos.items()} | {"strategy.kind": "halos"}
    plain = trained("plain", shared | strategy("async-diloco"))
    assert_close(
        trained("halos", shared | options), plain, 1e-5, ("updates/loss", "eval/global", "server/time")
    )


def test_by_default_the_nodes_share_one_link_at_the_server():
    options = UNEVEN | strategy("fedbuff") | {"network.slowdown": None, "run.steps": 4}
    way = 0.02 + 3 * 8 * MODEL_BYTES / 1e7
    expected = np.repeat([0.2 + way, 0.4 + 3 * way], 3)
    np.testing.assert_allclose(trained("run", options)["server/time"], expected, rtol=0, atol=1e-8)


def random_options(kind):
    draw = random.Random(kind)
    return strategy(kind) | {
        "run.nodes": 5,
        "run.steps": 16,
        "run.reduce": "exact",
        "schedule.kind": "cosine",
        "network.step-time": "0.1s",
        "network.slowdown": ",".join(draw.choices(["1", "1.5", "4"], k=5)),
        "network.regions": "a,b,a,b,b",
        "network.uplink": f"{draw.randint(5, 30)}Mbit/s",
        "network.jitter": 0.3,
        "failures.rate": 0.15,
        "failures.duration": 2,
        f"{kind}.grace": f"{draw.choice([0, 30])}ms",
        f"{kind}.codec": draw.choice(["none", "int8", "top-k"]),
    }


@pytest.mark.slow
@pytest.mark.parametrize("kind", ASYNC_STRATEGIES)
def test_any_rank_count_and_a_resume_give_the_same_bits_with_failures_and_jitter(kind):
    options = random_options(kind) | dict.fromkeys(
        ["ad-psgd.codec", "ad-psgd.grace", "ad-psgd.dynamic"]
    )  # it has no server
    unbroken = trained("unbroken", options)
    assert unbroken["time/absent"][-1].any()
    shares = sum(unbroken[f"time/{name}"] for name in ["computing", "communicating", "waiting", "absent"])
    np.testing.assert_allclose(shares.T, np.tile(unbroken["time/simulated"], (5, 1)), rtol=0, atol=1e-9)
    for ranks, step in [(3, 5), (2, 11)]:
        train("run", options | {"run.stop-after": step}, ranks=ranks, code=75)
    assert_same_bits(trained("run", options, ranks=4), unbroken)


def test_the_network_belongs_to_the_run_and_retime_says_why():
    options = UNEVEN | strategy("async-diloco")
    run = trained("run", options)
    assert "order of the arrivals" in skerry("retime", "run", "--network.latency", "1ms", code=2).stderr
    other = options | {"network.bandwidth": "1Mbit/s"}
    assert "network.bandwidth" in train("run", other, code=2).stderr
    assert trained("other", other)["eval/global_loss"][-1] != run["eval/global_loss"][-1]
    np.testing.assert_array_equal(run["eval/master_loss"], run["eval/global_loss"])


@pytest.mark.slow
def test_branches_go_from_lockstep_to_asynchronous_and_back():
    trunk = trained("trunk", UNEVEN | {"run.steps": 4})
    middle = trained("middle", UNEVEN | strategy("fedbuff") | {"run.from": "trunk"}, ranks=2)
    assert middle["eval/global_loss"][0] == pytest.approx(trunk["eval/global_loss"][-1], abs=1e-6)
    assert middle["server/started"][0] == trunk["time/simulated"][-1]
    assert middle["updates/number"].min() == 5
    last = trained("last", UNEVEN | {"run.from": "middle", "run.steps": STEPS + 1})
    assert last["eval/global_loss"][0] == pytest.approx(middle["eval/global_loss"][-1], abs=1e-6)
    step = 0.29 + 4 * 0.02 + 4 / 3 * 8 * MODEL_BYTES / 1e7
    assert last["time/simulated"][0] == pytest.approx(middle["time/simulated"][-1] + step, abs=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [{}, {"data.alpha": 0.05}, {"data.min-examples": 9}, {"data.train-end": 0.9}]
)
def test_only_a_branch_with_the_same_data_goes_on_with_the_rounds_under_way(change):
    options = UNEVEN | strategy("fedbuff") | ON_IMAGES | write_idx("train", PIXELS[:, 0, :8, :8], LABELS)
    options |= {
        "model.kind": "mlp",
        "data.partition": "dirichlet",
        "clients.count": 6,
        "clients.sampling": "size",
    }
    trunk = trained("trunk", options)
    said = train("branch", options | change | {"run.from": "trunk", "run.steps": STEPS + 4}).stdout
    assert ("the rounds under way" in said) == (not change)
    assert (np.diff([*trunk["time/simulated"], *read("branch")["time/simulated"]]) >= 0).all()


def test_a_run_stops_at_the_first_arrival_after_a_simulated_time():
    options = UNEVEN | strategy("fedasync") | {"run.steps": 100, "run.stop-at-time": "2s"}
    seconds = trained("run", options, ranks=2)["time/simulated"]
    assert seconds[-2] < 2 <= seconds[-1]


def test_a_diverging_node_is_named():
    error = train("run", UNEVEN | strategy("fedasync") | {"optim.lr": 1e30}, ranks=2, code=3).stderr
    assert "node" in error
    assert read("run")["status"] == "diverged"


STALE_SGD = {"run.plugin": ROOT / "examples/stale_sgd.py", "strategy.kind": "stale-sgd"}


@pytest.mark.slow
def test_a_server_in_python_follows_pytorch():
    velocity = 0

    def rule(weights, delta, final, staleness):
        nonlocal velocity
        velocity = 0.5 * velocity + delta / (1 + staleness)
        return weights - velocity

    server = theirs.Server(rule)
    simulation = theirs.Simulation([server] * 3, STEP_SECONDS, [2] * 3, WAY).run(STEPS)
    assert_follows(trained("run", UNSHARED | STALE_SGD | {"stale-sgd.every": 2}, ranks=2), simulation, server)


@pytest.mark.slow
def test_check_passes_a_sound_server_and_finds_state_that_is_not_declared():
    assert skerry("check", *words(STALE_SGD), ranks=2).stdout.count("ok ") == 3
    source = STALE_SGD["run.plugin"].read_text()
    Path("faulty.py").write_text(source.replace('setup.state("velocity")', 'setup.state("velocity").clone()'))
    found = skerry("check", *words(STALE_SGD | {"run.plugin": "faulty.py"}), code=1).stdout
    assert "FAILED  the same bits when stopped and resumed" in found


@pytest.mark.slow
def test_an_error_in_a_server_stops_every_rank():
    source = STALE_SGD["run.plugin"].read_text()
    Path("faulty.py").write_text(source + "        assert arrival.number < 4, 'too many'\n")
    options = UNEVEN | STALE_SGD | {"run.plugin": "faulty.py", "stale-sgd.every": 2}
    error = train("run", options, ranks=3, code=1).stderr
    assert "the server of stage stale-sgd" in error
    assert "too many" in error


@pytest.mark.parametrize(
    ("options", "words_in_error"),
    [
        ({"strategy.stages": "all-reduce, optimizer, fedbuff"}, "all-reduce"),
        ({"strategy.stages": "optimizer, async-diloco, fedbuff"}, "fedbuff"),
        (
            {"strategy.kind": "fedbuff", "network.server-region": "moon", "network.uplink": "mars:1Gbps"},
            "mars",
        ),
    ],
)
def test_what_cannot_run_at_its_own_pace_is_refused(options, words_in_error):
    assert words_in_error in train("run", UNEVEN | options, code=2).stderr


def test_a_server_that_made_no_update_is_reported():
    options = {"strategy.kind": "fedbuff", "fedbuff.every": 2, "run.nodes": 2}
    assert "the server made no update" in train("idle", options).stderr
    assert "the server made no update" not in train("busy", options | {"fedbuff.buffer": 2}).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "own", [{"strategy.kind": "async-diloco", "async-diloco.every": 5}, strategy("halos")]
)
def test_a_branch_has_the_token_budget_of_the_unbroken_run(own):
    options = UNEVEN | own
    whole = trained("whole", options | {"run.steps": None, "run.tokens": 20_000})
    train("trunk", options | {"run.steps": 1})
    branch = trained("branch", options | {"run.steps": None, "run.tokens": 20_000, "run.from": "trunk"})
    assert branch["train/step"][-1] == whole["train/step"][-1]
    assert branch["train/tokens"][-1] == whole["train/tokens"][-1]
