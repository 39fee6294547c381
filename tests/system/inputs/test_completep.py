"""model.parametrisation = completep, against the paper's rules written out in PyTorch."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import (
    ALL_STRATEGIES,
    FEDERATED_STRATEGIES,
    ROOT,
    TEST_DEVICE,
    TINY,
    assert_close,
    assert_same_bits,
    read,
    skerry,
    strategy,
    sweep_arms,
    train,
    trained,
)
from reference import TRAIN, VAL, batch_of, diloco, gpt_loss, load_weights
from safetensors.torch import load_file
from skerry.export.hugging_face import hugging_face

pytestmark = pytest.mark.filterwarnings("ignore:.*there is no tokenizer")

# The tiny model then has 4/3 of the base's width, and 2/5 of its depth.
COMPLETEP = {"model.parametrisation": "completep", "model.base-width": 24, "model.base-layers": 5}
W, D = 32 / 24, 2 / 5
PLAIN = TINY | COMPLETEP | {"model.dropout": 0, "data.shuffle": "false", "optim.clip": 0, "run.steps": 4}
LLAMA = {"model.kind": "llama", "model.heads": 4, "model.kv-heads": 2, "model.hidden": 40}
LR, DECAY, EPS = 0.01, 0.3, 1e-3  # an eps this large shows in the result


def is_hidden(name, weight):
    return weight.dim() == 2 and (".h." in name or ".layers." in name)


def completep_loss(weights, rows):
    return gpt_loss(weights, rows, on_scores=1 / 16, on_branches=1 / D, on_logits=1 / W)


def groups(weights, kind):
    """PyTorch's settings for each weight."""
    for name, weight in weights.items():
        step = 1 / W if is_hidden(name, weight) else 1
        gradient = 1 / (W * D) if ".h." in name else 1 / W
        settings = {"lr": LR * step, "eps": EPS / (W * D), "weight_decay": DECAY * gradient / step}
        settings |= {"weight_decay": DECAY / step} if kind == "adamw" else {}
        settings |= {"lr": LR * step / gradient, "momentum": 0.5} if kind == "sgd" else {}
        yield {"params": [weight]} | settings


def descend(optimizer, loss_of, steps=4):
    losses = []
    for step in range(steps):
        optimizer.zero_grad()
        (loss := loss_of(batch_of(step, 0, 1))).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def assert_trained_alike(folder, losses, weights):
    np.testing.assert_allclose(read(folder)["train/loss"][:, 0], losses, rtol=0, atol=2e-5)
    for name, found in load_file(folder / "model.safetensors").items():
        torch.testing.assert_close(
            found.double(), weights[name].detach().double(), rtol=0, atol=1e-5, msg=name
        )


def settings_of(kind):
    own = {"optim.momentum": 0.5} if kind == "sgd" else {"optim.eps": EPS}
    return {"optim.kind": kind, "optim.lr": LR, "optim.weight-decay": DECAY} | own


@pytest.mark.slow
def test_a_gpt_trains_as_in_pytorch_under_each_optimizer_and_on_both_kernels():
    classes = {"adamw": "AdamW", "adam": "Adam", "sgd": "SGD", "rmsprop": "RMSprop", "adagrad": "Adagrad"}
    arms = {kind: settings_of(kind) for kind in classes}
    arms |= {"plain": arms["adamw"] | {"run.kernels": "plain"}, "start": {"optim.lr": 0}}
    folders = sweep_arms(PLAIN, arms)
    start = folders.pop("start") / "model.safetensors"
    for name, weight in load_file(start).items():
        if weight.dim() == 2:
            assert weight.std() == pytest.approx(0.02 / W**0.5 if is_hidden(name, weight) else 0.02, rel=0.07)
    for name, folder in folders.items():
        weights, kind = load_weights(start), arms[name]["optim.kind"]
        optimizer = getattr(torch.optim, classes[kind])(groups(weights, kind))
        assert_trained_alike(
            folder, descend(optimizer, lambda rows, w=weights: completep_loss(w, rows)), weights
        )


@pytest.mark.slow
def test_a_llama_trains_as_transformers_does_with_the_factors_hooked_in():
    from transformers import AutoModelForCausalLM

    arms = {kernels: settings_of("adamw") | {"run.kernels": kernels} for kernels in ("fused", "plain")}
    folders = sweep_arms(PLAIN | LLAMA, arms | {"start": {"optim.lr": 0}})
    hugging_face(folders["start"], "config")
    model = AutoModelForCausalLM.from_pretrained("config")
    model.load_state_dict(load_file(folders.pop("start") / "model.safetensors"))
    for layer in model.model.layers:
        layer.self_attn.scaling = 1 / 8
        for last in (layer.self_attn.o_proj, layer.mlp.down_proj):
            last.register_forward_hook(lambda _, __, output: output / D)
    weights = dict(model.named_parameters())
    losses = descend(
        torch.optim.AdamW(groups(weights, "adamw")),
        lambda rows: F.cross_entropy(model(rows[:, :-1]).logits.flatten(0, 1) / W, rows[:, 1:].flatten()),
    )
    for folder in folders.values():
        assert_trained_alike(folder, losses, weights)


@pytest.mark.slow
def test_dilocos_outer_step_is_not_scaled_again():
    arms = {
        "start": {"optim.lr": 0},
        "diloco": settings_of("adamw") | strategy("diloco") | {"diloco.every": 2},
    }
    folders = sweep_arms(PLAIN, arms)
    weights, master = (load_weights(folders["start"] / "model.safetensors") for _ in range(2))
    optimizer, sync, losses = torch.optim.AdamW(groups(weights, "adamw")), diloco(2, master=master), []
    for step in range(4):
        losses += descend(optimizer, lambda _, s=step: completep_loss(weights, batch_of(s, 0, 1)), steps=1)
        sync(step + 1, [weights])
    assert_trained_alike(folders["diloco"], losses, weights)


@pytest.mark.slow
def test_muon_demo_and_qhadamw_scale_their_first_step():
    muon = {"optim.kind": "muon", "optim.weight-decay": 0}
    rules = {
        "muon": (muon, 1),
        "matched": (muon | {"optim.adjust-lr": "match-rms-adamw"}, W**-0.5),
        "demo": (strategy("demo"), 1 / W),
        "qhadamw": ({"optim.kind": "qhadamw", "optim.weight-decay": 0}, 1 / W),
    }
    arms = {}
    for base in (24, 32):
        arms[f"start-{base}"] = {"model.base-width": base, "optim.lr": 0}
        arms |= {f"{name}-{base}": {"model.base-width": base} | rule[0] for name, rule in rules.items()}
    weights = {name: read(out) for name, out in sweep_arms(PLAIN | {"run.steps": 1}, arms).items()}

    def moved(name, base, weight):
        key = f"weights/transformer.{weight}.weight"
        return np.linalg.norm(weights[f"{name}-{base}"][key] - weights[f"start-{base}"][key])

    for name, (_, factor) in rules.items():
        assert moved(name, 24, "h.1.mlp.c_fc") / moved(name, 32, "h.1.mlp.c_fc") == pytest.approx(
            factor, 0.03
        )
        assert moved(name, 24, "wpe") / moved(name, 32, "wpe") == pytest.approx(1, 0.03)


@pytest.mark.slow
def test_an_export_has_the_runs_loss_in_transformers():
    from transformers import AutoModelForCausalLM

    arms = {
        "gpt": {},
        "unbiased": {"model.bias": "false"},
        "llama": LLAMA | {"model.attention-bias": "all", "model.mlp-bias": "true", "model.tie": "true"},
        "qwen3": LLAMA | {"model.qk-norm": "true", "model.head-size": 6},
    }
    for name, folder in sweep_arms(
        PLAIN | {"optim.lr": 0.03, "run.steps": 12, "eval.examples": "all"}, arms
    ).items():
        hugging_face(folder, name)
        logits = AutoModelForCausalLM.from_pretrained(name)(VAL[:, :-1]).logits
        loss = F.cross_entropy(logits.flatten(0, 1), VAL[:, 1:].flatten()).item()
        assert loss == pytest.approx(read(folder)["eval/global_loss"][-1], abs=1e-5), name


def stream_sizes(model, shapes):
    """The root mean square of the last residual stream after five steps. The first shape is the base."""
    from transformers import AutoModelForCausalLM

    arms = {
        f"{kind}-{width}-{layers}": {"model.parametrisation": kind, "model.width": width}
        | {"model.layers": layers, "model.heads": width // 16}
        for kind in ("completep", "standard")
        for width, layers in shapes
    }
    shared = TINY | {
        "model.kind": model,
        "model.dropout": 0,
        "run.steps": 5,
        "optim.lr": 0.004,
        "data.batch": 16,
    }
    shared |= {"model.base-width": shapes[0][0], "model.base-layers": shapes[0][1]}
    sizes = {"completep": [], "standard": []}
    for name, folder in sweep_arms(shared | {"eval.examples": 1, "checkpoint.final": "false"}, arms).items():
        hugging_face(folder, name)
        body, found = AutoModelForCausalLM.from_pretrained(name).base_model, sizes[name.partition("-")[0]]
        last_norm = body.ln_f if model == "gpt" else body.norm
        last_norm.register_forward_pre_hook(
            lambda _, x, to=found: to.append(x[0].square().mean().sqrt().item())
        )
        body(TRAIN[:4, :-1])
    return sizes


@pytest.mark.slow
@pytest.mark.parametrize("model", ["gpt", "llama"])
@pytest.mark.parametrize(
    "shapes",
    [[(32, 2), (64, 2), (128, 2), (256, 2)], [(64, 2), (64, 4), (64, 8), (64, 16)]],
    ids=["width", "depth"],
)
def test_the_coordinate_check(model, shapes):
    sizes = stream_sizes(model, shapes)
    assert max(sizes["completep"]) < 1.5 * min(sizes["completep"])
    assert sizes["standard"][-1] > 4 * sizes["standard"][0]


@pytest.mark.slow
def test_every_strategy_learns():
    arms = {kind: strategy(kind) for kind in ALL_STRATEGIES | FEDERATED_STRATEGIES}
    for kind, folder in sweep_arms(TINY | COMPLETEP | {"run.nodes": 2}, arms).items():
        losses = read(folder)["eval/global_loss"]
        assert losses[-1] < losses[0], kind


@pytest.mark.slow
def test_a_run_resumes_branches_and_is_scored_with_its_own_factors():
    whole = trained("whole", COMPLETEP)
    train("parts", COMPLETEP | {"run.stop-after": 4, "checkpoint.at": 4}, code=75)
    assert_same_bits(trained("parts", COMPLETEP | {"checkpoint.at": 4}), whole)
    assert_close(trained("branch", {"run.from": "parts@4"}), whole, 0, prefixes=("weights/",))
    assert trained("again", {"model.init": "whole"})["eval/global_loss"][0] == whole["eval/global_loss"][-1]
    assert f"{whole['eval/global_loss'][-1]:.6f}" in skerry("eval", "whole").stdout
    exact = COMPLETEP | {"model.dropout": 0}
    assert_close(trained("device", exact | TEST_DEVICE), cpu := trained("cpu", exact), 1e-4)
    assert_close(trained("bf16", exact | {"run.precision": "bf16"}), cpu, 2e-2)


@pytest.mark.slow
def test_a_python_optimizer_can_follow_the_factors():
    Path("mine.py").write_text("""
from skerry.plugin import optimizer

@optimizer("mine")
class Mine:
    follows_scaling = True

    def __init__(self, setup):
        self.slots = [(slot, setup.scaling[slot.name]) for slot in setup.layout]

    def step(self, params, grads, lr):
        for slot, scaling in self.slots:
            slot.view(params).sub_(slot.view(grads), alpha=lr * scaling.step / scaling.gradient)
""")
    shared = PLAIN | {"run.plugin": "mine.py", "optim.lr": 0.1}
    folders = sweep_arms(shared, {kind: {"optim.kind": kind} for kind in ("mine", "sgd")})
    assert_close(read(folders["mine"]), read(folders["sgd"]), 1e-6, prefixes=("weights/",))


@pytest.mark.slow
def test_what_would_lose_the_factors_is_refused():
    train("scaled", COMPLETEP | {"run.steps": 1})
    train("standard", {"run.steps": 1})
    Path("sign.py").write_text(
        "from skerry.plugin import optimizer\n\n@optimizer('sign')\nclass Sign:\n"
        "    def step(self, params, grads, lr):\n        params -= lr * grads.sign()\n"
    )
    for options, remedy in [
        ({"model.base-width": 64}, "unless model.parametrisation is completep"),
        ({"model.init": "scaled", "model.base-width": 64}, "leave model.base-width out"),
        ({"model.init": "standard", "model.parametrisation": "completep"}, "leave model.parametrisation out"),
        ({"model.init": "scaled", "model.factory": f"{ROOT}/examples/model.py:make"}, "--hf FOLDER"),
        (COMPLETEP | {"run.plugin": "sign.py", "optim.kind": "sign"}, "the optimizer sign would ignore"),
    ]:
        assert remedy in train("refused", options, code=2).stderr
