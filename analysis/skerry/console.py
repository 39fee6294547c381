"""How the package's commands report warnings and errors."""

import functools
import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from skerry.errors import DivergedError, InputError, RunError, StoppedError


@contextmanager
def reporting(command: str) -> Iterator[None]:
    """Says each warning once, and turns an error into a line and one of the program's exit codes."""
    say_once = functools.cache(lambda text: print(f"{command}: warning: {text}", file=sys.stderr))
    warnings.showwarning = lambda message, *_, **__: say_once(str(message))
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may have letters that the locale lacks
    try:
        yield
    except StoppedError as error:
        print(f"{command}: {error}", file=sys.stderr)
        sys.exit(75)
    except (InputError, OSError, RunError) as error:
        print(f"{command}: error: {error}", file=sys.stderr)
        sys.exit(3 if isinstance(error, DivergedError) else 1 if isinstance(error, RunError) else 2)
    except KeyboardInterrupt:
        sys.exit(130)
