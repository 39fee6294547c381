"""--ranks, with which the program starts mpirun itself."""

import os
import signal
from pathlib import Path

import pytest
from harness import (
    assert_same_bits,
    is_running,
    read,
    running,
    skerry,
    steps_done,
    train,
    train_arguments,
    trained,
    wait_for,
)

ENDLESS = {"run.steps": "1e9", "eval.every": 0, "correlation.every": 0}
# Its ranks never come to a point at which they could save.
STUCK = """
import os, time
from pathlib import Path
Path(f"pid-{os.getpid()}").touch()
time.sleep(600)
"""


def test_it_gives_the_run_that_mpirun_gives_and_binds_no_rank():
    Path("probe.py").write_text("import os\nprint('cores', len(os.sched_getaffinity(0)))\n")
    bound = {"PRTE_MCA_hwloc_default_binding_policy": "core"}
    output = train("own", {"run.plugin": "probe.py"}, ["--ranks=2"], env=bound).stdout
    assert output.count(f"cores {len(os.sched_getaffinity(0))}\n") == 2
    assert_same_bits(read("own"), trained("mpirun", ranks=2))


@pytest.mark.parametrize("ranks", [1, 2])
def test_it_has_no_shared_file_that_another_job_could_open_or_that_outlives_it(ranks):
    Path("probe.py").write_text("import os, shutil\nshutil.copy('/proc/self/maps', f'maps-{os.getpid()}')\n")
    train("run", {"run.plugin": "probe.py", "run.threads": 2}, [f"--ranks={ranks}"])
    maps = [path.read_text() for path in Path().glob("maps-*")]
    assert len(maps) == ranks
    assert not any("sm_segment" in text for text in maps)
    files = [Path(word) for text in maps for word in text.split() if word.startswith("/dev/shm/")]
    assert [file for file in files if file.exists()] == []


@pytest.mark.parametrize(
    ("options", "code"), [({"run.stop-after": 2}, 75), ({"optim.lr": 1e30}, 3), ({"run.stepz": 1}, 2)]
)
def test_the_exit_code_is_the_programs_and_mpirun_adds_no_complaint(options, code):
    errors = train("run", options, ["--ranks", "3"], code=code, env={"TMPDIR": str(Path.cwd())}).stderr
    assert [line for line in errors.splitlines() if not line.startswith("skerry: ")] == []
    assert not list(Path().glob("skerry-code-*"))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_to_its_process_group_becomes_a_checkpoint(number):
    with running(train_arguments("run", ENDLESS, ["--ranks", "2"]), start_new_session=True) as job:
        wait_for(lambda: steps_done("run"))
        os.killpg(job.pid, number)
        assert job.wait(60) == (-number if number == signal.SIGKILL else 75)
    wait_for(lambda: read("run")["status"] == "stopped")
    assert max(Path("run/checkpoints").glob("step-*")).name == f"step-{steps_done('run'):09}"


@pytest.mark.slow
@pytest.mark.parametrize(("command", "interrupts"), [("train", 3), ("check", 1)])
def test_ranks_that_cannot_save_are_ended(command, interrupts):
    Path("stuck.py").write_text(STUCK)
    with running([command, "--run.plugin", "stuck.py", "--ranks", 2]) as job:
        wait_for(lambda: len(list(Path().glob("pid-*"))) == 2)
        for _ in range(interrupts):
            assert job.poll() is None
            job.send_signal(signal.SIGINT)
            status = Path(f"/proc/{job.pid}/status")
            wait_for(lambda: "ShdPnd:\t0000000000000000" in status.read_text())  # noqa: B023 - it is called at once
        assert job.wait(60) == 130
    wait_for(lambda: not any(is_running(file.name[4:]) for file in Path().glob("pid-*")))


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["train", "--ranks"], "whole number"),
        (["train", "--ranks", "0"], "whole number"),
        (["train", "--ranks", "2x"], "whole number"),
        (["train", "--ranks=2", "--ranks=3"], "twice"),
        (["plan", "--ranks", "2"], "goes with train"),
    ],
)
def test_a_wrong_use_is_refused(words, complaint):
    assert complaint in skerry(*words, code=2).stderr


def test_it_is_refused_under_mpirun():
    assert "leave out either" in skerry("train", "--ranks", 2, ranks=2, code=2).stderr
