"""Runs the program as a child process: relays its output, stops it safely and raises its errors."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skerry.errors import DivergedError, InputError, RunError, StoppedError
from skerry.program.packaged import REMEDY, program
from skerry.reading.files import printable

FINISHED, BAD_INPUT, DIVERGED, STOPPED = 0, 2, 3, 75
EVENTS = "SKERRY_EVENTS"  # names the file to which the program appends its events, as lines of JSON
MPIRUN_REMARK = re.compile(r"^-{70,}\n.*?(?:^-{70,}\n|\Z)|^\w+: Forwarding signal[^\n]*\n", re.M | re.S)
POLL_S = 0.05
INTERRUPTS_TO_KILL = 3

Event = dict[str, Any]


def read_events(file: Path) -> list[Event]:
    """The last line counts once it is whole."""
    return [json.loads(os.fsdecode(line)) for line in file.read_bytes().split(b"\n")[:-1]]


@dataclass(frozen=True)
class Ended:
    """What a launch that has ended left."""

    code: int
    events: list[Event]
    errors: str  # all that it and its launcher wrote to standard error

    def all(self, name: str) -> list[Event]:
        return [event for event in self.events if event["event"] == name]

    def last(self, name: str) -> Event:
        if not (events := self.all(name)):
            raise RunError("the program did not report its work; use one of the same version as this package")
        return events[-1]

    @property
    def message(self) -> str:
        if errors := self.all("error"):
            return printable(errors[0]["message"])
        how = f"by signal {-self.code}" if self.code < 0 else f"with exit code {self.code}"
        return f"the program ended {how}\n{self.errors[-3000:]}".strip()

    def check(self) -> None:
        """Raises unless the program finished, or stopped at run.stop-after as it was asked to."""
        if self.code == STOPPED and (reason := self.last("stopped")["reason"]) != "run.stop-after":
            raise StoppedError(f"the program stopped ({reason}); start it again to resume")
        if self.code not in (FINISHED, STOPPED):
            raise {BAD_INPUT: InputError, DIVERGED: DivergedError}.get(self.code, RunError)(self.message)

    def warnings(self, *, but: Collection[str] = ()) -> list[str]:
        """`but` lists topics to leave out."""
        return [printable(event["message"]) for event in self.all("warning") if event["topic"] not in but]


def _command(arguments: Sequence[str], ranks: int) -> list[str]:
    if isinstance(ranks, bool) or not hasattr(ranks, "__index__") or ranks < 1:
        raise InputError(f"ranks must be a whole number from 1, got {ranks!r}")
    if (command := program()) is None:
        raise InputError(f"there is no `skerry` on PATH; {REMEDY}")
    arguments = [*arguments, *(["--ranks", str(ranks)] if ranks > 1 else [])]
    if setpriv := shutil.which("setpriv"):
        # If this process is killed, as in a kernel's restart, the run saves and stops instead of going on.
        command = [setpriv, "--pdeathsig", "USR1", *command]
    return [*command, *arguments]


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collects the signals whose handlers could raise, and delivers the first of them after the block."""
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
    is_main = threading.current_thread() is threading.main_thread()
    earlier = {
        number: signal.signal(number, lambda number, _: caught.append(number))
        for number in numbers
        if is_main and callable(signal.getsignal(number))
    }
    try:
        yield caught
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


class _Relay:
    """Shows what the program has added to its two files of output."""

    def __init__(self, output: Path, errors: Path, events: Path) -> None:
        self._output, self._errors, self._events = output, errors, events
        self._output_bytes = self._error_characters = 0

    def show(self) -> None:
        with self._output.open("rb") as file:
            file.seek(self._output_bytes)
            new = re.sub(rb"(?s)(.*(?:\n|\x1b\[K))?.*", rb"\1", file.read(), count=1)  # whole lines and bars
        self._output_bytes += len(new)
        text = new.decode(errors="replace")
        if not sys.stdout.isatty():  # a notebook knows the carriage return, but cannot erase a line
            text = text.replace("\r\x1b[K", f"\r{' ' * 84}\r").replace("\x1b[K", "    ")
        for part, stream in [(text, sys.stdout), (self._new_errors(), sys.stderr)]:
            if part:
                print(part, end="", file=stream, flush=True)

    def _new_errors(self) -> str:
        errors = MPIRUN_REMARK.sub("", os.fsdecode(self._errors.read_bytes()))
        if len(errors) > self._error_characters:
            # The program's error is left out, since it will be raised.
            for event in read_events(self._events):
                if event["event"] == "error":
                    errors = errors.partition(event["message"].partition("\n")[0] + "\n")[0]
        errors = errors[self._error_characters : errors.rfind("\n") + 1]
        self._error_characters += len(errors)
        return printable(errors)


def _wait(child: "subprocess.Popen[bytes]", caught: list[int], relay: _Relay | None) -> None:
    has_asked = False
    while child.poll() is None:
        if caught.count(signal.SIGINT) >= INTERRUPTS_TO_KILL:
            child.terminate()  # the second request ends the ranks at once
            with suppress(subprocess.TimeoutExpired):
                child.wait(3)
            child.kill()
        elif caught and not has_asked:
            child.send_signal(signal.SIGUSR1)
            has_asked = True
        if relay:
            relay.show()
        time.sleep(POLL_S)
    if relay:
        relay.show()


def pass_on_progress(events: list[Event]) -> None:
    """Tells a batch script that has started this process that its job has got somewhere."""
    if outer := os.environ.get(EVENTS):
        with Path(outer).open("a") as file:
            for event in events:
                if event["event"] in ("saved", "ended"):
                    print(json.dumps(event, separators=(",", ":")), file=file)


class Child:
    """The program, started as `skerry ARGUMENTS`. Leaving its block makes it save and stop."""

    def __init__(self, arguments: Sequence[str], ranks: int) -> None:
        command = _command(arguments, ranks)
        self._scratch = tempfile.TemporaryDirectory(prefix="skerry-")
        # Unlike pipes, files can still be written to after this process has died.
        self._output, self._errors, self._events = (
            Path(self._scratch.name, name) for name in ("output", "errors", "events")
        )
        self._events.touch()
        with self._output.open("wb") as stdout, self._errors.open("wb") as stderr:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env=os.environ | {EVENTS: str(self._events)},
                start_new_session=True,  # a terminal and Jupyter both send SIGINT to a whole process group
            )

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        _wait(self.process, [signal.SIGUSR1], None)
        self._scratch.cleanup()

    def wait(self, caught: list[int], *, quiet: bool = True) -> Ended:
        """`caught` is from deferred_signals(). A signal there makes the program save and stop."""
        _wait(self.process, caught, None if quiet else _Relay(self._output, self._errors, self._events))
        ended = self.so_far()
        pass_on_progress(ended.events)
        return ended

    def so_far(self) -> Ended:
        """The code is 0 while it runs."""
        return Ended(
            self.process.returncode or 0, read_events(self._events), self._errors.read_text(errors="replace")
        )


def launch(arguments: Sequence[str], ranks: int = 1, *, quiet: bool = True) -> Ended:
    """Runs `skerry ARGUMENTS`. An interrupt takes effect once the program has saved and stopped."""
    with deferred_signals() as caught, Child(arguments, ranks) as child:
        return child.wait(caught, quiet=quiet)
