"""Branches in the analysis. Each is cut from an unbroken run, whose tables it must then repeat."""

import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import skerry
from harness import MODEL_BYTES, read, results, ring, strategy, train
from skerry import plot
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def copy_rows(source, target, is_kept):
    target.attrs.update(source.attrs)
    for name, item in source.items():
        if name in ("data", "ranks", "trunk") or isinstance(item, h5py.Dataset):
            source.copy(name, target)
            continue
        for key, values in item.items():
            has_rows = not key.endswith(("node", "_entry"))
            target[f"{name}/{key}"] = values[()][is_kept(item["step"][()])] if has_rows else values[()]
            if "entries" in values.attrs:
                target[f"{name}/{key}"].attrs["entries"] = values.attrs["entries"]


def graft(trunk, later, step, out, first_evaluation=None):
    """Writes a branch that has the rows of `trunk` up to `step`, and then those of `later`."""
    Path(out).mkdir(parents=True)
    with (
        h5py.File(f"{trunk}/metrics.h5") as parent,
        h5py.File(f"{later}/metrics.h5") as own,
        h5py.File(f"{out}/metrics.h5", "w") as branch,
    ):
        copy_rows(own, branch, lambda steps: steps > step)
        branch.pop("trunk", None)
        copy_rows(parent, branch.create_group("trunk"), lambda steps: steps <= step)
        branch.attrs["branch_step"] = str(step)
        branch["config"][()] = own["config"][()].replace(
            b"[run]\n", f"[run]\nfrom = {trunk}@{step}\n".encode()
        )
        for name in own["eval"] if first_evaluation is not None else []:
            del branch[f"eval/{name}"]
            branch[f"eval/{name}"] = own[f"eval/{name}"][first_evaluation:]
    return skerry.load(out)


@pytest.mark.slow
@pytest.mark.parametrize(("step", "first_evaluation"), [(4, None), (4, 1), (5, None)])
def test_a_branch_that_changes_nothing_has_the_unbroken_runs_tables(study, step, first_evaluation):
    whole = skerry.load(study / "diloco,run.seed=1")
    once = graft(whole.folder, whole.folder, step, "once", first_evaluation)
    twice = graft("once", whole.folder, 9, "twice")
    assert [part.last_step for part in twice.lineage] == [step, 9, 12]
    assert list(once["train/loss"].step) == list(range(step + 1, 13))
    for branch in [once, twice]:
        pd.testing.assert_frame_equal(branch.steps, whole.steps)
        pd.testing.assert_frame_equal(branch.evaluations, whole.evaluations)
        for target in whole.evaluations["global_loss"]:
            ours, theirs = (skerry.compare(run, target).drop(columns="arm") for run in [branch, whole])
            pd.testing.assert_frame_equal(ours, theirs)
    bars = [plot.timeline(run, first_step=11).axes[0].collections[1].get_paths() for run in [twice, whole]]
    np.testing.assert_allclose(*([bar.vertices for bar in each] for each in bars))
    with pytest.raises(skerry.InputError, match="only metrics"):
        once.trunk.weights()


def test_a_branch_with_no_step_of_its_own_stands_at_the_branch_step(study):
    whole = skerry.load(study / "ddp,run.seed=1")
    branch = graft(whole.folder, whole.folder, 12, "branch")
    assert branch.last_step == 12
    pd.testing.assert_frame_equal(branch.evaluations, whole.evaluations)


def test_branches_are_one_arm_if_their_trunks_and_branch_steps_agree(study):
    for name, trunk, step in [("a", "ddp", 4), ("b", "ddp", 8), ("c", "slow", 4)]:
        for seed in [1, 2]:
            graft(
                study / f"{trunk},run.seed={seed}",
                study / f"diloco,run.seed={seed}",
                step,
                f"runs/{name}-{seed}",
            )
    table = skerry.compare("runs").set_index("arm")
    assert table["seeds"].to_dict() == {"a": 2, "b": 2, "c": 2}
    assert list(table["bytes"] / MODEL_BYTES) == [4 + 3, 8 + 2, 3]
    assert skerry.tidy("runs")["run.from"].nunique() == 3


def test_plots_and_exports_show_the_trunk_and_the_branch_point(study):
    trunk, later = study / "ddp,run.seed=1", study / "diloco,run.seed=1"
    branch = graft(trunk, later, 9, "branch")
    losses = [*read(trunk)["eval/global_loss"][:3], read(later)["eval/global_loss"][3]]
    (ax,) = plot.loss(branch, "tokens").axes
    arm, grey, point = ax.lines
    assert (list(arm.get_ydata()), list(grey.get_ydata())) == (losses[1:], losses[1:3])
    assert point.get_xdata()[0] == 9 * 192
    assert [text.get_text() for text in ax.get_legend().texts] == ["branch", "trunk", "branch point"]
    *_, grey, point = plot.node_losses(branch).axes[0].lines
    np.testing.assert_array_equal(grey.get_ydata(), read(trunk)["train/loss"][:9, 2])
    assert point.get_xdata()[0] == 9
    assert "No plot" not in skerry.report(branch)

    skerry.export.tensorboard("branch", "logs")
    events = EventAccumulator("logs/branch").Reload().Scalars("eval/global_loss")
    np.testing.assert_allclose([event.value for event in events], losses, rtol=1e-6)


def test_only_the_program_retimes_a_branch_and_is_told_only_what_changes(study, monkeypatch):
    whole = study / "ddp,run.seed=1"
    branch = graft(whole, whole, 4, "branch")
    shutil.copytree("branch", "retimed")
    with h5py.File("retimed/metrics.h5", "r+") as metrics:
        for path in ["time/simulated", "trunk/time/simulated"]:
            metrics[path][:] = 2 * metrics[path][()]
    Path("bin").mkdir()
    monkeypatch.setenv("PATH", str(Path("bin").resolve()))
    with pytest.raises(skerry.InputError, match="has a trunk, so only the program"):
        skerry.retime(branch, latency="1s")
    Path("bin/skerry").write_text(
        f"#!{sys.executable}\nimport shutil, sys\n"
        "open('flags', 'w').write(' '.join(sys.argv[3:-2]))\nshutil.copytree('retimed', sys.argv[-1])\n"
    )
    Path("bin/skerry").chmod(0o755)
    (slower,) = skerry.retime(branch, latency="1s")
    assert Path("flags").read_text() == "--network.latency 1s"
    np.testing.assert_array_equal(slower.steps["simulated"], 2 * read(whole)["time/simulated"])


def test_retiming_warns_that_an_end_at_a_time_does_not_move(study):
    shutil.copytree(study / "ddp,run.seed=1", "run")
    assert skerry.load("run").end_reason == "steps"
    with h5py.File("run/metrics.h5", "r+") as metrics:
        metrics.attrs["end_reason"] = "time"
        metrics["config"][()] = metrics["config"][()].replace(b"steps = 12", b"steps = none")
    with pytest.warns(UserWarning, match="keeps its last step"):
        assert list(skerry.compare(skerry.retime("run", latency="1s"))["steps"]) == [12]


def real_branch(name, kind, seed=1, options=None):
    shared = {"run.nodes": 2, "run.seed": seed, "schedule.kind": "constant", "eval.every": 3}
    shared |= {"network.bandwidth": "1Mbit/s", "network.latency": "20ms", "network.step-time": "0.1s"}
    train(f"trunks/{name}", shared | {"run.steps": 6} | (options or {}))
    train(
        f"runs/{name}",
        shared | strategy(kind) | {"run.from": f"trunks/{name}", "run.steps": 12} | (options or {}),
    )
    return skerry.load(f"runs/{name}")


@pytest.mark.slow
def test_a_branch_counts_from_its_branch_point_on_any_network():
    runs = [real_branch(f"mine-{seed}", "diloco", seed, {"network.node-price": 3600}) for seed in [1, 2]]
    counted = skerry.from_branch(runs)
    seconds = 0.6 + 2 * ring(2)
    (row,) = skerry.compare(counted).to_dict("records")
    assert (row["seeds"], row["from_step"], row["steps"], row["tokens"]) == (2, 6, 12, 6 * 128)
    assert [row["simulated_s"], row["sent_bytes"], row["cost"]] == pytest.approx(
        [seconds, 2 * MODEL_BYTES, 2 * seconds]
    )
    wall = read("runs/mine-1")["time/wall"][-1] - read("trunks/mine-1")["time/wall"][-1]
    assert counted[0].steps["wall"].iloc[-1] == pytest.approx(wall)

    by_time, by_bytes = plot.loss(counted, ["simulated", "bytes"]).axes
    (line,) = by_time.lines
    np.testing.assert_allclose(line.get_xdata(), [0, seconds / 2, seconds])
    np.testing.assert_allclose(by_bytes.lines[0].get_xdata(), [np.nan, MODEL_BYTES, 2 * MODEL_BYTES])
    assert "since the branch point" in by_time.get_xlabel()

    loss = runs[0].evaluations["global_loss"][9]
    assert skerry.compare(counted[0], loss)["seconds_to_target"][0] == pytest.approx(seconds / 2)
    assert skerry.compare(counted[0], within=f"{0.6 * seconds}s")["loss_within"][0] == loss
    assert skerry.compare(counted[0], 100)["seconds_to_target"][0] == 0  # which the trunk had reached
    slower = 0.6 + 2 * ring(2, latency=1)
    assert skerry.retime(counted[0], latency="1s")[0].steps["simulated"][12] == pytest.approx(slower)

    table = results("table", "runs", "trunks", "--from-branch", "--network.latency", "1s", "--csv", "a.csv")
    assert "are not branches, and still count from step 0: trunks/mine" in table.stderr
    written = pd.read_csv("a.csv")
    assert list(written["from_step"]) == [6, 0]
    assert list(written["simulated_s"]) == pytest.approx([slower, 6 * (0.1 + ring(2, latency=1))])
    assert "none of these runs is a branch" in results("table", "trunks", "--from-branch", code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "rows", "moment"), [("async-diloco", "arrivals", "replied"), ("federated", "cohorts", "began")]
)
def test_rounds_are_timed_from_the_branch_point_too(kind, rows, moment):
    whole = real_branch("mine", kind)
    (run,) = skerry.from_branch(whole)
    origin_s = read("trunks/mine")["time/simulated"][-1]
    assert run.steps["simulated"][12] == pytest.approx(read("runs/mine")["time/simulated"][-1] - origin_s)
    assert run.steps["sent_bytes"][12] == pytest.approx(read("runs/mine")["traffic/sent"].sum(axis=0).mean())
    assert getattr(run, rows)[moment].min() == pytest.approx(0, abs=1e-9)
    ours, theirs = (plot.timeline(each).axes[0].dataLim.intervalx for each in (run, whole))
    np.testing.assert_allclose(ours, theirs - origin_s, atol=1e-9)
    assert "No plot of loss" not in skerry.report(run, 100)
