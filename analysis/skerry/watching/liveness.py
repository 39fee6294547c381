"""Tells whether a run that says "running" still has a process."""

import socket
import time
from pathlib import Path

from skerry.reading.run import METRICS, Run

LOCK = ".lock"
QUIET_S = 120
QUIET_STEPS = 20


def _is_locked(lock: Path) -> bool | None:
    """None if there is no telling. The system frees the lock when the process ends, however it ends."""
    try:
        import fcntl  # Windows has none, and only reads runs

        with lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (ImportError, OSError):
        return None
    return False


def is_dead(run: Run) -> bool:
    """A run that has ended since it was loaded also seems dead, so the caller must look again."""
    if run.status != "running" or (is_locked := _is_locked(run.folder / LOCK)):
        return False
    if is_locked is not None and run.arrays["ranks/host"][0] == socket.gethostname():
        return True
    # On some clusters a host does not see another's locks, so there it takes a long silence too.
    wall = run.arrays["time/wall"]
    step_s = wall[-1] / len(wall) if len(wall) else 0
    signs = [file.stat().st_mtime for file in (run.folder / LOCK, run.folder / METRICS) if file.exists()]
    return bool(time.time() - max(signs, default=0) > QUIET_S + QUIET_STEPS * step_s)
