"""Ladders of real runs, from the study to the plan."""

import math
from dataclasses import replace
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import skerry
from harness import ROOT, call, results, train, trained, words, write_study
from harness import skerry as program

STUDY = f"""
[run]
nodes = 2
threads = 1
tokens-per-weight = 4

[model]
parametrisation = completep
base-width = 32
layers = 1
context = 16

[data]
train = {ROOT}/data/sample.txt
global-batch = 16

[optim]
lr = 0.01

[schedule]
kind = cosine

[eval]
every = 0
examples = 256

[grid]
model.width, model.heads = 12, 1 | 16, 1 | 24, 2 | 32, 2 | 48, 3
diloco.every = 2, 5
run.seed = 1, 2

[arm central]

[arm diloco]
strategy.kind = diloco
diloco.momentum = 0.5
"""
METHODS = ["central", "diloco,diloco.every=2", "diloco,diloco.every=5"]
LARGE = {"plan.parameters": 60_000, "run.nodes": 2, "data.batch": 8, "model.context": 16}


@pytest.fixture(scope="module")
def ladder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ladder")
    (folder / "ladder.ini").write_text(STUDY)
    program("sweep", "ladder.ini", cwd=folder)
    return folder / "runs/ladder"


def extrapolate(source):
    return skerry.extrapolate(source, 60_000, quiet=True).set_index("method")


def plan(*configs, **changes):
    return skerry.plan(*configs, options=LARGE | changes, quiet=True)


def test_tokens_per_weight_sets_the_length_and_can_be_raised():
    def steps(ratio):
        return math.ceil(ratio * 27_936 / (4 * 16))

    assert len(trained("run", {"run.steps": "none", "run.tokens-per-weight": 0.02})["train/step"]) == steps(
        0.02
    )
    assert len(trained("run", {"run.steps": "none", "run.tokens-per-weight": 0.05})["train/step"]) == steps(
        0.05
    )
    assert len(trained("capped", {"run.tokens": 128, "run.tokens-per-weight": 20})["train/step"]) == 2
    assert (
        "run.tokens-per-weight"
        in train("long", {"run.steps": "none", "run.tokens-per-weight": 1e300}, code=2).stderr
    )


@pytest.mark.slow
def test_runs_give_what_a_table_of_their_losses_gives(ladder):
    runs = skerry.load_all(ladder)
    rows = [
        {
            "method": run.name.partition(",")[0],
            "diloco.every": run.config.get("diloco.every", ""),
            "parameters": sum(weight.size for weight in run.weights().values()),
            "seed": run.seed,
            "loss": run["eval/global_loss"].item(-1),
        }
        for run in runs
    ]
    found = extrapolate(ladder)
    assert list(found.index) == METHODS
    assert list(found["baseline"]) == ["", "central", "central"]
    of_table = skerry.extrapolate(pd.DataFrame(rows), 60_000, baseline="central", quiet=True)
    pd.testing.assert_frame_equal(found, of_table.set_index("method"), rtol=1e-5)
    assert set(skerry.compare(runs)["parameters"]) == {row["parameters"] for row in rows}
    assert f"{rows[0]['parameters']:,}" in skerry.readable(skerry.compare(runs))["weights"].tolist()


@pytest.mark.slow
def test_a_rung_that_diverged_or_has_not_finished_does_not_count_as_a_result(ladder):
    *runs, last = skerry.load_all(ladder)
    found = extrapolate([*runs, replace(last, attributes=last.attributes | {"status": "diverged"})])
    assert found["loss"].isna().tolist() == [False, False, True]
    assert f"{last.name} diverged" in found["note"].iloc[-1]
    with pytest.warns(UserWarning, match="has not trained to its end"):
        found = extrapolate([*runs, replace(last, attributes=last.attributes | {"status": "stopped"})])
    pd.testing.assert_frame_equal(found, extrapolate(runs))
    with pytest.warns(UserWarning, match="goes through its data"):
        extrapolate([replace(run, inputs=run.inputs | {"data.examples": "9000-9-0"}) for run in runs])


@pytest.mark.slow
def test_best_keeps_a_setting_for_each_size(ladder):
    results("extrapolate", ladder, "--to", "60k", "--best", "--csv", "out.csv")
    assert pd.read_csv("out.csv")[["method", "rungs"]].values.tolist() == [["central", 5], ["diloco", 5]]


@pytest.mark.slow
def test_a_plan_has_the_ladders_losses_for_its_methods_alone(ladder):
    table = plan(**{"plan.ladder": ladder, "network.node-price": 2})
    covered = table[table["loss"].notna()].set_index("method").loc[METHODS]
    assert len(covered) == table["loss"].count()
    assert list(covered["strategy"] + " " + covered["setting"]) == [
        "ddp ",
        "diloco every 2",
        "diloco every 5",
    ]
    columns = ["loss", "low", "high", "gap_percent", "gap_low", "gap_high"]
    np.testing.assert_allclose(covered[columns], extrapolate(ladder)[columns], rtol=1e-9)
    assert table["strategy"].tolist().count("diloco") == 3  # the default period has no loss
    assert covered["tokens"].tolist() == pytest.approx([4 * 60_000] * 3, 0.05)
    alone = plan(
        **{"strategy.kind": "diloco", "diloco.every": 5, "run.tokens": int(covered["tokens"].iloc[2])}
    )
    assert alone["seconds"].item() == covered["seconds"].iloc[2]
    (ax,) = skerry.plot.plan(table).axes
    points = np.concatenate([line.get_xydata() for line in ax.lines])
    np.testing.assert_allclose(points, table.loc[table["loss"].notna(), ["seconds", "loss"]] / [86_400, 1])
    assert len(skerry.plot.plan(table.assign(fits=table["strategy"] != "ddp")).axes[0].lines) == 2


@pytest.mark.slow
def test_a_plan_says_why_a_row_has_no_loss(ladder):
    arms = {
        "same": "",
        "nodes": "run.nodes = 4",
        "codec": "diloco.codec = bf16",
        "muon": "optim.kind = muon",
        "corrupt": "failures.corrupt = 1:nan",
        "longer": "run.tokens-per-weight = 40",
        "larger": "plan.parameters = 8e9",
        "central": "strategy.kind = ddp\nrun.nodes = 8",
    }
    shared = LARGE | {"plan.ladder": ladder, "strategy.kind": "diloco", "diloco.every": 5}
    lines = [f"{key} = {value}" for key, value in shared.items()]
    Path("plan.ini").write_text(
        "\n".join([*lines, *(f"[arm {name}]\n{text}" for name, text in arms.items())])
    )
    printed = program("plan", "plan.ini", "--csv", "plan.csv").stdout
    assert set(pd.read_csv("plan.csv").dropna(subset="loss")["setting"]) == {"same", "central"}
    for name, reason in [
        ("nodes", "run.nodes = 2"),
        ("codec", "diloco.codec = none"),
        ("muon", "optim.kind = adamw"),
        ("corrupt", "the default failures.corrupt"),
        ("longer", "set run.tokens to 2.4e+05"),
        ("larger", "reach no further"),
    ]:
        assert reason in printed.partition(f"no loss for diloco ({name}): ")[2].splitlines()[0]
    results("plot", "plan", "plan.csv", "--out", "plan.svg")
    assert "diloco (same)" in Path("plan.svg").read_text()
    assert "does not exist" in program("plan", "plan.ini", "--plan.ladder", "gone", code=2).stderr


@pytest.mark.slow
def test_a_plan_takes_a_table_by_its_names_and_columns():
    rows = [
        (method, nodes, size, (2 + 9 * size**-0.2) * (1 + nodes / 100))
        for method, nodes in [("Data-Parallel", 1), ("diloco", 2), ("diloco", 4)]
        for size in (2000, 4000, 8000, 16_000)
    ]
    pd.DataFrame(rows, columns=["method", "replicas", "parameters", "loss"]).to_csv("ladder.csv", index=False)
    losses = plan(**{"plan.ladder": "ladder.csv"}).dropna(subset="loss").set_index("strategy")["loss"]
    expected = 2 + 9 * 60_000**-0.2
    assert losses.to_dict() == pytest.approx({"ddp": 1.01 * expected, "diloco": 1.02 * expected}, 1e-6)
    diloco = {"plan.ladder": "ladder.csv", "strategy.kind": "diloco"}
    Path("empty.ini").write_text("[study]\n")
    assert plan("empty.ini", **diloco, **{"grid.diloco.every": [5, 500]})["loss"].isna().all()
    table = plan(
        "empty.ini", **diloco, **{"grid.run.nodes, diloco.codec": [(2, "none"), (3, "none"), (4, "bf16")]}
    )
    assert table.sort_values("nodes")["loss"].notna().tolist() == [True, False, False]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the best .* is at an end")
def test_the_tuner_searches_the_small_rungs_and_carries_their_settings_up():
    grid = "model.width, model.heads = 32, 2 | 8, 1 | 16, 2\nrun.nodes = 1, 2\nrun.seed = 1"
    write_study(f"[tune]\nbudget = 2\nup-to = 10k\n[range]\noptim.lr = 1e-3 .. 0.1 log\n[grid]\n{grid}\n")
    found = skerry.tune("study.ini", options={"model.parametrisation": "completep"}, quiet=True)
    names = {
        (width, nodes): f"model.width={width},model.heads={min(2, width // 8)},run.nodes={nodes}"
        for width in (8, 16, 32)
        for nodes in (1, 2)
    }
    assert found.carried == {names[32, nodes]: names[16, nodes] for nodes in (1, 2)}
    assert set(found.trials["method"]) == set(names.values()) - found.carried.keys()
    rates = {run.label: run.config["optim.lr"] for run in found}
    for large, small in found.carried.items():
        assert rates[large] == rates[small] == found.settings[small]["optim.lr"]
        assert f"(carried from {small})" in repr(found)
    # The winners' runs make a ladder of two methods, whatever rate each rung has.
    with pytest.raises(skerry.InputError, match=r"ddp,run\.nodes=1; ddp,run\.nodes=2: 3 rungs are too few"):
        skerry.extrapolate(found, 1e5)
    with pytest.raises(skerry.InputError, match=r"raise tune\.up-to"):
        skerry.tune("study.ini", options={"tune.up-to": 100, "run.out": "other"}, quiet=True)


def test_the_example_studies_expand():
    for name, runs in [("ladder", 30), ("rates", 44)]:
        listed = call(["skerry", "sweep", ROOT / f"configs/ladder/{name}.ini", "--list"]).stdout
        assert len(listed.splitlines()) == runs


@pytest.mark.slow
def test_the_notebook_runs_on_a_small_ladder(ladder):
    Path("configs").symlink_to(ROOT / "configs")
    Path("runs").mkdir()
    Path("runs/ladder").symlink_to(ladder)
    larger = {"model.width": 56, "model.heads": 4, "run.seed": 3, "run.out": "runs/held-out"}
    program("sweep", ladder.parents[1] / "ladder.ini", *words(larger))
    notebook = nbformat.read(ROOT / "analysis/notebooks/5-from-small-runs-to-a-large-one.ipynb", as_version=4)
    (folder := Path("analysis/notebooks")).mkdir(parents=True)
    nbclient.execute(notebook, cwd=str(folder.resolve()), timeout=300)
    shown = [str(cell.outputs) for cell in notebook.cells if cell.cell_type == "code"]
    assert sum("image/png" in text for text in shown) == 2
    assert "NaN" not in shown[2]
    assert "reach no further" in shown[-1]
