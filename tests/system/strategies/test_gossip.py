"""Exchanges between peers: gossip in lockstep, and AD-PSGD."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference
import skerry as library
import torch
from harness import MODEL_BYTES, ROOT, assert_close, read, ring, skerry, train, trained, words

LOSSES = ("train/loss",)
SLOW = {"network.bandwidth": "1Mbit/s", "network.latency": "20ms", "network.step-time": "0.1s"}
ONE_WAY = 8 * MODEL_BYTES / 1e6
GOSSIP = reference.OPTIONS | SLOW | {"strategy.kind": "gossip", "run.nodes": 5}
EDGES = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (0, 2), (0, 3)]


def write_edges(form="{},{}\n", heading="from,to\n", encoding="utf-8"):
    Path("edges.csv").write_text(heading + "".join(form.format(*edge) for edge in EDGES), encoding)
    return {"gossip.graph": "edges.csv"}


def shifted(*hops):
    return sum(np.roll(np.eye(5), hop, axis=0) for hop in (0, *hops)) / (1 + len(hops))


def metropolis():
    joined = np.zeros((5, 5))
    for a, b in EDGES:
        joined[a, b] = joined[b, a] = 1
    mixing = joined / (1 + np.maximum.outer(joined.sum(0), joined.sum(0)))
    return mixing + np.diag(1 - mixing.sum(1))


def mixed_in_pytorch(matrix_at):
    def sync(step, models):
        rows = torch.tensor(matrix_at(step)) @ torch.stack([reference.flatten(model) for model in models])
        for row, model in zip(rows, models, strict=True):
            reference.unflatten(row, model)

    return reference.train(5, reference.adamw, sync)[1]


@pytest.mark.parametrize(
    ("graph", "matrix_at", "messages"),
    [
        ("ring", lambda step: shifted(1, -1), 2),
        ("exponential", lambda step: shifted(2 ** ((step - 1) % 3)), 1),
        ("edges.csv", lambda step: metropolis(), None),
    ],
)
def test_a_graph_follows_pytorch_and_its_messages_travel_side_by_side(graph, matrix_at, messages):
    run = trained("run", GOSSIP | write_edges() | {"gossip.graph": graph}, ranks=2)
    assert_close(run, mixed_in_pytorch(matrix_at), 1e-5, LOSSES)
    degrees = messages or np.array([4, 2, 3, 3, 2])
    np.testing.assert_array_equal(run["traffic/sent"], np.full((8, 5), degrees * MODEL_BYTES))
    assert run["time/simulated"][-1] == pytest.approx(8 * (0.1 + 0.02 + np.max(degrees) * ONE_WAY))


def test_a_random_graph_follows_its_trace():
    run = trained("run", GOSSIP | {"gossip.graph": "random"})
    targets = run["trace/leader"].astype(int)
    assert (np.sort(targets) == np.arange(5)).all()
    assert len(np.unique(targets, axis=0)) > 3
    assert_close(
        run, mixed_in_pytorch(lambda step: (np.eye(5) + np.eye(5)[targets[step - 1]].T) / 2), 1e-5, LOSSES
    )


def test_a_directed_graph_is_stochastic_gradient_push():
    sends = np.eye(5)
    for source, target in EDGES:
        sends[target, source] = 1
    mixing = torch.tensor(sends / sends.sum(0))
    ratios = reference.flatten(reference.load_weights()).repeat(5, 1)
    sums, masses = ratios.clone(), torch.ones(5, 1, dtype=torch.double)

    def sync(step, models):
        sums.add_(torch.stack([reference.flatten(model) for model in models]) - ratios)
        if step % 2 == 0:
            sums.copy_(mixing @ sums)
            masses.copy_(mixing @ masses)
        for row, model in zip(ratios.copy_(sums / masses), models, strict=True):
            reference.unflatten(row, model)

    run = trained("run", GOSSIP | write_edges() | {"gossip.directed": "true", "gossip.every": 2}, ranks=2)
    assert_close(run, reference.train(5, reference.adamw, sync)[1], 1e-5, LOSSES)


def test_a_slow_node_holds_up_only_those_that_it_has_reached():
    run = trained("run", GOSSIP | {"network.slowdown": "100,1,1,1,1", "run.steps": 1})
    clocks = sum(run[f"time/{share}"][-1] for share in ("computing", "communicating", "waiting"))
    np.testing.assert_allclose(clocks, np.array([10, 10, 0.1, 0.1, 0.1]) + 0.02 + ONE_WAY)


def test_messages_share_an_uplink():
    options = {"network.regions": "a,a,b,b", "network.uplink": "0.5Mbit/s", "run.nodes": 4, "run.steps": 2}
    run = trained("run", GOSSIP | options)  # one message leaves each region, and then two
    np.testing.assert_allclose(
        np.diff(run["time/simulated"], prepend=0), 0.12 + np.array([2, 4]) * ONE_WAY, 1e-6
    )


@pytest.mark.parametrize("graph", ["exponential", "random", "edges.csv"])
def test_a_plan_and_a_retimed_run_equal_the_run(graph):
    options = (
        GOSSIP | write_edges() | {"gossip.graph": graph, "network.jitter": 0.3, "failures.script": "2:3-5"}
    )
    options |= {"network.regions": "a,a,b,b,b", "network.uplink": "2Mbit/s", "eval.examples": 0}
    seconds = trained("run", options)["time/simulated"][-1]
    skerry("plan", "run/config.ini", "--csv", "plan.csv")
    assert pd.read_csv("plan.csv")["seconds"][0] == pytest.approx(seconds, rel=1e-9)
    train("fast", options | {"network.bandwidth": "1Gbit/s"})
    retimed = library.retime("fast", bandwidth="1Mbit/s")
    assert retimed[0].steps["simulated"].iloc[-1] == seconds


@pytest.mark.parametrize(
    "form",
    [
        ("{} {} {{}}\n", ""),
        ("ok,{1},,{0}\n", "My graph\nnote,To,,From\n"),
        ("{};{}\r\n", "Source;Target\r\n", "utf-8-sig"),
        ("{}.0\t{}.0\n\n", "# edges\n", "utf-16"),
    ],
)
def test_a_file_of_edges_may_be_saved_in_many_ways(form):
    options = GOSSIP | {"run.steps": 2, "gossip.directed": "true"}
    clean = trained("clean", options | write_edges())
    assert_close(trained("saved", options | write_edges(*form)), clean, 0, LOSSES)


@pytest.mark.parametrize(
    ("text", "options", "complaint"),
    [
        ("0,1\n1,5\n", {}, "edges.csv:2: an edge is two nodes from 0 to 4"),
        ("0,1,0.5\n", {}, "edges.csv:1: an edge is two nodes"),
        ("0,1\n#N/A,2\n", {}, "edges.csv:2: an edge is two nodes"),
        ("from,to,weight\n0,1,2\n", {}, "remove that column"),
        ("0,1\n1,2\n3,4\n", {}, "no path from node 0 to node 3"),
        ("0,1\n1,2\n2,3\n3,4\n", {"gossip.directed": "true"}, "no path from node 1 to node 0"),
        ("", {"gossip.graph": "rign"}, "ring"),
        ("", {"gossip.graph": "ring", "gossip.directed": "true"}, "unless gossip.graph is a file"),
    ],
)
def test_a_bad_graph_is_refused(text, options, complaint):
    Path("edges.csv").write_text(text)
    assert (
        complaint
        in train("run", GOSSIP | {"gossip.graph": "edges.csv"} | options, ["--dry-run"], code=2).stderr
    )


def test_the_example_is_short_and_its_forecast_is_right():
    example = ROOT / "examples/gossip.py"
    assert len(example.read_text().splitlines()) < 25
    done = train("run", GOSSIP | {"run.plugin": example, "strategy.kind": "my-gossip"}, ranks=2)
    assert "forecast" not in done.stderr
    assert_close(read("run"), mixed_in_pytorch(lambda step: shifted(1)), 1e-5, LOSSES)


def test_buffers_take_the_same_edges():
    np.random.default_rng(0).integers(0, 10, (60, 3073), np.uint8).tofile("images.bin")
    options = {"model.kind": "cnn", "model.width": 2, "model.heads": None, "data.train": "images.bin"}
    options |= {"data.val": None, "run.nodes": 2}
    gossip = trained("gossip", options | {"strategy.kind": "gossip"}, ranks=2)
    assert_close(gossip, trained("mean", options | {"strategy.kind": "fedavg"}), 1e-5, ("eval/local_loss",))


def test_peers_keep_their_own_buffers_and_lose_no_update_of_them():
    np.random.default_rng(0).integers(0, 10, (60, 3073), np.uint8).tofile("images.bin")
    options = {"model.kind": "cnn", "model.width": 2, "model.heads": None, "data.train": "images.bin"}
    options |= {"data.val": None, "run.nodes": 4, "run.steps": 12, "strategy.kind": "ad-psgd"}
    train("run", SLOW | options)
    run = library.load("run")
    counts = {int(value) for name, value in run.weights().items() if name.endswith("num_batches_tracked")}
    assert counts == {len(run.arrivals) // 4}


PAIRS = reference.OPTIONS | SLOW | {"strategy.kind": "ad-psgd", "ad-psgd.every": 2, "run.nodes": 4}
PAIRS |= {"network.slowdown": "1,1.3,2,9", "network.bandwidth": "10Mbit/s"}


def test_ad_psgd_follows_pytorch_and_its_model_is_the_mean():
    run = trained("run", PAIRS, ranks=2)
    models = [reference.load_weights() for _ in range(4)]
    optimizers = [reference.adamw(model.values()) for model in models]
    shared = [reference.flatten(model) for model in models]
    losses, made = [[] for _ in models], [0] * 4
    for node, partner in zip(run["server/node"], run["server/partner"], strict=True):
        start = reference.flatten(models[node])
        for _ in range(2):
            optimizers[node].zero_grad()
            loss = reference.gpt_loss(models[node], reference.batch_of(made[node], node, 4))
            loss.backward()
            torch.nn.utils.clip_grad_norm_(models[node].values(), 1)
            optimizers[node].step()
            losses[node].append(loss.item())
            made[node] += 1
        shared[node] = shared[partner] = (
            shared[node] + reference.flatten(models[node]) - start + shared[partner]
        ) / 2
        reference.unflatten(shared[node], models[node])
    for node in range(4):
        np.testing.assert_allclose(run["updates/loss"][run["updates/node"] == node], losses[node], atol=1e-5)
    reference.unflatten(sum(shared) / 4, models[0])
    final = reference.gpt_loss(reference.load_weights("run/model.safetensors"), reference.VAL[:8])
    assert final.item() == pytest.approx(reference.gpt_loss(models[0], reference.VAL[:8]).item(), abs=1e-5)
    assert made[0] > 2 * made[3]
    assert run["merge/simulated"][-1] == pytest.approx(ring(4, bandwidth=1e7))


def test_a_swap_takes_one_transfer_and_no_node_is_in_two_at_once():
    run = trained("run", PAIRS | {"run.steps": 40, "ad-psgd.graph": "ring", "network.jitter": 0.2})
    swap = 0.02 + ONE_WAY / 10
    nodes, partners, times = run["server/node"], run["server/partner"], run["server/time"]
    assert set((nodes - partners) % 4) == {1, 3}
    assert (times - run["server/sent"]).min() == pytest.approx(swap)
    for node in range(4):
        assert np.diff(times[(nodes == node) | (partners == node)]).min() > swap - 1e-8
        own = nodes == node
        np.testing.assert_array_equal(run["server/started"][own][1:], times[own][:-1])
    assert run["comm/bytes"].sum() == 2 * MODEL_BYTES * len(nodes)


def test_a_node_that_has_left_is_no_partner_and_no_part_of_the_model():
    options = PAIRS | {"run.nodes": 2, "network.slowdown": None, "run.steps": 6}
    run = trained("run", options | {"failures.script": "1:1-"})
    assert (run["server/partner"] == -1).all()
    assert run["traffic/sent"].sum() == 0
    assert run["eval/global_loss"][-1] == pytest.approx(run["eval/local_loss"][-1], abs=1e-6)


def test_a_returning_node_fetches_a_neighbours_model():
    run = trained("run", PAIRS | {"network.slowdown": None, "run.steps": 40, "failures.script": "1:1-30"})
    first = np.flatnonzero(run["updates/node"] == 1)[0]
    assert run["updates/loss"][first] < run["updates/loss"][0] - 0.3


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"strategy.kind": "gossip"},
        {"strategy.kind": "gossip", "gossip.graph": "edges.csv", "gossip.directed": "true", "run.nodes": 5}
        | {"failures.script": "1:3-5, 4:7-8"},
        {"strategy.kind": "ad-psgd"},
    ],
    ids=["gossip", "push-sum", "ad-psgd"],
)
def test_each_passes_the_check(options):
    write_edges()
    skerry("check", *words(options), ranks=2)
