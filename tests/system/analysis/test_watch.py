"""skerry-results watch and skerry.watch."""

import fcntl
import os
import pty
import re
import select
import shutil
import signal
import subprocess
import time
from pathlib import Path

import h5py
import nbclient
import nbformat
import pytest
import skerry
from harness import ROOT, read, results, running, steps_done, strategy, train, train_arguments, wait_for

ENDLESS = {"run.steps": "1e9", "run.nodes": 2, "correlation.every": 0, "network.bandwidth": "1Gbit/s"}


def row(folder):
    return skerry.watch(folder, once=True).iloc[0]


def as_if_running(out, options, host=None):
    """A stopped run whose steps each took 2 s, marked as a live or a killed one is."""
    train(out, options, code=75)
    with h5py.File(Path(out, "metrics.h5"), "r+") as file:
        file.attrs["status"] = "running"
        file["time/wall"][:] = 2 * file["train/step"][:]
        if host:
            file["ranks/host"][0] = host


def test_a_run_is_live_while_its_process_is_and_dead_once_it_is_killed():
    with running(train_arguments("runs/a", ENDLESS)) as job:
        wait_for(lambda: steps_done("runs/a") > 1)
        live = row("runs")
        assert (live["status"], live["steps"]) == ("running", 1e9)
        assert live["left"] > 1e5
        job.send_signal(signal.SIGKILL)
        job.wait()
    assert re.search(r"^a +dead +\[\.{10}\] [\d,]+/1,000,000,000 ", results("watch", "runs/a").stdout, re.M)


def test_the_figures_are_the_runs_last_and_a_damaged_run_hides_no_other(study):
    shutil.copytree(study, "runs")
    Path("runs/ddp,run.seed=3/metrics.h5").write_text("half")
    table = skerry.watch("runs", once=True)
    assert table["status"].value_counts().to_dict() == {"finished": 8, "diverged": 3, "unreadable": 1}
    shown, stored = table.loc["diloco,run.seed=2"], read(study / "diloco,run.seed=2")
    assert shown["loss"] == pytest.approx(stored["train/loss"][-1].mean())
    assert shown["validation_loss"] == stored["eval/global_loss"][-1]
    assert shown["sent_bytes"] == pytest.approx(stored["traffic/sent"].sum(axis=0).mean())
    assert shown["simulated"] == stored["time/simulated"][-1]


@pytest.mark.parametrize(
    ("options", "steps_left"),
    [
        ({"run.steps": 20}, 14),
        ({"run.steps": None, "run.tokens": 20 * 2 * 4 * 16}, 14),
        ({"run.steps": 20, "run.stop-at-time": "10s"}, 4),
        ({"run.steps": None, "run.stop-at-time": "30s"}, 24),
        ({"run.steps": 21} | strategy("federated"), 15),
        ({"run.steps": 20} | strategy("fedbuff"), 14),
    ],
)
def test_the_time_left_is_that_to_the_first_limit(options, steps_left):
    fast_link = {"network.step-time": "1s", "network.bandwidth": "1000Gbit/s", "network.latency": "0ms"}
    as_if_running("run", {"run.nodes": 2, "run.stop-after": 6} | fast_link | options)
    with Path("run/.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert row("run")["left"] == pytest.approx(2 * steps_left, rel=1e-3)


def test_a_run_on_another_host_is_dead_only_after_a_long_silence():
    as_if_running("run", {"run.stop-after": 2}, host="elsewhere")
    assert row("run")["status"] == "running"
    for name in (".lock", "metrics.h5"):
        os.utime(Path("run", name), (time.time() - 3600,) * 2)
    assert row("run")["status"] == "dead"


def test_a_look_at_the_lock_does_not_keep_a_run_from_resuming():
    train("run", {"run.stop-after": 2}, code=75)
    with (
        Path("run/.lock").open() as lock,
        running(train_arguments("run"), env=os.environ | {"SKERRY_EVENTS": "events"}) as job,
    ):
        fcntl.flock(lock, fcntl.LOCK_SH)
        wait_for(lambda: Path("events").exists() and "opened" in Path("events").read_text())
        time.sleep(0.02)
        fcntl.flock(lock, fcntl.LOCK_UN)
        assert job.wait(60) == 0


def test_the_runs_of_earlier_releases_show():
    assert set(skerry.watch(ROOT / "tests/data/formats/v1", once=True)["status"]) == {"finished", "stopped"}


@pytest.mark.slow
def test_a_terminal_is_redrawn_until_the_run_stops_and_a_name_stays_text():
    out = "runs/a\x1b[2Jb"
    ours, theirs = pty.openpty()
    with running(train_arguments(out, ENDLESS)) as job:
        wait_for(lambda: steps_done(out))
        with subprocess.Popen(["skerry-results", "watch", out, "--every", "0.1"], stdout=theirs) as watcher:
            shown = bytearray()

            def count(word):
                while select.select([ours], [], [], 0)[0]:
                    shown.extend(os.read(ours, 1 << 16))
                return shown.count(word)

            wait_for(lambda: count(b"running") >= 2)
            job.send_signal(signal.SIGUSR1)
            wait_for(lambda: count(b"stopped"))
            assert watcher.wait(60) == 0
    assert re.search(rb"\x1b\[\d+F\x1b\[J", shown)
    assert b"\x1b[2J" not in shown


@pytest.mark.slow
def test_a_notebook_has_one_output_that_is_updated():
    with running(train_arguments("run", ENDLESS)) as job:
        wait_for(lambda: steps_done("run"))
        stop = f"threading.Timer(1, os.kill, ({job.pid}, {signal.SIGUSR1.value})).start()"
        cell = nbformat.v4.new_code_cell(
            f"import os, threading\nfrom skerry import watch\n{stop}\ntable = watch('run', every=0.1)"
        )
        nbclient.execute(nbformat.v4.new_notebook(cells=[cell]), cwd=str(Path.cwd()))
    (output,) = cell.outputs
    assert re.search(r"^run +stopped", output["data"]["text/plain"], re.M)
