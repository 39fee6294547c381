"""Nodes that misbehave."""

import numpy as np
import pytest
import reference
import torch
import torch.nn.functional as F
from harness import (
    ALL_STRATEGIES,
    FEDERATED_STRATEGIES,
    assert_close,
    assert_same_bits,
    strategy,
    train,
    trained,
)

SGD = reference.OPTIONS | {"optim.kind": "sgd", "optim.lr": 0.1, "optim.clip": 0, "run.nodes": 2}
PLAIN = {"diloco.every": 1, "diloco.lr": 1, "diloco.momentum": 0}


def change_of(out, options):
    train(out, SGD | {"run.steps": 1} | options)
    start, end = reference.load_weights(), reference.load_weights(f"{out}/model.safetensors")
    return reference.flatten(start) - reference.flatten(end)


def gradient_of(node):
    model = reference.load_weights()
    reference.gpt_loss(model, reference.batch_of(0, node, 2)).backward()
    return torch.cat([weight.grad.flatten() for weight in model.values()])


@pytest.mark.parametrize(
    "options",
    [
        {"strategy.kind": "ddp"},
        {"strategy.kind": "fedavg"},
        {"strategy.kind": "fedavg", "fedavg.weights": "data"},
        {"strategy.kind": "late-sync", "late-sync.at": 1},
        {"strategy.kind": "sparta", "sparta.fraction": 1, "sparta.delay": 0},
        {"strategy.kind": "des-loc", "des-loc.every": 1},
        {"strategy.kind": "noloco", "noloco.every": 1, "noloco.lr": 1},
        {"strategy.kind": "diloco"} | PLAIN,
        {"strategy.kind": "sparta-diloco", "sparta.fraction": 0.5, "sparta.delay": 3} | PLAIN,
        {"strategy.kind": "diloco", "diloco.protocol": "cohort"} | PLAIN,
        {"strategy.kind": "fedbuff", "fedbuff.every": 1, "fedbuff.buffer": 2},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_it_is_always_the_update_that_is_corrupted_and_never_the_weights(options):
    found = change_of("run", options | {"failures.corrupt": "1:sign-flip, 1:scale=3"})
    torch.testing.assert_close(found, 0.1 * (gradient_of(0) - 3 * gradient_of(1)) / 2, rtol=0, atol=1e-6)


@pytest.mark.parametrize("culprits", ["2", "3", "b"])
def test_a_node_of_a_site_corrupts_its_share_of_the_sites_change_once(culprits):
    options = {"strategy.kind": "site-diloco", "run.nodes": 4, "network.regions": "a,a,b,b"}
    options |= {f"site-{key}": value for key, value in PLAIN.items()}
    found = change_of("run", options | {"failures.corrupt": f"{culprits}:scale=-3"})
    model, sites = reference.load_weights(), []
    for site in ((0, 1), (2, 3)):
        loss = sum(reference.gpt_loss(model, reference.batch_of(0, node, 4)) for node in site) / 2
        sites.append(torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(model.values()))]))
    factor = -3 if culprits == "b" else (1 - 3) / 2
    torch.testing.assert_close(found, 0.1 * (sites[0] + factor * sites[1]) / 2, rtol=0, atol=1e-6)


def test_a_rule_between_sites_survives_a_nan_within_one():
    options = strategy("site-diloco") | {
        "run.nodes": 4,
        "network.regions": "a,a,b,c",
        "site-diloco.merge": "median",
    }
    assert np.isfinite(trained("run", options | {"failures.corrupt": "1:nan"})["eval/global_loss"]).all()


def test_only_the_outer_step_is_corrupted_where_two_stages_send():
    options = SGD | PLAIN | {"strategy.kind": "sparta-diloco", "sparta.fraction": 1, "sparta.delay": 0}
    options |= {"failures.corrupt": "0-1:sign-flip"}
    alone = SGD | PLAIN | {"strategy.kind": "diloco", "failures.corrupt": "0-1:sign-flip"}
    assert_close(trained("both", options), trained("alone", alone), 1e-5, ("train/loss",))


def test_noise_has_the_size_of_the_message_times_the_factor():
    noise = 2 * (change_of("noisy", {"failures.corrupt": "1:noise=3"}) - change_of("clean", {})) / 0.1
    assert noise.std() == pytest.approx(3 * gradient_of(1).square().mean().sqrt().item(), rel=0.02)
    assert abs(noise.mean()) < 0.02 * noise.std()


def test_wrong_labels_are_in_reverse_order_on_that_node_alone(monkeypatch):
    run = trained("run", SGD | {"failures.corrupt": "1:labels", "data.micro-batch": 3})
    losses = [reference.gpt_loss(reference.load_weights(), reference.batch_of(0, 0, 2)).item()]
    usual = F.cross_entropy
    monkeypatch.setattr(
        F, "cross_entropy", lambda logits, targets: usual(logits, logits.shape[1] - 1 - targets)
    )
    losses.append(reference.gpt_loss(reference.load_weights(), reference.batch_of(0, 1, 2)).item())
    np.testing.assert_allclose(run["train/loss"][0], losses, atol=1e-5)


@pytest.mark.parametrize("kind", [kind for kind in ALL_STRATEGIES | FEDERATED_STRATEGIES if kind != "local"])
def test_no_strategy_overlooks_a_corrupt_node(kind):
    options = strategy(kind) | {"run.nodes": 3} | ({"optim.kind": "sgd"} if kind == "scaffold" else {})
    # DeMo steps by a sign, which is 0 for NaN, and Decoupled DiLoCo's merge rule leaves NaN out.
    if kind in ("demo", "decoupled-diloco"):
        flipped = trained("flipped", options | {"failures.corrupt": "1:sign-flip"})
        assert flipped["eval/global_loss"][-1] > trained("clean", options)["eval/global_loss"][-1]
    else:
        assert "diverged" in train("run", options | {"failures.corrupt": "1:nan"}, code=3).stderr


def test_a_region_or_a_range_names_its_nodes_and_a_factor_of_one_changes_nothing():
    options = strategy("diloco") | {"run.nodes": 3, "network.regions": "a,b,b"}
    by_region = trained("region", options | {"failures.corrupt": "B : Sign_Flip"})
    assert_same_bits(by_region, trained("range", options | {"failures.corrupt": "1 - 2:scale=-1"}))
    assert_close(trained("one", options | {"failures.corrupt": "0:scale=1"}), trained("none", options), 1e-5)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"failures.corrupt": "2:flip"}, "such as 2:sign-flip"),
        ({"failures.corrupt": "1:nan=2"}, "such as 2:sign-flip"),
        ({"failures.corrupt": "1:scale=big"}, "such as 2:sign-flip"),
        ({"failures.corrupt": "1:noise=-1"}, "such as 2:sign-flip"),
        ({"failures.corrupt": "1-3:nan"}, "the numbers 0 to 2"),
        ({"failures.corrupt": "mars:nan"}, "nor a region"),
        ({"failures.corrupt": "1:nan", "strategy.kind": "local"}, "has the nodes send something"),
    ],
)
def test_a_meaningless_item_is_refused(options, complaint):
    assert complaint in train("run", {"run.nodes": 3} | options, ["--dry-run"], code=2).stderr
