"""skerry sweep."""

import re
import signal
from pathlib import Path

import numpy as np
import pytest
from harness import (
    ROOT,
    assert_same_bits,
    read,
    running,
    skerry,
    snapshot,
    steps_done,
    strategy,
    train,
    trained,
    wait_for,
    words,
    write_study,
)

ARMS = """
[grid]
run.seed = 1, 2

[arm ddp]
run.nodes = 1

[arm my diloco $HOME]
strategy.kind = diloco
diloco.every = 3
run.nodes = 4

[arm pair]
strategy.kind = local
run.nodes = 2
"""
NAMES = [f"{arm},run.seed={seed}" for arm in ["ddp", "my diloco $HOME", "pair"] for seed in [1, 2]]


def statuses(*options):
    lines = skerry("sweep", "study.ini", "--list", *options).stdout.splitlines()
    return [line.split()[1] for line in lines]


def test_a_list_numbers_the_runs_once_and_writes_nothing():
    write_study(ARMS)
    lines = skerry("sweep", "study.ini", "--list", ranks=2).stdout.splitlines()
    assert [line.split(maxsplit=2) for line in lines] == [[str(i), "new", n] for i, n in enumerate(NAMES)]
    assert not Path("runs").exists()


@pytest.mark.slow
def test_arms_of_different_sizes_share_a_launch_and_equal_runs_of_their_own():
    write_study(ARMS)
    skerry("sweep", "study.ini", ranks=3)
    assert statuses() == ["finished"] * 6
    for name, options in [
        (NAMES[0], {"run.nodes": 1, "run.seed": 1}),
        (NAMES[3], strategy("diloco") | {"run.nodes": 4, "run.seed": 2}),
        (NAMES[5], strategy("local") | {"run.nodes": 2, "run.seed": 2}),
    ]:
        packed = read(f"runs/study/{name}")
        assert_same_bits(packed, trained(name, options, ranks=len(packed["ranks/host"])))


@pytest.mark.slow
def test_only_runs_one_and_a_later_sweep_skips_it_and_resumes_the_broken():
    write_study(ARMS)
    skerry("sweep", "study.ini", "--only", 2)
    assert [path.name for path in Path("runs/study").iterdir()] == [NAMES[2]]
    before = snapshot("runs/study")
    skerry("sweep", "study.ini", "--run.stop-after", 5, code=75)
    assert statuses() == ["stopped", "stopped", "finished", "stopped", "stopped", "stopped"]
    assert (
        skerry("sweep", "study.ini", "--verbose").stdout.count("Resuming from the checkpoint of step 5") == 5
    )
    assert before.items() <= snapshot("runs/study").items()

    skerry("sweep", "study.ini", "--run.out", "unbroken")
    for name in NAMES:
        assert_same_bits(read(f"runs/study/{name}"), read(f"unbroken/{name}"))


@pytest.mark.slow
@pytest.mark.parametrize("only", ["6", "-1", "first", "1.5"])
def test_a_number_out_of_range_gets_the_range(only):
    write_study(ARMS)
    errors = skerry("sweep", "study.ini", "--only", only, ranks=2, code=2).stderr
    assert errors.count("must be from 0 to 5") == 1


@pytest.mark.slow
def test_a_diverged_run_does_not_end_the_sweep_now_or_later():
    write_study("[grid]\noptim.lr = 1e30, 0.01\n")
    for _ in range(2):
        assert "1 of 2 runs diverged" in skerry("sweep", "study.ini", ranks=2, code=3).stderr
        assert statuses() == ["diverged", "finished"]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["data.train = gone.txt", "model.heads = 5", "run.stpes = 1"])
def test_a_fault_in_the_last_arm_is_found_before_the_first_trains(fault):
    write_study(f"[arm good]\n[arm bad]\n{fault}\n")
    assert skerry("sweep", "study.ini", ranks=2, code=2).stderr.count("error:") == 1
    assert not Path("runs").exists()


@pytest.mark.slow
def test_a_changed_study_keeps_its_results_unless_told_to_overwrite():
    write_study("[grid]\nrun.seed = 1, 2\n")
    skerry("sweep", "study.ini", "--only", 1)
    before = snapshot("runs")
    assert "optim.lr" in skerry("sweep", "study.ini", "--optim.lr", 0.1, code=2).stderr
    assert snapshot("runs") == before
    skerry("sweep", "study.ini", "--optim.lr", 0.1, "--overwrite")
    np.testing.assert_allclose(read("runs/study/run.seed=2")["train/lr"], 0.1)

    train("single")
    assert "holds a single run" in skerry("sweep", "study.ini", "--run.out", "single", code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(("sent", "status"), [(signal.SIGUSR1, "stopped"), (signal.SIGKILL, "running")])
def test_a_signal_ends_the_whole_sweep_and_the_next_one_goes_on(sent, status):
    write_study("[arm long]\nrun.steps = 1e9\ncheckpoint.every = 20\n[arm short]\n")
    with running(["sweep", "study.ini"]) as job:
        wait_for(lambda: steps_done("runs/study/long") > 40)
        job.send_signal(sent)
        assert job.wait(60) == (75 if sent == signal.SIGUSR1 else -sent)
    assert statuses() == [status, "new"]
    stop = steps_done("runs/study/long") + 30
    assert "Resuming" in skerry("sweep", "study.ini", "--verbose", "--run.stop-after", stop, code=75).stdout
    assert statuses() == ["stopped", "finished"]


@pytest.mark.slow
def test_a_sweep_that_overwrites_can_be_finished_without_overwriting():
    write_study("[grid]\nrun.seed = 1, 2\n")
    skerry("sweep", "study.ini")
    with running(["sweep", "study.ini", "--run.steps", "1e9", "--overwrite"]) as job:
        wait_for(lambda: statuses()[0] == "running")
        job.send_signal(signal.SIGUSR1)
        assert job.wait(60) == 75
    assert statuses() == ["stopped", "new"]


def test_a_warning_that_all_runs_share_is_shown_once():
    write_study("[run]\nsteps = 1\nprecision = tf32\ndevice = auto\n[grid]\nrun.seed = 1, 2, 3\n")
    assert skerry("sweep", "study.ini").stderr.count("which on a CPU is fp32") == 1
    warning = skerry("sweep", "study.ini", "--dry-run").stderr
    assert (warning.count("\n"), "run.seed=1 and 2 other runs: run.precision is tf32" in warning) == (1, True)


def test_a_requeued_sweep_leaves_a_run_at_its_stop():
    write_study("[run]\nstop-after = 3\n[arm a]\n[arm b]\n")
    skerry("sweep", "study.ini", "--only", 0, code=75)
    skerry("sweep", "study.ini", env={"SLURM_RESTART_COUNT": "1"}, code=75)
    assert [steps_done(f"runs/study/{arm}") for arm in "ab"] == [3, 3]


@pytest.mark.parametrize(
    ("axis", "broader"),
    [
        ("model.layers = 1, 2", "model.preset = gpt2-small"),
        ("network.bandwidth = 1Gbps, 2Gbps", "network.preset = low"),
        ("data.batch = 1, 2", "data.global-batch = 4"),
    ],
)
def test_an_axis_is_never_silently_replaced(axis, broader):
    write_study(f"[grid]\n{axis}\n[arm a]\n{broader}\n")
    assert "a later option takes its place" in skerry("sweep", "study.ini", code=2).stderr


def test_an_axis_refines_a_preset_beside_it():
    write_study("[grid]\nmodel.layers = 1, 3\nmodel.preset = gpt2-small\n")
    for number, layers in enumerate([1, 3]):
        assert f"\nlayers = {layers}\n" in skerry("sweep", "study.ini", "--only", number, "--dry-run").stdout


def dry_run_rows(done):
    heading, *rows = (re.split(" {2,}", line) for line in done.stdout.splitlines() if "  " in line)
    return [dict(zip(heading, row, strict=True)) for row in rows]


def test_a_dry_run_is_one_table_that_foresees_each_run():
    network = "[network]\nstep-time = 1s\nbandwidth = 1Mbit/s\n"
    write_study(
        f"{network}[grid]\nrun.nodes = 1, 3\n[arm a]\nstrategy.kind = ddp\n[arm é]\nmodel.layers = 2\n"
    )
    done = skerry("sweep", "study.ini", "--dry-run", ranks=2)
    assert not Path("runs").exists()
    assert len({len(line) for line in done.stdout.splitlines()[:5]}) == 1
    skerry("sweep", "study.ini")
    rows = dry_run_rows(done)
    assert [row["Run"] for row in rows] == list("0123")
    for row in rows:
        run = read(Path("runs/study", row["Name"]))
        assert row["Nodes"] == str(run["train/loss"].shape[1])
        assert row["Steps"] == f"{run['train/step'][-1]:,.0f}"
        assert row["Tokens"] == f"{run['train/tokens'][-1]:,.0f}"
        assert row["Simulated time"] == f"{run['time/simulated'][-1]:.1f} s"


def test_arms_in_python_import_their_own_neighbours():
    for folder, width in {"a": 3, "b": 5}.items():
        Path(folder).mkdir()
        Path(folder, "sizes.py").write_text(f"WIDTH = {width}\n")
        make = "def sized(vocab):\n    import sizes\n    return make(vocab, sizes.WIDTH)\n"
        Path(folder, "model.py").write_text((ROOT / "examples/model.py").read_text() + make)
    arms = "".join(f"[arm {folder}]\nmodel.factory = {folder}/model.py:sized\n" for folder in "ab")
    Path("study.ini").write_text(f"[run]\nsteps = 1\n[data]\ntrain = {ROOT / 'README.md'}\n{arms}")
    skerry("sweep", "study.ini", "--model.context", 8, "--eval.examples", 0)
    assert [read(f"runs/study/{folder}")["weights/embed.weight"].shape[1] for folder in "ab"] == [3, 5]


@pytest.mark.slow
def test_a_sweep_stops_if_python_code_is_edited_between_its_runs():
    Path("rate.py").write_text(
        "from pathlib import Path\n"
        "def edits(step, steps):\n"
        "    if Path('runs').exists():\n"
        "        Path(__file__).write_text('edits = 0')\n"
        "    return 1\n"
    )
    write_study("[schedule]\nfunction = rate.py:edits\n[grid]\nrun.seed = 1, 2\n")
    assert "rate.py has changed since Python loaded it" in skerry("sweep", "study.ini", code=2).stderr
    assert [read(run)["status"] for run in Path("runs/study").iterdir()] == ["finished"]


def test_a_study_saved_on_windows_is_the_same_study():
    def plans():
        texts = [skerry("sweep", "study.ini", "--dry-run", *only).stdout for only in ([], ["--only", 1])]
        # The memory that is needed and the memory that is free are both partly measured, so they vary.
        return [re.sub(r"[\d.]+ [MGT]B", "", text).split() for text in texts]

    write_study(ARMS)
    expected = plans()
    Path("study.ini").write_text(Path("study.ini").read_text(), encoding="utf-8-sig", newline="\r\n")
    assert plans() == expected
    assert not Path("runs").exists()


# One is for the tuner, and one follows a published recipe.
SWEEPS = [
    path for path in sorted(ROOT.glob("configs/studies/*.ini")) if path.stem not in ("tuning", "niid-bench")
]


@pytest.mark.slow
@pytest.mark.parametrize("study", SWEEPS, ids=lambda path: path.stem)
def test_each_example_study_gives_its_runs_equal_tokens(study):
    assert f"skerry sweep configs/studies/{study.name}" in study.read_text()
    inputs = re.findall(r"^(train|val) = ", study.read_text(), re.MULTILINE)
    texts = words({f"data.{key}": ROOT / "data/sample.txt" for key in inputs})
    done = skerry("sweep", study, "--dry-run", *texts, ranks=2)
    lengths = [(row["Steps"], row["Tokens"]) for row in dry_run_rows(done)]
    assert len(lengths) == len(skerry("sweep", study, "--list").stdout.splitlines()) >= 5
    assert len(set(lengths)) == 1
    assert "warning" not in done.stderr


def test_a_sweep_prints_a_line_for_each_run_and_each_warning_once():
    arms = "[arm calm]\n[arm wild]\noptim.lr = 1e30\n"
    write_study(f"[strategy]\nkind = diloco\n[run]\nnodes = 2\n[grid]\nrun.seed = 1, 2\n{arms}")
    done = skerry("sweep", "study.ini", "--ranks", 2, code=3)
    *lines, last = done.stdout.splitlines()
    lines.sort()  # they come as the runs end
    assert [line.split()[:3] for line in lines] == [
        ["0", "calm,run.seed=1", "finished"],
        ["1", "calm,run.seed=2", "finished"],
        ["2", "wild,run.seed=1", "diverged"],
        ["3", "wild,run.seed=2", "diverged"],
    ]
    assert f"validation loss {read('runs/study/calm,run.seed=2')['eval/global_loss'][-1]:.4f}" in lines[1]
    assert "runs/study" in last
    assert done.stderr.count("it will never sync") == 1
    assert (
        skerry("sweep", "study.ini", "--verbose", "--overwrite", code=3).stdout.count("Finished 8 steps") == 2
    )
