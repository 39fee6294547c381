"""The Python package: loading, grouping and comparing, against h5py and closed forms."""

import os
import shutil
import statistics
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import skerry
from harness import (
    MODEL_BYTES,
    PARITY,
    ROOT,
    read,
    results,
    ring,
    running,
    steps_done,
    strategy,
    train,
    train_arguments,
    wait_for,
)


def seeds(study, arm):
    return [read(study / f"{arm},run.seed={seed}") for seed in [1, 2, 3]]


def test_a_run_shows_what_h5py_reads():
    train("run", strategy("fedavg") | {"run.nodes": 3, "failures.script": "1:3-4", "run.seed": 7})
    run, raw = skerry.load("run"), read("run")
    assert (run.status, run.nodes, run.seed, run.last_step) == ("finished", 3, 7, 8)
    assert [run.config[key] for key in ["fedavg.every", "optim.lr", "data.shuffle"]] == [2, 0.003, True]
    np.testing.assert_allclose(run.steps["loss"], np.nanmean(raw["train/loss"], axis=1), rtol=1e-6)
    np.testing.assert_allclose(run.steps["bytes"].iloc[-1], raw["comm/bytes"].sum() / 3)
    assert run.evaluations["tokens"].to_dict() == {0: 0, 4: 10 * 64, 8: 22 * 64}
    np.testing.assert_array_equal(run.evaluations["global_loss"], raw["eval/global_loss"])
    np.testing.assert_array_equal(run.node_steps["loss"].unstack(), raw["train/loss"])
    assert run["correlation/matrix"].sel(step=8, node=0, other_node=2) == raw["correlation/matrix"][1, 0, 2]
    assert list(run.tree["fedavg/islands"].sel(step=4).isnull()) == [False, True, False]
    assert {stage: list(steps) for stage, steps in run.syncs.items()} == {
        "fedavg": [2, 4, 6, 8],
        "rejoin": [5],
    }
    weights = run.weights()
    assert len(weights) == sum(key.startswith("weights/") for key in raw)
    np.testing.assert_array_equal(weights["transformer.wte.weight"], raw["weights/transformer.wte.weight"])


@pytest.mark.slow
def test_a_running_run_loads_whole_at_any_moment():
    with running(train_arguments("run", {"run.steps": "1e9", "run.nodes": 2})):
        first = wait_for(lambda: steps_done("run"))
        while (run := skerry.load("run")).last_step == first:
            pass
    assert run.status == "running"
    assert run.steps.notna().all(axis=None)
    assert run.evaluations.notna().all(axis=None)
    assert skerry.compare(run, 0.01)["outcome"][0] == "not yet"
    with pytest.raises(skerry.InputError, match="once it has finished"):
        run.weights()


@pytest.mark.parametrize(
    "sample", sorted(ROOT.glob("tests/data/formats/v*/*")), ids=lambda path: "-".join(path.parts[-2:])
)
def test_every_stored_format_loads(sample):
    run = skerry.load(sample)
    assert run.status == sample.name
    assert skerry.compare(run)["final_loss"][0] == read(sample)["eval/global_loss"][-1]


@pytest.mark.slow
def test_what_cannot_be_read_is_named(study):
    shutil.copytree(study / "ddp,run.seed=1", "run")
    with h5py.File("run/metrics.h5", "r+") as metrics:
        metrics.attrs["format_version"] = 99
    assert "install a later skerry" in results("table", "run", code=2).stderr
    Path("run/metrics.h5").write_bytes(Path("run/metrics.h5").read_bytes()[:3000])
    assert "copy it again" in results("table", "run", code=2).stderr
    assert "does not exist" in results("table", "gone", code=2).stderr
    with pytest.raises(skerry.InputError, match="use load_all"):
        skerry.load(study)


def test_many_runs_make_one_tidy_table(study):
    table = skerry.tidy(study)
    assert table["run"].nunique() == 12
    assert list(table["arm"].unique()) == ["ddp", "diloco", "slow", "wild"]
    assert {"strategy.kind", "optim.lr", "diloco.every"} <= set(table)
    assert "model.width" not in table
    rows = table.query("arm == 'diloco' and seed == 2")
    np.testing.assert_array_equal(rows["global_loss"], seeds(study, "diloco")[1]["eval/global_loss"])
    assert len(skerry.tidy(study, "node_steps").query("arm == 'ddp'")) == 3 * 12 * 3


@pytest.mark.slow
def test_runs_are_grouped_by_their_options_and_not_by_their_names():
    for name, options in {
        "a-1": {"run.seed": 1},
        "a-2": {"run.seed": 2, "checkpoint.keep": 5},
        "a-3": {"run.seed": 3, "optim.lr": 0.1},
        "again": {"run.seed": 1},
    }.items():
        train(f"runs/{name}", options)
    groups = {arm.name: [run.name for run in arm.runs] for arm in skerry.arms(["runs", "runs/a-1"])}
    assert groups == {"a": ["a-1", "a-2"], "a-3": ["a-3"], "again": ["again"]}


def test_the_comparison_has_means_over_seeds_and_charges_for_the_merge(study):
    diloco = seeds(study, "diloco")
    target = max(run["eval/global_loss"][1] for run in diloco)  # step 4, one after a sync
    table = skerry.compare(study, target).set_index("arm")
    assert table["outcome"].to_dict() == {
        "diloco": "reached",
        "ddp": "reached",
        "slow": "not reached",
        "wild": "diverged",
    }
    finals = [float(run["eval/global_loss"][-1]) for run in diloco]
    expected = {
        "final_loss": statistics.mean(finals),
        "final_loss_std": statistics.stdev(finals),
        "bytes": 4 * MODEL_BYTES,
        "tokens_per_s": 12 * 3 * 64 / statistics.mean(run["time/wall"][-1] for run in diloco),
        "seconds_to_target": 4 * 0.1 + 2 * ring(3),
    }
    assert table.loc["diloco", list(expected)].to_dict() == pytest.approx(expected)
    assert table.loc[["slow", "wild"], "seconds_to_target"].isna().all()
    assert np.isnan(table.loc["wild", "final_loss"])


@pytest.mark.slow
def test_the_table_marks_a_rebound_and_an_automatic_step_time():
    train("run", {"optim.lr": 1, "optim.clip": 0})
    losses = read("run")["eval/global_loss"]
    assert losses[-1] > losses[0]
    text = results("table", "run", "--target", losses[0]).stdout
    assert "(rose again)" in text
    assert "Give your own" in text


def test_a_target_that_one_seed_misses_gets_no_time(study):
    best = sorted(run["eval/global_loss"].min() for run in seeds(study, "ddp"))
    row = skerry.compare(study.glob("ddp*"), best[1]).iloc[0]
    assert row["outcome"] == "1 of 3 not reached"
    assert np.isnan(row["seconds_to_target"])


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"eval.examples": 3}, {"data.val-end": 0.5}, {"model.context": 20}])
def test_runs_on_other_validation_examples_get_a_warning(study, change):
    train("other", change)
    for use in [skerry.compare, skerry.plot.loss]:
        with pytest.warns(UserWarning, match="may not compare"):
            use([study, "other"])


@pytest.mark.slow
def test_one_step_time_for_unequal_work_gets_a_warning(study):
    train("other", {"data.batch": 2})
    errors = results("table", study, "other", "--network.step-time", "1s").stderr
    assert "unequal work" in errors
    assert "may not compare" not in errors


def test_arms_never_share_a_name(study):
    runs = skerry.load_all(*study.glob("ddp*"))
    names = [arm.name for arm in skerry.arms([*runs, *runs, *skerry.retime(runs, latency="1s")])]
    assert names == ["ddp,network.latency=20ms (1)", "ddp,network.latency=20ms (2)", "ddp,network.latency=1s"]


def test_each_seed_can_be_ranked_by_the_wall_clock(study):
    runs = seeds(study, "ddp")
    target = max(run["eval/global_loss"][1] for run in runs)
    results(
        "table", *study.glob("ddp*"), "--each-seed", "--clock", "wall", "--target", target, "--csv", "a.csv"
    )
    expected = sorted(run["time/wall"][3] for run in runs)
    assert list(pd.read_csv("a.csv")["seconds_to_target"]) == pytest.approx(expected)


@pytest.mark.slow
def test_the_command_line_gives_the_same_table_as_text_and_csv(study):
    network = ["--network.bandwidth", "100Mbit/s", "--network.slowdown", "1,2,1"]
    text = results("table", study, "--target", 4, *network, "--csv", "new/table.csv").stdout
    expected = skerry.compare(skerry.retime(study, bandwidth="100Mbit/s", slowdown=[1, 2, 1]), 4)
    pd.testing.assert_frame_equal(pd.read_csv("new/table.csv"), expected, check_dtype=False)
    lines = {line.split()[0]: line for line in text.splitlines()}
    assert lines["slow"].endswith("not reached")
    assert lines["wild"].endswith("diverged")
    assert "100Mbit/s, 20.0 ms, 100.0 ms per step, the ideal stack, slowdown 1,2,1" in text
    assert "must end in .csv" in results("table", study, "--csv", "notes.txt", code=2).stderr


def test_an_arm_may_be_named_like_a_part_of_a_run(study):
    names = ["__MACOSX", "checkpoints", "metrics.h5"]
    for name, arm in zip(names, ["ddp", "diloco", "slow"], strict=True):
        shutil.copytree(study / f"{arm},run.seed=1", f"runs/{name}")
    shutil.copytree(ROOT / "tests/data/formats/v1/stopped/checkpoints", "runs/no-metrics/checkpoints")
    assert list(skerry.compare("runs")["arm"]) == names
    for name in names:
        assert skerry.load(f"runs/{name}").name == skerry.load(f"runs/{name}/metrics.h5").name == name


def test_names_stay_text_in_a_csv_and_numbers_stay_numbers(study):
    formulas = ["=1+1", "+a", "-2+3", "@sum(1)", " =1"]
    for name in [*formulas, "-1", "a=-1"]:
        shutil.copytree(study / "ddp,run.seed=1", f"runs/{name}")
    results("table", "runs", "--target=-0.5", "--csv", "a.csv")
    table = pd.read_csv("a.csv")
    assert set(table["arm"]) == {"-1", "a=-1", *(f"'{name}" for name in formulas)}
    assert set(table["target"]) == {-0.5}


@pytest.mark.slow
def test_paths_that_are_not_utf8_reach_every_output():
    latin = os.fsdecode(b"caf\xe9")
    shutil.copy(PARITY / "train.npy", f"{latin}.npy")
    train(latin, {"data.train": f"{latin}.npy", "run.nodes": 2}, errors="replace")
    assert skerry.load(latin).config["data.train"].endswith(".npy")
    strict = {"PYTHONIOENCODING": "utf-8:strict"}
    assert r"caf\xe9" in results("table", latin, "--csv", f"{latin}.csv", env=strict).stdout
    assert list(pd.read_csv(f"{latin}.csv")["arm"]) == [r"caf\xe9"]
    assert r"<summary>caf\xe9" in skerry.report(latin)
    assert skerry.export.tensorboard(latin, "logs") == [r"caf\xe9"]
