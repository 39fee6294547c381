"""DDP within each region, and DiLoCo between the regions."""

import numpy as np
import pandas as pd
import pytest
import reference
import torch
from harness import MODEL_BYTES, assert_close, ring, skerry, train, trained, words

SITES = {
    "strategy.kind": "site-diloco",
    "site-diloco.every": 3,
    "run.nodes": 5,
    "network.regions": "a,b,a,b,b",
}
SLOW = {"network.bandwidth": "1Mbit/s", "network.latency": "20ms", "network.step-time": "0.1s"}
MEMBERS = [[0, 2], [1, 3, 4]]


def test_it_is_diloco_between_two_large_batches_and_only_the_outer_sync_leaves_a_site():
    run = trained("run", reference.OPTIONS | SITES | SLOW, ranks=2)
    models, master = [reference.load_weights() for _ in MEMBERS], reference.load_weights()
    optimizers = [reference.adamw(model.values()) for model in models]
    outer, losses = reference.diloco(3, master=master), np.zeros((8, 5))
    for step in range(8):
        for model, optimizer, members in zip(models, optimizers, MEMBERS, strict=True):
            optimizer.zero_grad()
            own = torch.stack(
                [reference.gpt_loss(model, reference.batch_of(step, node, 5)) for node in members]
            )
            own.mean().backward()
            losses[step, members] = own.detach()
            torch.nn.utils.clip_grad_norm_(model.values(), 1)
            optimizer.step()
        outer(step + 1, [models[0]] * 2 + [models[1]] * 3)
    assert_close(run, {"train/loss": losses}, 1e-5, ("train/loss",))
    np.testing.assert_array_equal(run["traffic/regions"][:, 0, 1], (np.arange(1, 9) % 3 == 0) * MODEL_BYTES)
    hand_on = 2 * 0.02 + 8 * MODEL_BYTES / 1e6
    assert run["time/simulated"][-1] == pytest.approx(8 * (0.1 + ring(3)) + 2 * (ring(2) + hand_on))


@pytest.mark.parametrize("script", ["0:2-4, 3:5-5", "0:2-4, 2:2-4", "1:3-7, 3:3-4, 4:3-4"])
def test_a_site_stays_on_one_model_through_failures_and_the_plan_knows_the_time(script):
    options = SITES | SLOW | {"failures.script": script, "correlation.every": 1, "site-diloco.codec": "int8"}
    run = trained("run", options, ranks=2)
    for members in MEMBERS:
        drifts = pd.DataFrame(run["correlation/drift"][:, members])
        assert not (drifts.max(axis=1) - drifts.min(axis=1) > 1e-6).any()
    skerry("plan", "run/config.ini", "--csv", "plan.csv")
    assert pd.read_csv("plan.csv")["seconds"][0] == pytest.approx(run["time/simulated"][-1], rel=1e-9)


def test_sites_of_one_node_are_diloco_also_through_a_codec_and_with_unequal_batches():
    shared = {"run.nodes": 3, "network.regions": "a,b,c", "data.batch": "2,3,5"}

    def options(stage):
        return shared | {"strategy.kind": stage, f"{stage}.every": 3, f"{stage}.codec": "bf16"}

    sites, plain = trained("sites", options("site-diloco")), trained("plain", options("diloco"))
    assert_close(sites, plain, 1e-4, ("train/loss", "time/simulated"))


def test_one_site_gets_a_warning_and_nodes_that_share_no_gradients_are_refused():
    assert "only one site" in train("run", SITES | {"network.regions": None}, ["--dry-run"]).stderr
    alone = SITES | {"strategy.kind": None, "strategy.stages": "optimizer, site-diloco"}
    assert "put site-all-reduce before it" in train("run", alone, ["--dry-run"], code=2).stderr


@pytest.mark.slow
def test_it_passes_the_check():
    skerry("check", *words(SITES | {"failures.script": "0:2-4, 1:6-7, 3:6-7, 4:6-7"}), ranks=2)
