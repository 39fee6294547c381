"""The errors that the package raises."""

from collections.abc import Collection
from importlib.util import find_spec


class InputError(ValueError):
    """Its message names the cause and the remedy."""


class RunError(RuntimeError):
    """The program failed. The message is the program's own."""


class DivergedError(RunError):
    """A loss or a weight was not finite. The run's metrics up to there are kept."""


class StoppedError(RunError):
    """A signal or a job's time limit stopped the program with a checkpoint. The same call resumes."""


def require_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, got {value!r}")


def require_package(package: str, purpose: str) -> None:
    # A folder of that name, such as the one that wandb leaves, passes for a package without an origin.
    if (found := find_spec(package)) is None or found.origin is None:
        raise InputError(f"{purpose} needs the package {package}; run: pip install {package}")
