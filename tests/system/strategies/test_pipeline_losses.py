"""What a pipeline does to the losses: nothing without a codec, and with one what PyTorch does."""

import functools

import numpy as np
import pandas as pd
import pipelined
import pytest
import reference
import skerry as package
from harness import (
    ROOT,
    SUPPORT,
    TEST_DEVICE,
    assert_close,
    assert_same_bits,
    read,
    results,
    skerry,
    strategy,
    train,
    train_arguments,
    trained,
)
from safetensors import safe_open

pytestmark = pytest.mark.slow

TIMES = ("time/", "traffic/", "merge/simulated")
SGD = {"optim.kind": "sgd", "optim.lr": 0.1, "optim.clip": 0, "run.steps": 4, "data.shuffle": "false"}
CUT = {"pipeline.stages": 2, "pipeline.micro-batches": 2}
STACK = dict.fromkeys(["model.layers", "model.heads", "model.width", "model.dropout"])
STACK |= {"model.factory": f"{SUPPORT}/pipelined.py:stack"}
CODECS = {
    "int8": ({"pipeline.block": 32}, functools.partial(pipelined.rounded, levels=127, block=32)),
    "4-bit": ({}, functools.partial(pipelined.rounded, levels=7, block=256)),
    "my-int8": ({"run.plugin": ROOT / "examples/int8.py"}, functools.partial(pipelined.rounded, levels=127)),
}


def subspace_of(out):
    with safe_open(f"{out}/model.safetensors", "pt") as file:
        return file.metadata()["subspace"]


@pytest.mark.parametrize("model", [{}, {"model.kind": "llama"}, STACK], ids=["gpt", "llama", "python"])
def test_without_a_codec_every_loss_is_the_uncut_runs(model):
    options = model | strategy("diloco") | {"run.nodes": 2}
    assert_same_bits(
        trained("cut", options | {"pipeline.stages": 2}), trained("whole", options), ignore=TIMES
    )


def gpt_losses(cross):
    weights = {
        name: value.detach().float().requires_grad_() for name, value in reference.load_weights().items()
    }

    def loss_of(rows):
        return reference.gpt_loss(
            weights, rows, after_block=lambda i, x: cross(x, rows[:, :-1]) if i == 0 else x
        )

    return pipelined.losses(loss_of, weights.values(), reference.TRAIN, 4, 4, 2)


@pytest.mark.parametrize("codec", CODECS)
def test_a_codec_matches_pytorch(codec):
    options, round_trip = CODECS[codec]
    found = trained("run", reference.OPTIONS | SGD | CUT | options | {"pipeline.codec": codec})["train/loss"][
        :, 0
    ]
    np.testing.assert_allclose(
        found, gpt_losses(lambda x, _: pipelined.crossing(x, round_trip)), rtol=0, atol=1e-5
    )
    assert np.abs(found - gpt_losses(lambda x, _: x)).max() > 2e-5


def test_the_subspace_matches_pytorch():
    options = reference.OPTIONS | SGD | CUT | {"pipeline.codec": "subspace", "pipeline.rank": 8}
    found = trained("run", options)["train/loss"][:, 0]
    tables = pipelined.subspace_tables(subspace_of("run"), 32)
    expected = gpt_losses(lambda x, tokens: pipelined.through_subspace(x, tokens, *tables))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("way", ["plain", "checkpoints"])
def test_a_python_model_is_cut_by_its_flops_and_matches_pytorch(way):
    options, round_trip = CODECS["my-int8"]
    done = train("run", STACK | SGD | CUT | options | {"pipeline.codec": "my-int8", "model.way": way})
    assert "2 stages of 1 + 3 blocks" in done.stdout
    model = pipelined.stack(package.load("run").config["model.vocab"])

    def loss_of(rows):
        return model(
            (rows[:, :-1], rows[:, 1:]), lambda i, x: pipelined.crossing(x, round_trip) if i == 0 else x
        )

    expected = pipelined.losses(loss_of, model.parameters(), reference.TRAIN, 4, 4, 2)
    np.testing.assert_allclose(read("run")["train/loss"][:, 0], expected, rtol=0, atol=1e-5)
    # Each step has two micro-batches each way, and the gradients of the tied embedding both ways.
    message = 2 * 16 * pipelined.WIDTH + 4
    assert read("run")["traffic/sent"][0, 0] == 4 * message + 2 * 4 * model.embed.weight.numel()


def test_a_stages_memory_has_its_own_frozen_weights():
    options = STACK | CUT | {"model.way": "frozen", "run.out": None}
    skerry(
        "plan", *train_arguments(None, options | {"run.nodes": 1} | strategy("ddp"))[1:], "--csv", "plan.csv"
    )
    model = pipelined.stack(61)
    first, *later = (sum(weight.numel() for weight in block.parameters()) for block in model.blocks)
    tied = model.embed.weight.numel()
    found = map(float, pd.read_csv("plan.csv")["stage_memory_bytes"].item().split())
    assert list(found) == pytest.approx([4 * first + 16 * tied, 16 * (sum(later) + tied + 16)], rel=1e-3)


@pytest.mark.parametrize("model", [{"model.kind": "llama"}, STACK], ids=["llama", "python"])
def test_a_subspace_stays_with_its_weights(model):
    options = model | CUT | {"pipeline.codec": "subspace"}
    loss = trained("run", options)["eval/global_loss"][-1]
    assert float(skerry("eval", "run").stdout.split()[2]) == pytest.approx(loss, abs=1e-5)
    again = options | {"model.init": "run/model.safetensors", "run.seed": 1}
    assert trained("again", again)["eval/global_loss"][0] == pytest.approx(loss, abs=1e-6)
    train("branch", options | {"run.from": "run", "run.seed": 2, "run.steps": 9})
    assert subspace_of("branch") == subspace_of("run")
    assert "trained through" in train("other", again | {"pipeline.rank": 3}, code=2).stderr
    refusal = results("export", "run", "--hf", "out", code=2).stderr
    assert ("only gpt and llama" if model is STACK else "subspace") in refusal


@pytest.mark.parametrize("codec", ["int8", "subspace"])
def test_a_pipelined_run_passes_the_check(codec):
    options = (
        strategy("streaming-diloco") | CUT | {"pipeline.codec": codec, "run.nodes": 3, "eval.examples": None}
    )
    skerry("check", *train_arguments(None, options | {"run.out": None})[1:], ranks=2)


def test_a_site_is_the_nodes_whose_stages_have_the_same_regions():
    options = strategy("site-diloco") | {"run.nodes": 3}
    cut = trained("cut", options | {"pipeline.stages": 2, "pipeline.regions": "a,b,a,c,a,b"})
    uncut = trained("uncut", options | {"network.regions": "x,y,x"})
    np.testing.assert_array_equal(cut["train/loss"], uncut["train/loss"])


def test_teams_and_the_stand_in_device_agree_with_one_rank():
    options = SGD | CUT | {"pipeline.codec": "subspace", "run.nodes": 1, "model.dropout": 0}
    alone = trained("alone", options)
    assert_close(trained("team", options, ranks=2), alone, 1e-5, ("train/loss", "eval/"))
    assert_close(trained("device", options | TEST_DEVICE), alone, 1e-4, ("train/loss", "eval/"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pipeline.stages": 3}, "the model has 2 blocks"),
        ({"pipeline.stages": 0}, "from 1 to 4096"),
        ({"pipeline.codec": "int8"}, "unless pipeline.stages is above 1"),
        (CUT | {"pipeline.codec": "subspac"}, "did you mean subspace"),
        (CUT | {"pipeline.rank": 4}, "unless pipeline.codec is subspace"),
        (CUT | {"pipeline.block": 4}, "pipeline.block has no effect unless pipeline.codec"),
        (CUT | {"pipeline.codec": "int8", "pipeline.rank": 4}, "unless pipeline.codec"),
        ({"pipeline.codec": "fp32", "pipeline.stages": 3}, "the model has 2 blocks"),
        (CUT | {"pipeline.codec": "subspace", "pipeline.rank": 33}, "at most the model's width, 32"),
        (CUT | {"pipeline.micro-batches": 3}, "set it to 2"),
        (CUT | {"pipeline.codec": "int8", "data.micro-batch": 4}, "must be the pipeline's, 2"),
        (CUT | {"pipeline.regions": "a,b,c"}, "each of the 2 stages"),
        (CUT | {"pipeline.regions": "a,b", "failures.script": "a:1-2", "run.nodes": 2}, "name the nodes"),
        (CUT | {"pipeline.regions": "a,b", "failures.corrupt": "a:nan", "run.nodes": 2}, "name the nodes"),
        (CUT | {"plan.parameters": "1e9"}, "use skerry plan"),
        (CUT | strategy("async-diloco") | {"run.nodes": 2}, "in lockstep"),
        (CUT | strategy("federated") | {"run.nodes": 2}, "in lockstep"),
        (CUT | STACK | {"model.way": "backwards"}, "once each, in their order"),
        (CUT | STACK | {"model.way": "bypass"}, "move any residual sum into the blocks"),
        (CUT | STACK | {"model.factory": f"{ROOT}/examples/model.py:make"}, "no blocks"),
    ],
)
def test_a_pipeline_with_no_meaning_is_refused(options, message):
    assert message in train("run", options, code=2).stderr
