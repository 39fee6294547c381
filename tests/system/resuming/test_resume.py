"""A run that is stopped, killed or damaged goes on to the bits of an unbroken one."""

import os
import random
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import (
    PARITY,
    ROOT,
    assert_close,
    assert_same_bits,
    command,
    rank_pids,
    read,
    running,
    skerry,
    snapshot,
    steps_done,
    strategy,
    train,
    train_arguments,
    trained,
    wait_for,
    words,
    write_study,
)

DILOCO = strategy("diloco") | {"run.nodes": 2, "schedule.kind": "cosine", "schedule.warmup": 2}


def checkpoints(out):
    return sorted(int(path.name[5:]) for path in Path(out).glob("checkpoints/step-*[0-9]"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sparta-diloco", "streaming-diloco", "halos"])
def test_a_stop_at_each_step_of_a_period_changes_nothing(kind):
    """test_strategies.py checks this for every strategy, within one process."""
    options = strategy(kind) | {"run.nodes": 3, "schedule.kind": "cosine", "schedule.warmup": 2}
    for step in [3, 4, 5, 6]:  # `skerry check` does the same with exact sums and failures
        train("run", options | {"run.stop-after": step}, ranks=2, code=75)
        assert (read("run")["status"], steps_done("run")) == ("stopped", step)
    run = trained("run", options | {"run.stop-after": 6}, ranks=2)  # the same command again
    assert_same_bits(run, trained("unbroken", options, ranks=2))
    assert (np.diff(run["time/wall"]) > 0).all()


@pytest.mark.slow
def test_a_run_resumes_on_other_rank_counts_with_its_threads_and_micro_batch():
    options = DILOCO | {"run.nodes": 4, "run.reduce": "exact", "run.threads": 2, "data.micro-batch": 3}
    automatic = options | {"run.threads": None, "data.micro-batch": None}
    train("run", options | {"run.stop-after": 2}, ranks=4, code=75)
    train("run", automatic | {"run.stop-after": 5}, ranks=3, code=75)
    assert "threads per rank: 2" in train("run", automatic).stdout
    assert_same_bits(read("run"), trained("unbroken", options, ranks=2))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGUSR2])
@pytest.mark.parametrize("target", ["mpirun", "one rank", "a rank that is still loading"])
def test_a_signal_checkpoints_and_stops(number, target):
    options = DILOCO | {"run.steps": "1e9", "eval.every": 0, "correlation.every": 0}
    with running(train_arguments("run", options), ranks=2) as job:
        if target == "a rank that is still loading":
            pid = wait_for(lambda: rank_pids(job).get(1))
            wait_for(lambda: re.search(r"SigBlk:\s*0*[1-9a-f]", Path(f"/proc/{pid}/status").read_text()))
        else:
            wait_for(lambda: steps_done("run"))
        os.kill(job.pid if target == "mpirun" else rank_pids(job)[1], number)
        assert job.wait(timeout=60) == 75
    step = steps_done("run")
    assert checkpoints("run") == [step]
    for out in ["run", "unbroken"]:
        train(out, options | {"run.stop-after": step + 4}, ranks=2, code=75)
    assert_same_bits(read("run"), read("unbroken"))


ENDLESS = {"run.steps": "1e9", "eval.every": 0, "correlation.every": 0}


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("ranks", [None, 2])
def test_an_interrupted_run_says_what_it_kept(number, ranks):
    train("run", ENDLESS | {"run.stop-after": 3}, ranks=ranks, code=75)
    with running(train_arguments("run", ENDLESS), ranks=ranks) as job:
        wait_for(lambda: steps_done("run") > 3)
        job.send_signal(number)
        output = job.stdout.read()
        code = job.wait(timeout=60)
    (kept,) = re.findall(r"asked to stop. The checkpoint of step (\d+) is kept", output)
    assert checkpoints("run")[-1] >= int(kept) >= 3
    assert 3 in checkpoints("run")
    if not ranks:
        assert (code, checkpoints("run")[-1]) == (75, steps_done("run"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("diloco", {}),
        pytest.param("fedbuff", {"network.slowdown": "1,3"}, marks=pytest.mark.exhaustive),
        pytest.param("scaffold", {"clients.count": 5, "optim.kind": "sgd"}, marks=pytest.mark.exhaustive),
    ],
)
def test_a_kill_after_the_first_line_of_progress_leaves_a_checkpoint(kind, options):
    write_study("[run]\nnodes = 2\n")
    sweep = [
        "sweep",
        "study.ini",
        "--verbose",
        *words(ENDLESS | strategy(kind) | options | {"run.steps": "1e5"}),
    ]
    with running(sweep, ranks=2) as job:
        next(line for line in job.stdout if re.match(r"step \d+/\d+  loss", line))
    step = checkpoints("runs/study/run")[-1]
    assert (
        f"checkpoint of step {step}\n"
        in skerry(*sweep, "--run.stop-after", step + 3, ranks=2, code=75).stdout
    )
    assert checkpoints("runs/study/run") == [step + 3]  # an interim checkpoint gives way to the next
    skerry(
        *sweep,
        "--run.stop-after",
        step + 3,
        "--run.out",
        "unbroken",
        "--checkpoint.every",
        0,
        ranks=2,
        code=75,
    )
    assert_same_bits(read("runs/study/run"), read("unbroken/run"))


def test_a_run_goes_on_when_nobody_reads_its_output():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(command(train_arguments("run")), stdout=writer, stderr=writer, timeout=120)
    os.close(writer)
    assert done.returncode == 0
    assert_same_bits(read("run"), trained("heard"))


@pytest.mark.slow
def test_a_run_stops_ahead_of_slurms_end_time():
    end = time.time() + 8
    done = train("run", {"run.steps": "1e9"}, env={"SLURM_JOB_END_TIME": str(int(end))}, code=75)
    assert "the job's end time is near" in done.stdout
    assert checkpoints("run") == [steps_done("run")]


def test_checkpoints_come_by_steps_or_by_time_and_only_the_newest_stay():
    train("steps", {"checkpoint.every": 2, "checkpoint.keep": 3, "run.steps": 11})
    assert checkpoints("steps") == [6, 8, 10, 11]
    with running(train_arguments("time", {"checkpoint.every": "0.2s", "run.steps": "1e9"})):
        wait_for(lambda: len(checkpoints("time")) == 2)


def make_unreadable(path):
    path.unlink()
    path.mkdir()


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.slow
@pytest.mark.parametrize("file", ["node-1.safetensors", "master.safetensors", "metrics.h5", "manifest.json"])
@pytest.mark.parametrize("damage", [flip_a_bit, lambda path: os.truncate(path, 20), make_unreadable])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(file, damage):
    train("run", DILOCO | {"checkpoint.every": 4, "run.stop-after": 7}, code=75)
    damage(Path("run/checkpoints/step-000000007") / file)
    done = train("run", DILOCO, ranks=2)
    assert done.stderr.count('step-000000007" is damaged') == 1
    assert "Resuming from the checkpoint of step 4" in done.stdout
    assert_same_bits(read("run"), trained("unbroken", DILOCO))


@pytest.mark.slow
def test_no_damaged_checkpoint_is_deleted():
    train("run", DILOCO | {"checkpoint.every": 4, "run.stop-after": 7}, code=75)
    older, newer = sorted(Path("run").glob("checkpoints/*/node-1.safetensors"))
    older.rename("older")
    newer.unlink()
    before = snapshot("run/checkpoints"), Path("run/metrics.h5").read_bytes()
    assert "no checkpoint is whole" in train("run", DILOCO, code=2).stderr
    assert (snapshot("run/checkpoints"), Path("run/metrics.h5").read_bytes()) == before
    Path("older").rename(older)
    train("run", DILOCO)
    assert Path("run/checkpoints/step-000000007.damaged/node-0.safetensors").exists()


@pytest.mark.slow
def test_a_run_whose_only_checkpoint_is_damaged_starts_again():
    train("run", DILOCO | {"run.stop-after": 7}, code=75)
    Path("run/checkpoints/step-000000007/manifest.json").unlink()
    assert "begins at step 0" in train("run", DILOCO).stdout
    assert_same_bits(read("run"), trained("unbroken", DILOCO))


SLOW_TO_EVALUATE = """
import os, pathlib, time
import torch

class Bigram(torch.nn.Embedding):
    def forward(self, batch):
        if self.weight.any() and not self.training and "DAWDLE" in os.environ:
            pathlib.Path("evaluating").touch()
            time.sleep(0.5)
        return torch.nn.functional.cross_entropy(super().forward(batch[0]).flatten(0, 1), batch[1].flatten())

def make(vocab):
    return Bigram(vocab, vocab, _weight=torch.zeros(vocab, vocab))
"""


@pytest.mark.slow
def test_a_long_evaluation_is_given_up_for_a_stop_and_made_on_resume():
    Path("slow.py").write_text(SLOW_TO_EVALUATE)
    options = dict.fromkeys(["model.layers", "model.heads", "model.width", "model.dropout"]) | {
        "model.kind": "python",
        "model.factory": "slow.py:make",
        "eval.examples": "all",
        "eval.every": 0,
        "run.steps": 2,
    }
    with running(train_arguments("run", options), env=os.environ | {"DAWDLE": "1"}) as job:
        wait_for(Path("evaluating").exists)
        job.send_signal(signal.SIGUSR1)
        code = job.wait(timeout=120)
    assert (code, checkpoints("run"), list(read("run")["eval/step"])) == (75, [2], [0])
    assert_same_bits(trained("run", options), trained("unbroken", options))


@pytest.mark.slow
def test_a_requeued_job_overwrites_an_older_run_but_not_its_own():
    train("run", {"run.seed": 1})
    job = {"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": "1"}
    train("run", {"run.stop-after": 3}, ["--overwrite"], env=job, code=75)
    assert "checkpoint of step 3" in train("run", {}, ["--overwrite"], env=job).stdout


@pytest.mark.slow
def test_resuming_on_another_kind_of_processor_gives_a_warning():
    train("run", {"run.stop-after": 3}, env={"ATEN_CPU_CAPABILITY": "default"}, code=75)
    warned = "last bits may differ" in train("run").stderr
    with h5py.File("run/metrics.h5") as metrics:
        assert warned == (metrics.attrs["processor"] not in ("NO AVX", "DEFAULT"))


@pytest.mark.slow
def test_a_damaged_metrics_file_is_rebuilt_from_a_checkpoint():
    train("run", DILOCO | {"run.stop-after": 5}, code=75)
    os.truncate("run/metrics.h5", 100)
    assert_same_bits(trained("run", DILOCO), trained("unbroken", DILOCO))


@pytest.mark.slow
@pytest.mark.parametrize("kills", [20, pytest.param(50, marks=pytest.mark.exhaustive)])
def test_kills_at_random_moments_lose_nothing(kills):
    options = DILOCO | {"run.steps": "1e6", "checkpoint.every": 2}
    dice, drafts, readers = random.Random(0), 0, []
    for _ in range(kills):
        newest = max(checkpoints("run"), default=0)
        with running(train_arguments("run", options), ranks=2) as job:
            wait_for(lambda: len(rank_pids(job)) == 2)
            moment = dice.choice(["starting", "training", "training", "saving", "saving"])
            if moment == "starting":
                time.sleep(dice.uniform(0, 1.2))
            else:
                wait_for(lambda newest=newest: max(checkpoints("run"), default=0) > newest)
                time.sleep(dice.uniform(0, 0.1))
            if moment == "saving":
                wait_for(lambda: list(Path("run/checkpoints").glob(".step-*")))
            for pid in dice.sample(sorted(rank_pids(job).values()), 2):
                os.kill(pid, signal.SIGKILL)
            assert "damaged" not in job.communicate(timeout=60)[0]
        drafts += bool(list(Path("run").glob("checkpoints/.step-*")))
        if Path("run/metrics.h5").exists():
            readers.append(h5py.File("run/metrics.h5"))  # like a notebook, it stays open
            steps = readers[-1]["train/step"][:]
            np.testing.assert_array_equal(steps, np.arange(1, len(steps) + 1))
    assert drafts > 0, "no kill came during a save"

    options["run.stop-after"] = max(checkpoints("run")) + 5
    train("run", options, ranks=2, code=75)
    train("unbroken", options | {"checkpoint.every": 0}, ranks=2, code=75)
    assert_same_bits(read("run"), read("unbroken"))
    for reader in readers:
        losses = reader["train/loss"][:]
        np.testing.assert_array_equal(losses, read("run")["train/loss"][: len(losses)])


@pytest.mark.slow
def test_a_finished_run_says_so_and_a_changed_one_is_refused_by_name():
    shutil.copy(PARITY / "train.npy", "mine.npy")
    options = {"data.train": "mine.npy"}
    train("run", options, ranks=2)
    before = snapshot("run")
    assert (
        "already finished" in train("run", {"checkpoint.keep": 5}, ranks=2).stdout
    )  # the same tokens, elsewhere

    error = train("run", options | {"optim.lr": 0.1, "run.seed": 1}, ranks=2, code=2).stderr
    assert "optim.lr was 0.003 and is now 0.1\n  run.seed was 42 and is now 1\n" in error
    assert "add --run.nodes 2" in train("run", options, ranks=3, code=2).stderr
    np.save("mine.npy", np.load("mine.npy")[::-1])
    assert "data.train has other contents" in train("run", options, ranks=2, code=2).stderr
    train("run", {"model.init": "run/model.safetensors"}, ["--overwrite"], code=2)
    train("run", {"optim.lr": -1}, ["--overwrite"], code=2)
    assert snapshot("run") == before


def test_the_same_values_in_other_spellings_are_the_same_run():
    first = {"network.bandwidth": "100Mbit/s", "network.latency": "0.05s", "network.step-time": "1min"}
    first |= {"network.slowdown": "1,2", "failures.script": "1:2-2", "run.nodes": 2}
    second = {"network.bandwidth": "12.5 MB/s", "network.latency": "50000us", "network.step-time": "60 s"}
    second |= {"network.slowdown": "1.0, 2e0", "failures.script": "1 : 2", "run.nodes": 2}
    train("run", first | {"run.stop-after": 3}, code=75)
    assert "checkpoint of step 3" in train("run", second).stdout
    assert (
        "was 100Mbit/s and is now 101Mbit/s"
        in train("run", second | {"network.bandwidth": "101Mbps"}, code=2).stderr
    )


def test_editing_the_saved_config_does_not_pass_for_the_same_run():
    train("run", {"run.stop-after": 2}, code=75)
    config = Path("run/config.ini")
    config.write_text(config.read_text().replace("lr = 0.003", "lr = 0.1"))
    assert "optim.lr was 0.003" in skerry("train", config, code=2).stderr


def test_overwrite_removes_only_skerrys_own_files():
    train("run", {"checkpoint.every": 2})
    mine = [Path("run/notes.txt"), Path("run/checkpoints/step-one.txt")]
    for path in mine:
        path.write_text("mine")
    train("run", {"run.seed": 1, "run.stop-after": 1}, ["--overwrite"], code=75)
    assert [path.read_text() for path in mine] == ["mine", "mine"]
    assert [path.name for path in Path("run/checkpoints").glob("step-0*")] == ["step-000000001"]
    assert not Path("run/model.safetensors").exists()


@pytest.mark.parametrize("names", ["config.ini", "model.safetensors", "metrics.h5", "config.ini metrics.h5"])
def test_a_file_of_the_users_with_one_of_our_names_is_safe(names):
    Path("run").mkdir()
    for name in names.split():
        Path("run", name).write_text("mine")
    train("run", {}, ["--overwrite"], code=2)
    assert snapshot("run") == {Path("run", name): b"mine" for name in names.split()}


@pytest.mark.slow
def test_a_second_live_run_is_refused():
    options = {"run.steps": "1e9"}
    with running(train_arguments("run", options)) as job:
        wait_for(lambda: steps_done("run"))
        assert "another run is using" in train("run", options, ["--overwrite"], code=2).stderr
        assert job.poll() is None


SAMPLES = ROOT / "tests/data/formats"


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("v*")), ids=lambda path: path.name)
def test_what_each_format_version_stored_still_opens(sample):
    shutil.copytree(sample / "stopped", "run")
    assert "checkpoint of step 4" in skerry("train", SAMPLES / "run.ini", "--run.out", "run").stdout
    finished = read(sample / "finished")
    assert_close(
        read("run"),
        finished,
        1e-5,
        ("train/", "eval/", "correlation/", "comm/", "time/simulated", "fedavg/", "weights/"),
    )

    options = ["--model.init", sample / "finished/model.safetensors", "--run.out", "tuned"]
    skerry("train", SAMPLES / "run.ini", *options)
    assert read("tuned")["eval/global_loss"][0] == pytest.approx(finished["eval/global_loss"][-1], abs=1e-5)


@pytest.mark.slow
def test_a_run_of_an_earlier_release_keeps_its_defaults_at_every_start():
    shutil.unpack_archive(ROOT / "tests/data/former/0.1.0.tar.xz", filter="data")
    sweep = ["sweep", ROOT / "tests/data/former/study.ini", "--run.out", "stopped"]
    said = skerry(*sweep, "--verbose", "--run.stop-after", 5, code=75).stdout
    assert re.search(r"it keeps .*network.least-step-time = 0s.*sparta.delay = 0", said)
    skerry(*sweep)
    for finished in Path("finished").iterdir():
        compared = ("train/", "eval/", "comm/", "time/simulated", "weights/")
        assert_close(read(f"stopped/{finished.name}"), read(finished), 1e-5, compared)
    assert "data.alpha has no effect" in skerry(*sweep, "--overwrite", code=2).stderr


def test_a_later_format_is_refused_and_left_alone():
    train("run", {"run.stop-after": 2}, code=75)
    manifest = Path("run/checkpoints/step-000000002/manifest.json")
    manifest.write_text(manifest.read_text().replace('"format_version": 1', '"format_version": 99'))
    assert "use a later Skerry" in train("run", code=2).stderr
    assert manifest.exists()
