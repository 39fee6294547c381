"""A sweep or a search trains its runs in lanes, with the results that each would have alone."""

import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import (
    SUPPORT,
    TEST_DEVICE,
    assert_same_bits,
    call,
    rank_pids,
    read,
    running,
    skerry,
    steps_done,
    train_arguments,
    wait_for,
    words,
    write_study,
)

pytestmark = pytest.mark.slow

TRUNKS_LAUNCH = ("trunk/config", "trunk/inputs", "trunk/time/wall", "trunk/ranks")
SWEEP = ["sweep", "study.ini"]


def seeds(count, more=""):
    write_study(f"[run]\nnodes = 1\n[grid]\nrun.seed = {', '.join(map(str, range(count)))}\n{more}")
    return [f"runs/study/run.seed={seed}" for seed in range(count)]


def ranks_of(folder):
    return len(read(folder)["ranks/host"])


def assert_same_studies(first, second):
    names = sorted(path.name for path in Path(first).iterdir())
    assert names == sorted(path.name for path in Path(second).iterdir())
    for name in names:
        assert_same_bits(read(f"{first}/{name}"), read(f"{second}/{name}"), ignore=TRUNKS_LAUNCH)


def test_runs_share_out_the_ranks_and_have_the_bits_of_that_many():
    folders = seeds(2)
    skerry(*SWEEP, ranks=4)
    assert [ranks_of(folder) for folder in folders] == [2, 2]
    call(["mpirun", "-np", 2, "skerry", *train_arguments("alone", {"run.nodes": 1, "run.seed": 1})])
    assert_same_bits(read(folders[1]), read("alone"))


def test_exact_sums_give_the_same_bits_in_any_lanes():
    seeds(3, "[strategy]\nkind = diloco\n[diloco]\nevery = 3\n")
    options = words({"run.nodes": 3, "run.reduce": "exact"})
    skerry(*SWEEP, *options, "--run.out", "one")
    for ranks in (2, 4):
        skerry(*SWEEP, *options, "--run.out", ranks, ranks=ranks)
        assert_same_studies("one", str(ranks))


def test_the_longest_runs_go_first_and_a_signal_to_one_lane_stops_both():
    arms = "[arm long]\nrun.steps = 1e9\n[arm a]\n[arm b]\nrun.seed = 1\n"
    arms += "[arm c]\nrun.seed = 2\nrun.steps = 1e9\n[arm d]\nrun.seed = 3\nrun.steps = 1e9\n"
    write_study(f"[run]\nnodes = 1\nreduce = exact\n{arms}")
    with running(SWEEP, ranks=2) as job:
        wait_for(lambda: steps_done("runs/study/long") and steps_done("runs/study/c"))
        os.kill(rank_pids(job)[1], signal.SIGUSR1)
        assert job.wait(60) == 75
    listed = [line.split()[1] for line in skerry(*SWEEP, "--list").stdout.splitlines()]
    assert listed == ["stopped", "new", "new", "stopped", "new"]


def test_a_lane_takes_the_next_run_as_soon_as_it_is_free():
    arms = "".join(f"[arm short-{seed}]\nrun.seed = {seed}\n" for seed in range(4))
    write_study(f"[run]\nnodes = 1\nreduce = exact\n[arm long]\nrun.steps = 1e9\n{arms}")
    # The ranks could not share the long run, so each has a lane.
    with running(SWEEP, ranks=2):
        wait_for(lambda: all(steps_done(f"runs/study/short-{seed}") == 8 for seed in range(4)))
        assert "another sweep" in skerry(*SWEEP, ranks=2, code=2).stderr


def test_an_error_stops_the_other_lane_with_a_checkpoint():
    write_study(
        "[run]\nnodes = 1\nreduce = exact\nsteps = 1e9\n[arm good]\n"
        f"[arm bad]\nrun.plugin = {SUPPORT}/team_models.py\nstrategy.stages = optimizer, fails-later\n"
    )
    done = skerry(*SWEEP, ranks=2, code=1)
    assert "error: bad: " in done.stderr
    assert "another run has failed" in done.stdout
    assert list(Path("runs/study/good/checkpoints").glob("step-*"))


def test_branches_wait_for_their_trunks_and_a_diverged_run_holds_nothing_up():
    arms = "[arm trunk]\ncheckpoint.at = 4\n[arm wild]\noptim.lr = 1e30\n"
    seeds(3, arms + "[arm branch]\nfrom = trunk@4\noptim.lr = 0.01\n")
    skerry(*SWEEP, "--run.out", "one", code=3)
    done = skerry(*SWEEP, "--run.out", "three", "--verbose", ranks=3, code=3)
    assert "3 of 9 runs diverged: wild,run.seed=0; wild,run.seed=1" in done.stderr
    assert "[8] Finished" in done.stdout
    assert_same_studies("one", "three")


def test_a_resumed_sweep_keeps_its_lanes_and_a_new_run_gets_all_the_ranks():
    folders = seeds(2)
    skerry(*SWEEP, "--run.stop-after", 3, ranks=2, code=75)
    skerry(*SWEEP, "--only", 0)
    skerry(*SWEEP, ranks=2)
    assert ranks_of(folders[1]) == 1
    folders = seeds(3)
    skerry(*SWEEP, ranks=2)
    assert ranks_of(folders[2]) == 2
    assert len(list(Path("runs/study").iterdir())) == 3


def test_lanes_on_one_host_take_different_devices():
    folders = seeds(2)
    with_devices = words(TEST_DEVICE | {"run.steps": 300})
    skerry(*SWEEP, *with_devices, ranks=2)
    assert len({read(folder)["ranks/device"][0] for folder in folders}) == 2


def kill_at_random(arguments, ranks, folder, kills):
    dice = random.Random(kills)

    def checkpoints():
        return set(Path(folder).glob("**/step-*"))

    for _ in range(kills):
        before = checkpoints()
        with running(arguments, ranks) as job:
            wait_for(lambda: len(rank_pids(job)) == ranks)
            if dice.random() < 0.2:
                time.sleep(dice.uniform(0, 1))
            else:
                wait_for(lambda before=before: checkpoints() - before)
                time.sleep(dice.uniform(0, 0.03))
            for pid in dice.sample(sorted(rank_pids(job).values()), ranks):
                os.kill(pid, signal.SIGKILL)
            assert "damaged" not in job.communicate(timeout=60)[0]
            assert job.returncode != 0, "the run ended before its last kill"


KILLS = pytest.mark.parametrize("kills", [6, pytest.param(50, marks=pytest.mark.exhaustive)])


@KILLS
def test_a_packed_sweep_that_is_killed_at_random_resumes_to_the_unbroken_results(kills):
    runs = ", ".join(map(str, range(kills)))
    write_study(
        "[run]\nnodes = 3\nsteps = 24\n[strategy]\nkind = diloco\n[diloco]\nevery = 3\n"
        f"[checkpoint]\nevery = 2\n[grid]\nrun.seed = {runs}\nnetwork.bandwidth = 1Mbit/s, 1Gbit/s\n"
    )
    kill_at_random(SWEEP, 2, "runs/study", kills)
    skerry(*SWEEP, ranks=2)
    skerry(*SWEEP, "--run.out", "unbroken", "--checkpoint.every", 100, ranks=2)
    assert_same_studies("runs/study", "unbroken")


@KILLS
def test_a_run_with_teams_that_is_killed_at_random_resumes_to_the_unbroken_results(kills):
    options = {"run.nodes": 2, "strategy.kind": "diloco", "diloco.every": 3, "run.steps": "1e6"}
    kill_at_random(train_arguments("run", options | {"checkpoint.every": 2}), 4, "run", kills)
    options["run.stop-after"] = max(int(path.name[5:]) for path in Path("run/checkpoints").glob("step-*")) + 5
    for out in ("run", "unbroken"):
        skerry(*train_arguments(out, options), ranks=4, code=75)
    assert_same_bits(read("run"), read("unbroken"))


SEARCH = """[run]
steps = 16
{nodes}
[tune]
budget = 3
[grid]
run.seed = 1, 2
[range]
optim.lr = 0.0003 .. 0.03 log
[arm ddp]
[arm diloco]
strategy.kind = diloco
diloco.every = 4
[arm local]
strategy.kind = local
"""


def test_a_search_on_two_ranks_finds_what_it_finds_on_one():
    write_study(SEARCH.format(nodes="nodes = 3"))
    call(["skerry-tune", "study.ini", "--run.out", "one"])
    assert "diloco, trial 1:" in call(["skerry-tune", "study.ini", "--run.out", "two", "--ranks", 2]).stdout
    for table in ("trials.csv", "best.csv"):
        first, second = (
            pd.read_csv(f"{out}/{table}").filter(regex="^(?!.*wall|tokens_per_s)") for out in ("one", "two")
        )
        pd.testing.assert_frame_equal(first, second, check_exact=True)
    assert sorted(path.name for path in Path().iterdir() if path.is_dir() and path.name != "cache") == [
        "one",
        "two",
    ]


def test_a_search_with_one_node_per_rank_gives_each_run_all_the_ranks():
    write_study(SEARCH.format(nodes=""))
    call(["skerry-tune", "study.ini", "--ranks", 2, "--tune.budget", 2])
    assert np.shape(read("runs/study/diloco,run.seed=2")["train/loss"]) == (16, 2)
