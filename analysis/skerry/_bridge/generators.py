"""Python's and NumPy's global random generators. Skerry handles LibTorch's itself."""

import random
from collections.abc import Callable
from threading import Event

import numpy as np

_was_seeded = Event()


def seed(bits: int) -> None:
    """These two would otherwise make a resumed run differ."""
    random.seed(bits)
    np.random.seed([bits & 0xFFFFFFFF, bits >> 32])
    _was_seeded.set()


def save_generators() -> Callable[[], None]:
    """Where no pass seeds them, all nodes draw from one sequence, which must not be wound back."""
    if not _was_seeded.is_set():
        return lambda: None
    _was_seeded.clear()
    python_state, numpy_state = random.getstate(), np.random.get_state()

    def restore() -> None:
        random.setstate(python_state)
        np.random.set_state(numpy_state)

    return restore
