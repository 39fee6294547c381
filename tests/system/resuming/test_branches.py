"""Runs that are made longer, and runs that start from another's checkpoint."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import reference
import skerry as package
from harness import (
    ALL_STRATEGIES,
    PARITY,
    assert_close,
    assert_same_bits,
    read,
    skerry,
    snapshot,
    strategy,
    train,
    trained,
    typical,
    write_study,
)
from safetensors.numpy import load_file

ROUGH = {"run.nodes": 3, "failures.script": "1:4-6", "network.jitter": 0.2, "network.step-time": "10ms"}
IN_ORDER = {"data.shuffle": "false", "model.dropout": 0}


def rows_after(run, step):
    """The datasets that go by step, from that step on, and the weights."""
    return {
        path: values if path.startswith("weights/") else values[run[f"{path.split('/')[0]}/step"] > step]
        for path, values in run.items()
        if path.startswith("weights/")
        or (f"{path.split('/')[0]}/step" in run and not path.endswith(("node", "_entry")))
    }


def kept(out):
    return [int(path.name.removeprefix("step-")) for path in sorted(Path(out, "checkpoints").iterdir())]


@pytest.mark.slow
@pytest.mark.parametrize("kind", typical(ALL_STRATEGIES))
def test_an_extension_and_a_branch_that_changes_nothing_equal_the_unbroken_run(kind):
    options = strategy(kind) | ROUGH | {"run.reduce": "exact", "schedule.warmup": 2}
    unbroken = trained("unbroken", options | {"run.steps": 10})
    train("run", options | {"run.steps": 5})
    branch = trained("branch", options | {"run.steps": 10, "run.from": "run"}, ranks=2)
    assert_same_bits(rows_after(branch, 5), rows_after(unbroken, 5))
    assert_same_bits(trained("run", options | {"run.steps": 10}), unbroken)
    assert kept("run") == [5, 10]


@pytest.mark.slow
def test_a_stopped_run_and_other_limits_extend_too_and_a_shorter_run_is_another():
    unbroken = trained("unbroken", {"run.steps": 12})
    train("run", {"run.steps": 6, "run.stop-after": 3}, code=75)
    train("run", {"run.steps": 7})
    tokens = {"run.steps": None, "run.tokens": unbroken["train/tokens"][-1], "checkpoint.final": "false"}
    assert_same_bits(trained("run", tokens), unbroken)
    assert "already finished" in train("run", tokens).stdout
    assert "run.steps was 12 and is now 9" in train("run", {"run.steps": 9}, code=2).stderr


@pytest.mark.slow
def test_a_run_whose_past_would_change_is_left_alone_and_points_to_a_branch():
    wsd = {"schedule.kind": "wsd", "schedule.decay": 0.25, "checkpoint.at": "3,6", "checkpoint.every": 1}
    train("run", wsd)
    assert kept("run") == [3, 5, 6, 7, 8]
    before = snapshot("run")
    error = train("run", wsd | {"run.steps": 16}, code=2).stderr
    assert "step 8 another rate" in error
    assert "--run.from run@7" in error
    assert snapshot("run") == before
    branch = trained("branch", wsd | {"run.steps": 16, "run.from": "run@6"})
    assert_same_bits(rows_after(branch, 6), rows_after(trained("unbroken", wsd | {"run.steps": 16}), 6))

    outer = strategy("diloco") | {"outer-schedule.kind": "linear"}
    train("outer", outer)
    assert "run.from" in train("outer", outer | {"run.steps": 9}, code=2).stderr
    train("bare", {"checkpoint.final": "false"})
    assert "--model.init bare" in train("bare", {"run.steps": 9}, code=2).stderr
    assert (
        "run.from"
        in train("init", {"model.init": "run/checkpoints/step-000000003/node-0.safetensors"}, code=2).stderr
    )


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [2, 4])
def test_ddp_branched_into_diloco_matches_pytorch(nodes):
    start = IN_ORDER | {"model.init": PARITY / "init.safetensors"}
    train("warm", start | {"run.nodes": 2, "run.steps": 4})
    options = (
        IN_ORDER
        | strategy("diloco")
        | {"run.from": "warm", "run.nodes": nodes, "run.steps": 10, "optim.lr": 0.001}
    )
    said = train(
        "branch", options | dict.fromkeys(["model.layers", "model.heads", "model.width"]), ranks=2
    ).stdout
    assert "the state of adamw; the data position" in said
    assert "afresh    the state of diloco, whose master starts from these weights" in said

    losses = reference.ddp_then_diloco(nodes, warm_steps=4, steps=10, every=3, lr=0.001)
    branch = read("branch")
    assert_close(branch, {"train/loss": losses}, 2e-5, ("train/loss",))
    assert list(branch["train/step"]) == [*range(5, 11)]
    assert branch["train/examples"][0] == 4 * (2 * 4 + nodes)
    assert branch["time/simulated"][0] > read("warm")["time/simulated"][-1]


def test_nodes_that_differ_branch_into_ddp_as_one_model():
    train("apart", {"strategy.kind": "local", "run.nodes": 3})
    branch = trained("branch", {"run.from": "apart", "run.nodes": 3, "run.steps": 12})
    assert not branch["correlation/drift"].any()
    assert branch["eval/global_loss"][0] == pytest.approx(read("apart")["eval/global_loss"][-1], abs=1e-6)


@pytest.mark.slow
def test_no_example_is_replayed_along_a_line_of_branches_and_new_data_starts_at_its_beginning():
    """At a rate of 0, a node's loss on a batch of one names the example."""
    still = {"optim.lr": 0, "model.dropout": 0, "data.batch": 1, "strategy.kind": "local"}
    order = trained("whole", still | {"run.steps": 30})["train/loss"].ravel()
    first = trained("first", still | {"run.nodes": 2, "run.steps": 3})
    second = trained("second", still | {"run.nodes": 3, "run.steps": 7, "run.from": "first"})
    third = trained(
        "third",
        still
        | {"run.steps": None, "run.epochs": 30 / len(np.load(PARITY / "train.npy")), "run.from": "second"},
    )
    np.testing.assert_array_equal(
        np.concatenate([run["train/loss"].ravel() for run in (first, second, third)]), order
    )

    other = still | {"data.train": PARITY / "val.npy", "model.vocab": 61}
    said = train("new", other | {"run.from": "first"}).stdout
    assert "the data position, since the data is new" in said
    np.testing.assert_array_equal(read("new")["train/loss"], trained("fresh", other)["train/loss"][:5])
    assert "the order of the examples" in train("seed", still | {"run.from": "first", "run.seed": 1}).stdout


def test_a_branch_on_another_text_keeps_its_trunks_alphabet():
    Path("a.txt").write_text("abcdef" * 100)
    Path("b.txt").write_text("def" * 100)
    on_text = {"data.train": "a.txt", "data.val": None, "model.context": 8}
    train("trunk", on_text | {"run.steps": 60})
    train("branch", on_text | {"data.train": "b.txt", "run.from": "trunk", "run.steps": 61, "optim.lr": 0})
    assert (
        skerry("sample", "branch", "--prompt", "a", "--sample.length", 5, "--sample.temperature", 0).stdout
        == "abcdef\n"
    )


@pytest.mark.slow
def test_a_changed_stage_starts_afresh_as_a_whole():
    train("trunk", strategy("diloco") | {"run.nodes": 2, "run.steps": 7})
    options = {"run.nodes": 2, "run.from": "trunk", "run.steps": 8}
    said = train("codec", options | strategy("diloco") | {"diloco.codec": "int8", "optim.kind": "sgd"}).stdout
    assert "afresh    the state of diloco" in said
    saved = Path("codec/checkpoints/step-000000008")
    np.testing.assert_array_equal(
        load_file(saved / "master.safetensors")["diloco.master"],
        load_file(saved / "node-1.safetensors")["diloco.anchor"],
    )
    # A fragment is due at step 8 for a send at step 6, which this stage never made.
    streaming = trained("streaming", options | strategy("streaming-diloco") | {"run.steps": 10})
    assert list(streaming["streaming-diloco/step"]) == [10]


@pytest.mark.slow
def test_a_branch_resumes_and_notices_another_trunk():
    train("trunk", {"run.steps": 3})
    options = strategy("diloco") | {"run.nodes": 2, "run.from": "trunk"}
    train("branch", options | {"run.stop-after": 5}, code=75)
    shutil.move("trunk", "moved")
    train("trunk", {"run.steps": 3, "optim.lr": 0.1})
    assert "run.from has other contents" in train("branch", options, code=2).stderr
    options["run.from"] = "moved/checkpoints/step-000000003"
    assert_same_bits(trained("branch", options), trained("unbroken", options))


def test_a_branch_on_other_validation_examples_has_only_its_own_scores():
    train("trunk", {"run.steps": 3})
    assert "Finished 8 steps (3 in the trunk)" in train("same", {"run.from": "trunk"}).stdout
    train("other", {"run.from": "trunk", "eval.examples": 2})
    assert list(package.load("same").evaluations.index) == [0, 3, 4, 8]
    assert list(package.load("other").evaluations.index) == [3, 4, 8]


@pytest.mark.slow
def test_a_trunk_that_cannot_serve_is_refused():
    train("trunk", {"run.steps": 4})
    for options, message in [
        ({"run.from": "absent"}, "is no folder"),
        ({"run.from": "trunk@3"}, "only of 4"),
        ({"run.steps": 4}, "include the trunk's"),
        ({"run.stop-at-time": "0.000001ms"}, "includes the trunk's"),
        ({"model.heads": 4}, "model.heads is 4, but run.from"),
        ({"run.out": "trunk"}, "own folder"),
    ]:
        assert message in train("run", {"run.from": "trunk"} | options, code=2).stderr
    file = Path("trunk/checkpoints/step-000000004/node-0.safetensors")
    file.write_bytes(file.read_bytes()[:-1] + b"\x7f")
    assert "is damaged" in train("run", {"run.from": "trunk"}, code=2).stderr


@pytest.mark.slow
def test_retiming_a_branch_retimes_its_trunk():
    slow = {"network.bandwidth": "1Mbit/s", "network.latency": "30ms"}
    for name, network in [("fast", {}), ("slow", slow)]:
        train(f"{name}-trunk", network | {"run.nodes": 2, "run.steps": 3})
        train(name, network | strategy("diloco") | {"run.nodes": 3, "run.from": f"{name}-trunk"})
    (retimed,) = package.retime("fast", bandwidth="1Mbit/s", latency="30ms")
    assert retimed.steps["simulated"].equals(package.load("slow").steps["simulated"])
    assert list(retimed.steps.index) == [*range(1, 9)]
    shares = sum(
        read("slow")[f"time/{share}"] for share in ["computing", "waiting", "communicating", "absent"]
    )
    np.testing.assert_allclose(shares.max(axis=1), read("slow")["time/simulated"])


STUDY = """
[grid]
run.seed = 1, 2
diloco.lr = 0.4, 0.7

[arm warm]
run.steps = 4

[arm ddp]
from = warm

[arm diloco]
from = warm@3
run.nodes = 2
strategy.kind = diloco
diloco.every = 2
"""


@pytest.mark.slow
def test_arms_start_from_another_matched_by_seed():
    write_study(STUDY)
    assert "diloco,run.seed=2,diloco.lr=0.4 (from run 1)" in skerry("sweep", "study.ini", "--list").stdout
    assert "with --only 1" in skerry("sweep", "study.ini", "--only", 3, code=2).stderr
    assert "is planned from step 0" in skerry("sweep", "study.ini", "--dry-run").stdout
    assert "so this plan starts at step 0" in skerry("sweep", "study.ini", "--only", 3, "--dry-run").stdout
    skerry("sweep", "study.ini")
    for seed in [1, 2]:
        unbroken = trained(f"seed{seed}", {"run.seed": seed})
        assert_same_bits(rows_after(read(f"runs/study/ddp,run.seed={seed}"), 4), rows_after(unbroken, 4))
    assert [len(arm.runs) for arm in package.arms("runs/study")] == [2] * 4
    skerry("sweep", "study.ini", "--optim.lr", 0.01, "--overwrite")

    write_study(STUDY.replace("warm@3", "warm@2"))
    assert "kept no checkpoint of it" in skerry("sweep", "study.ini", "--optim.lr", 0.01, code=2).stderr
    with pytest.warns(UserWarning, match="was left out"):
        assert len(package.sweep("study.ini", options={"run.out": "wild", "optim.lr": 1e30}, quiet=True)) == 2

    for wrong, message in [
        ("from = ddp", "an arm above"),
        ("from = warm@9", "has no step 9"),
        ("from = warm\nrun.steps = 4", "must be above"),
    ]:
        write_study(STUDY.replace("from = warm\n", wrong + "\n"))
        assert message in skerry("sweep", "study.ini", code=2).stderr
