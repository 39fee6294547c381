"""Models, data sets, stages and codecs in Python."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import reference
import torch
import user_code
from harness import (
    ROOT,
    TEST_DEVICE,
    assert_close,
    assert_same_bits,
    read,
    skerry,
    strategy,
    train,
    trained,
    typical,
    words,
)
from safetensors.torch import load_file, save_file

CODE = Path(user_code.__file__)
STAGES = {"run.plugin": CODE.with_name("user_stages.py")}
NO_GPT = dict.fromkeys(["model.layers", "model.heads", "model.width", "model.dropout"])
QUIRKY = NO_GPT | {"model.kind": "python", "model.factory": f"{CODE}:quirky"}
BLOBS = NO_GPT | {
    "data.train": None,
    "data.val": None,
    "model.factory": f"{CODE}:classifier",
    "optim.lr": 0.1,
}


@pytest.mark.slow
def test_a_module_trains_as_in_a_plain_loop_and_its_weights_load_back():
    models = [user_code.quirky(61, hidden_size=12) for _ in range(3)]
    save_file({name: values.clone() for name, values in models[0].state_dict().items()}, "init.safetensors")
    options = QUIRKY | strategy("diloco") | {"model.hidden_size": 12, "model.init": "init.safetensors"}
    run = trained("run", options | {"data.shuffle": "false", "run.nodes": 3, "eval.examples": "all"}, ranks=2)

    for model in models:
        model.load_state_dict(load_file("init.safetensors"))
    trainable = [{name: p for name, p in model.named_parameters() if p.requires_grad} for model in models]
    optimizers = [reference.adamw(weights.values()) for weights in trainable]
    master = {name: weight.detach().clone() for name, weight in trainable[0].items()}
    outer, losses = reference.diloco(3, master=master), np.zeros((8, 3))
    for step in range(8):
        for node, (model, optimizer) in enumerate(zip(models, optimizers, strict=True)):
            optimizer.zero_grad()
            rows = reference.batch_of(step, node, 3)
            loss = model((rows[:, :-1], rows[:, 1:]))
            loss.backward()
            losses[step, node] = loss.item()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
        outer(step + 1, trainable)
        if (step + 1) % 3 == 0:  # statistics are only averaged, with no outer step
            for copies in zip(*(model.buffers() for model in models), strict=True):
                total = sum(copies)
                for buffer in copies:
                    buffer.copy_(total / 3 if total.is_floating_point() else total // 3)
    assert_close(run, {"train/loss": losses}, 1e-4, ("train/loss",))

    saved = user_code.quirky(61, hidden_size=12)
    saved.load_state_dict(load_file("run/model.safetensors"))
    assert saved.calls == 8
    for name in [
        "frozen.weight",
        "mask",
        "layers.1.1.running_var",
        "layers.1.1.num_batches_tracked",
        "head.weight",
    ]:
        total = sum(model.state_dict()[name] for model in models)
        torch.testing.assert_close(
            saved.state_dict()[name],
            total / 3 if total.is_floating_point() else total // 3,
            rtol=1e-3,
            atol=1e-4,
        )
    buffers = 4 * (2 + 4 * 12) + 8 * 3
    assert run["comm/bytes"].max() == 4 * sum(weight.numel() for weight in master.values()) + buffers


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", typical(["ddp", "sparta-diloco", "streaming-diloco", "demo", "noloco", "halos", "scaffold"])
)
def test_a_module_with_randomness_conforms_under_each_family_of_strategies(kind):
    options = QUIRKY | strategy(kind) | {"model.noise": 0.1}
    assert skerry("check", *words(options), ranks=2).stdout.count("ok ") == 3


@pytest.mark.slow
def test_a_module_runs_on_a_device():
    options = QUIRKY | strategy("diloco") | {"run.nodes": 2}
    assert_close(trained("device", options | TEST_DEVICE), trained("cpu", options), 1e-4, ("train/loss",))


@pytest.mark.slow
def test_one_data_set_for_all_resumes_with_its_augmentation_and_notices_a_change():
    shutil.copy(CODE, "mine.py")
    options = BLOBS | {"data.factory": "mine.py:blobs", "data.count": 120, "run.nodes": 2, "run.steps": 30}
    train("run", options | {"run.stop-after": 5}, code=75)
    run = trained("run", options)
    assert_same_bits(run, trained("unbroken", options))
    assert run["eval/global_accuracy"][-1] == 1
    assert list(run["data/examples"][0]) == [54, 54]
    Path("mine.py").write_text(CODE.read_text().replace("0.1 * torch", "0.2 * torch"))
    assert "data.factory has other contents" in train("run", options, code=2).stderr


def test_a_factory_gets_arguments_named_as_the_options_of_another_partition():
    options = {"data.factory": f"{CODE}:labelled", "data.labels": "012", "data.min-examples": 40}
    assert list(trained("run", BLOBS | options | {"run.steps": 1})["data/examples"][0]) == [108]


@pytest.mark.slow
@pytest.mark.parametrize(("weights", "shares"), [("equal", [1 / 3] * 3), ("data", [1 / 6, 2 / 6, 3 / 6])])
def test_a_data_set_for_each_node_and_fedavg_by_their_sizes(weights, shares):
    options = BLOBS | {
        "data.factory": f"{CODE}:a_label_a_node",
        "run.nodes": 3,
        "run.steps": 2,
        "run.stop-after": 1,
    }
    text = train("alone", options | {"strategy.kind": "local", "eval.examples": "all"}, code=75).stdout
    assert "validation on 15 of 15" in text
    assert list(read("alone")["data/examples"][0]) == [10, 20, 30]
    train("run", options | {"strategy.kind": "fedavg", "fedavg.weights": weights}, ranks=2, code=75)

    def params(out, node):
        return load_file(f"{out}/checkpoints/step-000000001/node-{node}.safetensors")["params"]

    torch.testing.assert_close(
        params("run", 0), sum(share * params("alone", node) for node, share in enumerate(shares))
    )


@pytest.mark.slow
def test_a_stage_in_python_equals_the_built_in_one_with_bytes_and_clock():
    options = STAGES | {"run.nodes": 3, "failures.script": "0:2-4"}
    own = trained("own", options | {"strategy.kind": "my-diloco", "my-diloco.every": 3}, ranks=2)
    built_in = trained("built-in", options | strategy("diloco"), ranks=2)
    assert_close(own, built_in, 2e-6, ("train/loss", "time/simulated", "trace/bytes"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        STAGES | {"strategy.stages": "optimizer, follow, my-diloco", "my-diloco.every": 3},
        {"run.plugin": ROOT / "examples/int8.py", "diloco.codec": "my-int8"} | strategy("diloco"),
        {"run.plugin": ROOT / "examples/int8_stage.py", "strategy.kind": "int8-outer", "int8-outer.every": 3},
        {"model.factory": ROOT / "examples/model.py:make", "model.width": 8},
    ],
)
def test_python_stages_and_the_examples_pass_skerry_check(options):
    done = skerry("check", *words(options), ranks=2)
    assert done.stdout.count("ok ") == 3
    assert "warning" not in done.stderr


@pytest.mark.slow
def test_the_int8_examples_equal_the_built_in_codec():
    plain = strategy("diloco") | {"run.nodes": 2, "diloco.lr": 1, "diloco.momentum": 0}
    plain |= {"diloco.codec-mean": "gathered"}
    built_in = trained("built-in", plain | {"diloco.codec": "int8", "diloco.block": "1e6"})
    codec = plain | {"run.plugin": ROOT / "examples/int8.py", "diloco.codec": "my-int8"}
    stage = {
        "run.plugin": ROOT / "examples/int8_stage.py",
        "run.nodes": 2,
        "strategy.kind": "int8-outer",
        "int8-outer.every": 3,
    }
    for number, options in enumerate([codec, stage]):
        assert_close(trained(f"run{number}", options), built_in, 1e-5, ("train/loss", "time/simulated"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "code", "messages"),
    [
        (
            STAGES | {"strategy.stages": "raises"},
            1,
            ["step 3, node 2, stage raises", "user_stages.py", "KeyError"],
        ),
        (STAGES | {"strategy.stages": "forgets-yield"}, 1, ["put 'yield' before the call"]),
        (
            STAGES | {"strategy.kind": "my-diloco", "my-diloco.every": 0},
            2,
            ["my-diloco.every must be at least 1"],
        ),
        (
            QUIRKY | {"model.factory": f"{CODE}:broken"},
            1,
            ["step 2, node 0", "in forward", "ValueError: planned"],
        ),
        (QUIRKY | {"model.factory": f"{CODE}:not_a_module"}, 2, ["must return a torch.nn.Module, got int"]),
        (QUIRKY | {"model.factory": f"{CODE}:absent"}, 2, ["has no function absent"]),
        (BLOBS | {"data.factory": f"{CODE}:clashing"}, 2, ["data.alpha, which is Skerry's own"]),
        (QUIRKY | {"model.noyse": 1}, 2, ["unknown option model.noyse; did you mean model.noise?"]),
        (QUIRKY | {"model.factory": None}, 2, ["model.factory is not set"]),
    ],
)
def test_an_error_shows_once_and_ends_the_job(options, code, messages):
    error = train("run", options | {"run.nodes": 3}, ranks=2, code=code).stderr
    assert error.count("skerry: error:") == 1
    assert error.count("Traceback") <= 1
    assert "_bridge" not in error
    for message in messages:
        assert message in error
