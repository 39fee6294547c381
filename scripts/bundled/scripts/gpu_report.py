"""Runs doctor, the GPU tests and the GPU benchmark within eight minutes, and writes one report."""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

BUNDLE = Path(__file__).resolve().parents[1]
GRACE_SECONDS = 8
PASSED = "passed"
NO_GPU = "NOT RUN: there is no GPU"


@dataclass(frozen=True)
class Part:
    name: str
    seconds: float  # it also gets what the parts before it left over
    command: list[str]
    needs_gpu: bool = True


def all_parts(has_gpu: bool) -> list[Part]:
    """Their limits leave half a minute of the eight for starting and stopping."""
    doctor = ["mpirun", "-np", "2", "skerry", "doctor", "--run.device", "cuda" if has_gpu else "cpu"]
    # A test runs two ranks or more, each with a CUDA context of its own.
    workers = max(2, min(8, len(os.sched_getaffinity(0)) // 2))
    tests = ["pytest", "-m", "gpu", "-n", str(workers), "-v", "--tb=short"]
    bench = ["python", str(BUNDLE / "bench/bench.py"), "--device", "cuda", "--repeats", "1"]
    return [
        Part("doctor" if has_gpu else "doctor, on the CPU", 100, doctor, needs_gpu=False),
        Part("GPU tests", 150, [*tests, str(BUNDLE / "tests/system")]),
        Part("benchmark gpt2-eager", 50, [*bench, "gpt2-eager"]),
        Part("benchmark scaling", 60, [*bench, "scaling"]),
        Part("benchmark gpt2-compiled", 90, [*bench, "gpt2-compiled"]),
    ]


def kill_session(leader: int) -> None:
    """mpirun gives each rank a process group of its own, but they stay in its session."""
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(ProcessLookupError, PermissionError):
            if os.getsid(int(entry.name)) == leader:
                os.kill(int(entry.name), signal.SIGKILL)


def execute(command: list[str], deadline: float, report: TextIO) -> str:
    """Returns the verdict. The command writes straight to the report, so a hang loses nothing."""
    print(f"$ {shlex.join(command)}", file=report, flush=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        try:
            job = subprocess.Popen(
                command,
                cwd=scratch,
                env=os.environ | {"PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=report,
                stderr=report,
                start_new_session=True,
            )
        except OSError as error:
            return f"FAILED: {error}"
        try:
            code = job.wait(deadline - time.monotonic())
            return PASSED if code == 0 else f"FAILED: exit code {code}"
        except subprocess.TimeoutExpired:
            # An interrupt lets pytest print the failures that it has found so far.
            job.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                job.wait(GRACE_SECONDS)
            return "FAILED: out of time"
        finally:
            kill_session(job.pid)


def say(text: str, report: TextIO) -> None:
    for file in (report, sys.stdout):
        print(text, file=file, flush=True)


def run_parts(parts: list[Part], has_gpu: bool, start: float, report: TextIO) -> bool:
    """Returns whether all passed."""
    verdicts, deadline = {}, start
    for part in parts:
        deadline += part.seconds
        say(f"\n== {part.name} (at {time.monotonic() - start:.0f} s)", report)
        verdict = execute(part.command, deadline, report) if has_gpu or not part.needs_gpu else NO_GPU
        say(verdict, report)
        verdicts[part.name] = verdict
    say(f"\n== Summary (at {time.monotonic() - start:.0f} s)", report)
    for name, verdict in verdicts.items():
        say(f"{name}: {verdict}", report)
    return all(verdict == PASSED for verdict in verdicts.values())


def main() -> int:
    parser = argparse.ArgumentParser(prog="gpu-report", description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default="gpu-report.txt", help="default: %(default)s")
    path = parser.parse_args().file
    try:
        report = path.open("w")
    except OSError as error:
        parser.error(f"cannot write {path}: {error.strerror}")
    # Parts have sessions of their own, so only an orderly exit ends them.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit("error: interrupted"))

    with report:
        start = time.monotonic()
        say(f"== The host (on {time.strftime('%Y-%m-%d %H:%M %Z')})", report)
        # With no GPU, pytest would skip every test and still exit with 0.
        has_gpu = execute(["python", str(BUNDLE / "scripts/describe_host.py")], start + 90, report) == PASSED
        if not has_gpu:
            say("PyTorch found no GPU that it can use, so nothing in this report tests one.", report)
        passed = run_parts(all_parts(has_gpu), has_gpu, start, report)
    print(f"\nThe report is in {path}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
