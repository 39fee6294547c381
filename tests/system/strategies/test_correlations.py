"""Correlations and drift from just before a sync."""

from pathlib import Path

import numpy as np
import pytest
import reference
import torch
from harness import ROOT, STRATEGIES, assert_same_bits, strategy, trained

MEASURES = ["matrix", "drift", "mean"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_dilocos_measures_before_a_sync_match_pytorch(ranks):
    sync, flats = reference.diloco(4), {}

    def keep_and_sync(step, models):
        flats[step] = torch.stack([reference.flatten(model) for model in models])
        sync(step, models)

    reference.train(3, reference.adamw, keep_and_sync)
    options = (
        reference.OPTIONS | strategy("diloco") | {"run.nodes": 3, "diloco.every": 4, "correlation.every": 2}
    )
    run = trained("run", options, ranks=ranks)
    for row, step in enumerate(run["correlation/step"]):
        drift = (flats[step] - flats[step].mean(0)).norm(dim=1)
        np.testing.assert_allclose(run["correlation/drift_before_sync"][row], drift, rtol=1e-3)
        np.testing.assert_allclose(
            run["correlation/matrix_before_sync"][row], flats[step].corrcoef(), atol=2e-6
        )
    assert (run["correlation/drift"][1::2] == 0).all()
    for name in MEASURES:
        np.testing.assert_array_equal(
            run[f"correlation/{name}_before_sync"][::2], run[f"correlation/{name}"][::2]
        )


@pytest.mark.slow
@pytest.mark.parametrize("kind", sorted(STRATEGIES.keys() - {"ddp", "demo", "powersgd"}))
def test_before_the_first_sync_the_nodes_are_as_if_they_had_never_met(kind):
    options = {"run.nodes": 4, "correlation.every": 1, "run.steps": 5}
    options |= {"optim.kind": {"muloco": "muon", "mt-dao": "qhadamw"}.get(kind)}
    options |= {"network.regions": "a,b,c,d"} if kind == "site-diloco" else {}  # one site would be DDP
    codec = (
        {"diloco.codec": "int8"} if kind == "diloco" else {}
    )  # it changes the weights before it sends them
    run = trained("run", options | strategy(kind) | codec)
    alone = trained("alone", options | {"strategy.kind": "local"})
    rows = min(run["trace/step"], default=5)
    for name in MEASURES:
        np.testing.assert_array_equal(
            run[f"correlation/{name}_before_sync"][:rows], alone[f"correlation/{name}"][:rows]
        )


@pytest.mark.slow
def test_a_stage_that_announces_nothing_is_measured_too_and_measuring_changes_nothing():
    options = {"run.plugin": ROOT / "examples/int8_stage.py", "run.nodes": 3}
    options |= {"strategy.kind": "int8-outer", "int8-outer.every": 4, "failures.script": "1:3-4"}
    run = trained("run", options, ranks=2)
    assert (run["correlation/drift_before_sync"][:, 0] > 0.01).all()
    assert np.isnan(run["correlation/drift_before_sync"][0, 1])
    assert_same_bits(
        run, trained("unmeasured", options | {"correlation.every": 0}, ranks=2), ["correlation/"]
    )


NOISY = """
import random
import numpy as np, torch
from skerry.plugin import codec

@codec("noisy")
class Noisy:
    def round_trip(self, values):
        return values * (torch.rand_like(values) + random.random() + np.random.rand())

    def bytes(self, count):
        return count
"""


@pytest.mark.slow
@pytest.mark.parametrize("model", ["built-in", "python"])
def test_measuring_changes_nothing_for_a_codec_that_draws_from_the_global_generators(model):
    Path("noisy.py").write_text(NOISY)
    options = strategy("diloco") | {"run.nodes": 3, "run.plugin": "noisy.py", "diloco.codec": "noisy"}
    if model == "python":
        options |= dict.fromkeys(["model.layers", "model.heads", "model.dropout"])
        options |= {"model.factory": f"{ROOT}/examples/model.py:make"}
    measured = trained("measured", options | {"correlation.every": 1})
    unmeasured = trained("unmeasured", options | {"correlation.every": 0})
    np.testing.assert_array_equal(measured["train/loss"], unmeasured["train/loss"])


@pytest.mark.slow
@pytest.mark.parametrize(("nodes", "ranks"), [(1, 1), (5, 1), (5, 2)])
def test_the_mean_and_the_drift_are_the_same_without_the_matrices(nodes, ranks):
    options = strategy("diloco") | {"run.nodes": nodes, "correlation.every": 1}
    if nodes > 1:
        options |= {"failures.rate": 0.2, "failures.duration": 2}
    full = trained("full", options, ranks=ranks)
    lean = trained("lean", options | {"correlation.matrices": "false"}, ranks=ranks)
    assert not [path for path in lean if "matrix" in path]
    for path in ("mean", "drift", "mean_before_sync", "drift_before_sync"):
        np.testing.assert_allclose(lean[f"correlation/{path}"], full[f"correlation/{path}"], rtol=1e-12)
