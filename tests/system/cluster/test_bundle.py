"""The scripts that go into a bundle. scripts/bundle and tests/cluster/bare-host try a whole one."""

import runpy
import shutil
import sys
import time
from pathlib import Path

import pytest
from harness import ROOT, call, is_running, wait_for

BUNDLED = ROOT / "scripts/bundled"
REPORT_SCRIPT = BUNDLED / "scripts/gpu_report.py"
REPORTER = runpy.run_path(REPORT_SCRIPT)


@pytest.mark.slow
def test_the_report_goes_on_past_parts_that_fail_hang_or_are_missing(tmp_path):
    # Like a rank under mpirun, the child has a process group of its own.
    hang = f"set -m; sleep 600 & echo $! >'{tmp_path}/child'; echo half $((1 + 1)); exec sleep 600"
    part = REPORTER["Part"]
    parts = [
        part("hangs", 3, ["bash", "-c", hang]),
        part("fails", 60, ["bash", "-c", "echo fault $((2 + 2)) >&2; exit 7"]),
        part("absent", 60, ["no-such-program"]),
        part("works", 60, ["true"]),
    ]
    with Path("report").open("w") as report:
        assert not REPORTER["run_parts"](parts, True, time.monotonic(), report)
    text = Path("report").read_text()
    assert "half 2" in text
    assert "fault 4" in text
    hangs, fails, absent, works = text.splitlines()[-4:]
    assert hangs == "hangs: FAILED: out of time"
    assert fails == "fails: FAILED: exit code 7"
    assert absent.startswith("absent: FAILED")
    assert works == "works: passed"
    wait_for(lambda: not is_running(int(Path("child").read_text())), seconds=10)


def test_the_reports_time_limits_fit_in_eight_minutes():
    limits = sum(part.seconds for part in REPORTER["all_parts"](has_gpu=True))
    assert limits + REPORTER["GRACE_SECONDS"] < 8 * 60


def summary(code, **exit_codes):
    """The verdicts of a report whose programs do nothing but exit."""
    Path("bin").mkdir()
    for name, exit_code in ({"python": 0, "mpirun": 0, "pytest": 0} | exit_codes).items():
        Path("bin", name).write_text(f"#!/bin/sh\nexit {exit_code}\n")
        Path("bin", name).chmod(0o755)
    call([sys.executable, REPORT_SCRIPT], code, env={"PATH": str(Path("bin").resolve())})
    lines = Path("gpu-report.txt").read_text().partition("== Summary")[2].splitlines()[1:]
    return dict(line.split(": ", 1) for line in lines)


def test_the_report_passes_when_every_part_does():
    assert set(summary(0).values()) == {"passed"}


def test_one_failed_part_fails_the_report():
    assert [name for name, verdict in summary(1, pytest=5).items() if verdict != "passed"] == ["GPU tests"]


def test_with_no_gpu_only_doctor_can_pass():
    verdicts = summary(1, python=1)
    assert verdicts.pop("doctor, on the CPU") == "passed"
    assert set(verdicts.values()) == {"NOT RUN: there is no GPU"}


def lent_packages(code, python="312", torch="2.11.0+cu130", host=sys.executable):
    """Starts the env script of a bundle for that Python and torch 2.11.0, on a host with this torch."""
    bundle = shutil.copytree(BUNDLED, Path("a bundle").resolve())
    (bundle / "wheels").mkdir()
    (bundle / f"wheels/skerry-1-cp{python}-cp{python}-any.whl").touch()
    (bundle / "torch-version").write_text("2.11.0\n")
    Path("host/torch").mkdir(parents=True)
    Path("host/torch/__init__.py").touch()
    Path("host/torch/version.py").write_text(f"__version__ = '{torch}'\n")
    variables = {"SKERRY_HOST_PYTHON": host, "PYTHONPATH": str(Path("host").resolve())}
    script = [bundle / "env", "true"] if code else [host, bundle / "scripts/host_packages.py"]
    return call(script, code, env=variables)


def test_the_hosts_packages_are_lent():
    assert repr(str(Path("host").resolve())) in lent_packages(0).stdout


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"host": "no-such-python"}, "found no no-such-python"),
        ({"python": "399"}, "to a Python 3.99"),
        ({"torch": "2.10.0"}, "has torch 2.10.0"),
    ],
)
def test_env_says_what_the_host_lacks(fault, message):
    error = lent_packages(1, **fault).stderr
    assert message in error
    assert "SKERRY_HOST_PYTHON" in error
