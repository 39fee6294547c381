"""Keeps the program running, so that many short commands share one start and go side by side."""

import fcntl
import os
import queue
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from skerry.errors import InputError, StoppedError
from skerry.program.process import Child, Ended, deferred_signals, pass_on_progress, read_events

POLL_S = 0.005


class Lanes:
    """Sets of ranks, each of which carries out one command at a time. Any thread may give one."""

    def __init__(self, child: Child, folder: Path) -> None:
        self._child, self._folder = child, folder
        self._is_closed = threading.Event()
        while not (serving := child.so_far().all("serving")):
            self._require_running()
            time.sleep(POLL_S)
        self.count: int = serving[0]["lanes"]
        self._free: queue.SimpleQueue[int] = queue.SimpleQueue()
        for lane in range(self.count):
            self._free.put(lane)

    def launch(self, arguments: Sequence[str]) -> Ended:
        """Runs `skerry ARGUMENTS` on the next lane that comes free."""
        lane = self._free.get()
        try:
            return self._ask(lane, arguments)
        finally:
            self._free.put(lane)

    def close(self) -> None:
        """The runs save and stop, and the commands that wait for them raise."""
        self._is_closed.set()

    def _ask(self, lane: int, arguments: Sequence[str]) -> Ended:
        self._require_running()
        events, draft = self._folder / f"{lane}.events", self._folder / f"{lane}.draft"
        events.write_bytes(b"")
        draft.write_bytes(b"".join(os.fsencode(word) + b"\0" for word in arguments))
        draft.rename(draft.with_suffix(".request"))
        while b'{"event":"answered"' not in (text := events.read_bytes()) or not text.endswith(b"\n"):
            self._require_running()
            time.sleep(POLL_S)
        *found, answer = read_events(events)
        pass_on_progress(found)
        return Ended(answer["code"], found, "")

    def _require_running(self) -> None:
        if not self._is_closed.is_set() and self._child.process.poll() is None:
            return
        if not self._is_closed.is_set():
            self._child.so_far().check()
        raise StoppedError("the program stopped; start it again to resume")


@contextmanager
def serving(beside: Path, ranks: int, lane_size: int, options: Sequence[str] = ()) -> Iterator[Lanes]:
    """Starts the ranks in lanes. Their commands go through a folder beside a file that all hosts see."""
    with ExitStack() as stack:
        try:
            scratch = tempfile.TemporaryDirectory(
                "-skerry-tune", f".{beside.stem}.", beside.parent, ignore_cleanup_errors=True
            )
        except OSError as error:
            raise InputError(
                f"cannot write a scratch file beside {beside} ({error.strerror}); "
                "copy the study to a folder of your own"
            ) from error
        folder = Path(stack.enter_context(scratch)).absolute()
        # The lanes end once this is released, even if this process is killed.
        lock = stack.enter_context((folder / "lock").open("w"))
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        child = stack.enter_context(Child(["serve", str(folder), str(lane_size), *options], ranks))
        lanes = None
        try:
            yield (lanes := Lanes(child, folder))
        finally:
            if lanes:
                lanes.close()
            (folder / "lock").unlink(missing_ok=True)
            with deferred_signals() as caught:
                child.wait(caught)
            for events in folder.glob("*.events"):
                pass_on_progress(read_events(events))
