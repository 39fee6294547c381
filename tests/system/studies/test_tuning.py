"""skerry-tune: its study files, its pruning, and whole searches against plain runs and a grid."""

import os
import re
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skerry
from harness import (
    ALL_STRATEGIES,
    FEDERATED_STRATEGIES,
    ROOT,
    assert_same_bits,
    call,
    read,
    steps_done,
    train,
    wait_for,
    write_study,
)
from skerry.comparing.goals import Goal
from skerry.tuning.defaults import DEFAULT_RANGES, default_ranges
from skerry.tuning.methods import Methods, Span
from skerry.tuning.program import Program
from skerry.tuning.ranges import Choices, Interval
from skerry.tuning.study_file import StudyFile
from skerry.tuning.trial import Result, Trial


def study_file(text, options=None, **keywords):
    Path("study.ini").write_text(text, **keywords)
    return StudyFile(Path("study.ini"), options or {})


def test_the_tuner_takes_only_its_own_lines_and_later_sources_win():
    text = """[Tune] ; a remark
  Target_Accuracy: "0.9"
[range]
optim.lr = 1e-4..1e-2 LOG  # a comment
data.batch = 2 .. 16
[optim]
lr = 1
[arm a b]
optim.lr = 0.1
range.network_free.list = 1,2 | 3
[arm c]
from = a b@4
"""
    study = study_file(text, {"range.data.batch": [4, 8], "run.steps": 9}, encoding="utf-16", newline="\r\n")
    assert (study.goal, study.options) == (Goal(0.9, "accuracy"), {"run.steps": "9"})
    assert study.ranges("a b") == {
        "data.batch": Choices(("4", "8")),
        "network-free.list": Choices(("1,2", "3")),
    }
    assert study.ranges("c")["optim.lr"] == Interval(1e-4, 1e-2, is_log=True, is_whole=False)
    assert (
        study.text(with_trunks=False)
        == "[Tune] ; a remark\n\n[range]\n\n\n[optim]\nlr = 1\n[arm a b]\noptim.lr = 0.1\n\n[arm c]\n\n"
    )
    assert study_file(text, {"tune.within": "2min"}).goal == Goal(within_s=120)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("optim.beta1 = 0 .. 1", r"study.ini:3: .* write 0\.0 \.\. 1\.0"),
        ("optim.eps = 0 .. 0.1 log", "start above 0"),
        ("optim.eps = 0,1 .. 0,5", "LOW .. HIGH"),
        ("optim.eps = 0.1 to 0.5", "LOW .. HIGH"),
        ("optim.lr = 1, 2", "already set at study.ini:2"),
        ("run.steps = 10 .. 99", "cannot be tuned"),
        ("[arm a]\ngrid.optim.lr = 1, 2", "is in a grid"),
        ("[tune]\nbudgte = 3", "use tune.budget$"),
        ("[tune]\ntarget = 2,5", "must be a number"),
        ("[tune]\ntarget = 2\nwithin = 1s", "only one of"),
        ("[arm a]\ntune.budget = 99", "all arms share"),
    ],
)
def test_a_faulty_tuning_is_refused_at_once(lines, message):
    with pytest.raises(skerry.InputError, match=message):
        study_file(f"[range]\noptim.lr = 0.1 .. 0.2\n{lines}\n")


def test_a_trial_is_compared_at_equal_times_and_ends_when_it_cannot_win(study):
    run = skerry.load(study / "ddp,run.seed=1")
    seconds, losses = list(run.evaluations["simulated"]), list(run.evaluations["global_loss"])

    def conduct(goal, *others):
        stops = []
        trial = Trial(Span(0, 12, 4), goal, lambda step: stops.append(step) or run, lambda: others)
        return (result := trial.conduct()).outcome, result.value, stops

    def rival(end_s, change, value):
        progress, scores = np.linspace(0, end_s, 4).tolist(), [loss + change for loss in losses]
        return Result("complete", 12, 1, value, 3, scores[-1], progress, scores)

    assert conduct(Goal(losses[2])) == ("complete", seconds[2], [4, 8])
    assert conduct(Goal(0.1)) == ("not reached", None, [4, 8, 12])
    assert conduct(Goal(losses[3]), rival(seconds[1], 0, seconds[1])) == ("pruned", None, [4])
    assert conduct(Goal(within_s=seconds[2] - 0.01)) == ("complete", losses[1], [4, 8])
    # These two are ahead at equal steps. Only if they take no longer are they ahead at equal times too.
    fast, slow = (rival(factor * seconds[3], -0.01, factor * seconds[3]) for factor in [1, 1.3])
    assert conduct(Goal(losses[3]), fast, fast)[0] == "pruned"
    assert conduct(Goal(losses[3]), slow, slow)[:2] == ("complete", seconds[3])
    assert conduct(Goal(), rival(1, -0.01, 3), rival(1, -0.01, 3)) == ("pruned", None, [4])
    assert (
        conduct(Goal(), *[rival(1, -0.01, 3)] * 3, rival(1, 0.01, 2))[0] == "complete"
    )  # a slow starter leads


def test_a_study_with_no_ranges_gets_those_of_each_method():
    write_study(
        "[run]\nnodes = 2\n[arm ddp]\n[arm gossip]\nstrategy.kind = gossip\noptim.lr = 0.1\n"
        "[arm sites]\nstrategy.kind = site-diloco\ngrid.site-diloco.every = 2, 4\n"
    )
    listed = call(["skerry-tune", "study.ini", "--list"]).stdout.splitlines()[1:]
    assert [re.findall(r"(\S+) = ", line) for line in listed] == [
        ["optim.lr"],
        ["gossip.every"],
        ["optim.lr", "site-diloco.lr"],
    ]
    own = ["skerry-tune", "study.ini", "--list", "--range.optim.clip", "0.1 .. 2.0"]
    assert "gossip.every" not in call(own).stdout
    assert "gossip.every" in call([*own, "--tune.defaults", "true"]).stdout
    assert "nothing to tune" in call(["skerry-tune", "study.ini", "--tune.defaults", "false"], code=2).stderr


def test_default_ranges_suit_the_optimizers_and_the_length_of_the_run():
    usual = dict.fromkeys(["optim.lr", "diloco.lr", "diloco.every"], "1") | {"run.steps": "1000"}
    assert [found.high for found in default_ranges(usual).values()] == [0.02, 100, 1.2]
    other = usual | {"optim.kind": "sgd", "diloco.optimizer": "adam", "run.steps": "40"}
    assert [found.high for found in default_ranges(other).values()] == [1, 10, 0.3]


@pytest.mark.slow
def test_every_strategy_can_run_at_both_ends_of_its_default_ranges():
    kinds = ALL_STRATEGIES | FEDERATED_STRATEGIES
    write_study("[run]\nnodes = 2\n" + "".join(f"[arm {kind}]\nstrategy.kind = {kind}\n" for kind in kinds))
    methods = Methods(Program(StudyFile(Path("study.ini"), {}), 1)).prepare()
    assert {key for method in methods for key in method.ranges} == set(DEFAULT_RANGES)


TWO_METHODS = """
[tune]
budget = 3
[run]
nodes = 2
[grid]
run.seed = 5
[range]
optim.lr = 0.003, 1e30
diloco.every = 2, 4
[arm fixed]
optim.lr = 0.001
[arm diloco]
strategy.kind = diloco
"""


@pytest.mark.slow
def test_a_killed_search_goes_on_to_the_result_of_plain_runs():
    write_study(TWO_METHODS)
    with subprocess.Popen(
        ["skerry-tune", "study.ini"], stdout=subprocess.DEVNULL, env=os.environ | {"TMPDIR": str(Path.cwd())}
    ) as tuner:
        try:
            wait_for(
                lambda: len(list(Path("runs/study/search").glob("trial-*"))) > 1 or tuner.poll() is not None
            )
        finally:
            tuner.kill()
    found = skerry.tune("study.ini", quiet=True)

    trials = found.trials
    assert list(trials["outcome"] == "diverged") == list(trials["optim.lr"] == 1e30)
    assert set(trials["outcome"]) == {"diverged", "complete"}
    assert 2 < trials["cost"].sum() <= 3
    folders = [f"runs/study/search/trial-{number}/diloco,run.seed=0" for number in trials["trial"]]
    assert list(trials["steps"]) == [steps_done(folder) for folder in folders]
    winner = trials.sort_values("value").iloc[0]
    assert found.settings == {"fixed": {}, "diloco": winner[["optim.lr", "diloco.every"]].to_dict()}
    plain = {"run.nodes": 2, "strategy.kind": "diloco"} | found.settings["diloco"]
    for seed, folder in [(0, folders[winner.name]), (5, "runs/study/diloco,run.seed=5")]:
        train(f"plain-{seed}", plain | {"run.seed": seed})
        assert_same_bits(read(folder), read(f"plain-{seed}"))
    for table in [found.table, pd.read_csv("runs/study/best.csv"), skerry.compare("runs/study")]:
        finals = table.set_index("arm")["final_loss"]
        assert (len(finals), finals["diloco"]) == (2, pytest.approx(read("plain-5")["eval/global_loss"][-1]))

    changed = call(["skerry-tune", "study.ini", "--data.batch", 2], code=2).stderr
    assert "data.batch changed" in changed


@pytest.mark.slow
def test_the_programs_messages_name_the_users_file_and_leave_no_copy():
    write_study("[range]\noptim.lr = 0.1, 0.2\n[run]\nstpes = 3\n")
    assert "error: study.ini:6: " in call(["skerry-tune", "study.ini"], code=2).stderr
    write_study("[range]\ndiloco.lr = 0.1, 0.2\n")
    with pytest.raises(skerry.InputError, match="has no effect unless"):
        skerry.tune("study.ini")
    assert sorted(path.name for path in Path().glob("*.*")) == ["base.ini", "study.ini"]
    listed = call(["skerry-tune", ROOT / "configs/studies/tuning.ini", "--list"]).stdout
    assert "fedavg.every = 2 .. 50 log (whole numbers)" in listed


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["equal-nodes", "uneven-sites", "corrupt-node"])
def test_the_comparisons_studies_can_be_tuned(setting):
    listed = call(["skerry-tune", ROOT / f"configs/comparison/{setting}.ini", "--list"]).stdout
    assert "diloco.lr = 0.2 .. 1.2" in listed
    assert ("diloco.every = 3 .. 80 log (whole numbers)" in listed) == (setting != "corrupt-node")


SMALL_PROBLEM = """
[run]
nodes = 2
steps = 120
[model]
layers = 1
width = 16
dropout = 0
[eval]
every = 10
examples = 32
[correlation]
every = 0
[strategy]
kind = diloco
[diloco]
every = 10
"""


@pytest.mark.slow
def test_the_tuner_matches_a_grids_best_with_a_third_of_its_steps():
    write_study(SMALL_PROBLEM)
    axes = {"optim.lr": [0.001, 0.003, 0.01, 0.03, 0.1], "diloco.lr": [0.2, 0.4, 0.6, 0.8, 1.0]}
    grid = skerry.sweep("study.ini", options={f"grid.{key}": axes[key] for key in axes} | {"run.seed": 0})
    winner = min(grid, key=lambda run: run.arrays["eval/global_loss"][-1])
    best = {key: winner.config[key] for key in axes} | {"grid.run.seed": [1, 2, 3], "run.out": "best"}
    finals = [run.arrays["eval/global_loss"][-1] for run in skerry.sweep("study.ini", options=best)]

    ranges = {"range.optim.lr": "0.001 .. 0.1 log", "range.diloco.lr": "0.2 .. 1.0"}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*at an end of its range")
        found = skerry.tune("study.ini", options=ranges | {"tune.budget": 8, "run.out": "tuned"})
    assert found.table["final_loss"][0] <= np.mean(finals) + np.std(finals, ddof=1)
    searched = [steps_done(folder) for folder in Path("tuned/search").glob("trial-*/*")]
    assert sum(searched) <= sum(run.last_step for run in grid) / 3
    assert min(searched) < 120
