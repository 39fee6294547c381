"""With more ranks than nodes, a node's ranks share its batch, and the results stay those of one rank."""

import os
import signal
from pathlib import Path

import pytest
from harness import (
    SUPPORT,
    TEST_DEVICE,
    assert_close,
    assert_same_bits,
    rank_pids,
    read,
    running,
    steps_done,
    strategy,
    train,
    train_arguments,
    trained,
    wait_for,
)

pytestmark = pytest.mark.slow

RESULTS = ("train/", "eval/", "weights/", "correlation/mean", "model/", "updates/loss", "updates/grad_norm")
# SGD keeps rounding errors small, where Adam would blow up those of a gradient near 0.
ONE = {"run.nodes": 1, "optim.kind": "sgd", "optim.lr": 0.1}
PYTHON = ONE | dict.fromkeys(["model.layers", "model.heads", "model.width", "model.dropout"])
TRICKY = PYTHON | {"model.factory": f"{SUPPORT}/team_models.py:tricky"}
ROWS = PYTHON | dict.fromkeys(["data.train", "data.val"]) | {"data.batch": 5}
ROWS |= {"model.factory": f"{SUPPORT}/modules.py:mixture", "data.factory": f"{SUPPORT}/modules.py:rows"}


def compare(options, ranks, *, warning=None):
    """The run on one rank and on several. A team that has shared the work changes some last bit."""
    alone = trained("alone", options)
    done = train("teams", options, ranks=ranks)
    teams = read("teams")
    assert "in teams of" in done.stdout
    assert_close(teams, alone, 1e-5, RESULTS)
    if warning:
        assert warning in done.stderr
        assert_same_bits(teams, alone)
    else:
        assert "rank" not in done.stderr
        # Whole micro-batches are added in the same order as on one rank.
        assert options.get("data.micro-batch") == 2 or any(
            (teams[key] != alone[key]).any() for key in alone if key.startswith("weights/")
        )
        assert_same_bits(
            teams, alone, ignore=(*RESULTS, "correlation/", "diloco/", "async-diloco/", "federated/")
        )


@pytest.mark.parametrize(
    ("options", "ranks"),
    [
        ({"data.batch": 7}, 3),
        ({"data.batch": 7, "data.micro-batch": 3}, 2),
        ({"data.batch": 5, "run.kernels": "plain"}, 3),
        ({"model.kind": "llama", "data.batch": 3}, 2),
        (TEST_DEVICE | {"model.width": 64, "data.batch": 7}, 3),
        (strategy("diloco") | {"run.nodes": 2, "data.batch": "3,5", "failures.corrupt": "1:labels"}, 5),
        (strategy("async-diloco") | {"run.nodes": 2, "network.slowdown": "1,2"}, 4),
        (strategy("federated") | {"run.nodes": 2, "clients.count": 5}, 3),
    ],
    ids=["uneven", "micro-batches", "plain", "llama", "device", "diloco", "arrivals", "cohort"],
)
def test_a_team_has_the_losses_of_one_rank_with_dropout(options, ranks):
    compare(ONE | options, ranks)


@pytest.mark.parametrize(
    "options",
    [
        ROWS | {"data.unscored": "true"},
        ROWS | {"model.loss": "class_weights", "data.form": "dicts"},
        PYTHON | {"model.factory": f"{SUPPORT}/user_measures.py:bigram", "data.batch": 5},
        TRICKY | {"model.trick": "checkpoints"},
        TRICKY | {"model.trick": "dropout", "data.micro-batch": 2},
        TRICKY | {"model.trick": "skips", "optim.weight-decay": 0.5, "optim.momentum": 0.9},
    ],
    ids=["masked", "seen-weights", "series", "checkpoints", "dropout", "skipped-weight"],
)
def test_a_team_has_the_losses_of_one_rank_with_a_python_model(options):
    compare(options, 2)


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        (ONE | {"run.reduce": "exact"}, "run.reduce is exact"),
        (ONE | {"data.batch": 1}, "too small for its 2 ranks"),
        (TRICKY | {"model.trick": "dropout"}, "set data.micro-batch to 2"),
        (TRICKY | {"model.trick": "numpy"}, "set data.micro-batch to 2"),
        (TRICKY | {"model.trick": "mixes"}, "mixes a batch's examples"),
        (TRICKY | {"data.micro-batch": 4}, "data.micro-batch is set"),
        (ROWS | {"model.loss": "sum"}, "not a mean"),
        (ROWS | {"model.parts": "clamped"}, "changes its own weights"),
        (
            ROWS
            | {"model.factory": f"{SUPPORT}/normed.py:model", "data.factory": f"{SUPPORT}/normed.py:data"}
            | {"eval.examples": 0, "eval.every": None},
            "BatchNorm",
        ),
    ],
    ids=["exact", "one-example", "dropout", "numpy", "mixes", "set", "sum", "clamped", "batchnorm"],
)
def test_a_batch_stays_whole_where_sharing_it_would_change_the_results(options, warning):
    compare(options, 2, warning=warning)


def test_a_run_resumes_with_another_team_size():
    options = ONE | strategy("diloco") | {"run.nodes": 2}
    train("run", options | {"run.stop-after": 2}, ranks=4, code=75)
    train("run", options | {"run.stop-after": 5}, code=75)
    assert_close(trained("run", options, ranks=3), trained("alone", options), 1e-5, RESULTS)


def test_a_helpers_error_ends_all_nodes_and_names_its_rank():
    done = train("run", TRICKY | {"run.nodes": 2, "model.trick": "fails"}, ranks=4, code=1)
    assert done.stderr.count("a helper's fault") <= 2
    assert "rank 3 on" in done.stderr
    assert "MPI_ABORT" not in done.stderr


def test_a_signal_to_a_helper_alone_stops_the_run_with_a_checkpoint():
    with running(train_arguments("run", ONE | {"run.steps": "1e9"}), ranks=2) as job:
        wait_for(lambda: steps_done("run") > 0)
        os.kill(rank_pids(job)[1], signal.SIGUSR1)
        assert job.wait(60) == 75
    assert Path(f"run/checkpoints/step-{steps_done('run'):09}").is_dir()
