"""Launches Skerry's training runs, and reads, compares and plots them. Only launching needs the program."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from skerry import export, plot
    from skerry.comparing.branches import from_branch
    from skerry.comparing.comparison import compare
    from skerry.comparing.grouping import Arm, arms, tidy
    from skerry.comparing.reports import report
    from skerry.comparing.selection import best, rename, select
    from skerry.comparing.tables import readable
    from skerry.comparing.typesetting import latex
    from skerry.errors import DivergedError, InputError, RunError, StoppedError
    from skerry.ladders.extrapolation import backtest, extrapolate
    from skerry.program.launching import calibrate, plan, sweep, train
    from skerry.reading.files import load
    from skerry.reading.folders import load_all
    from skerry.reading.run import Run
    from skerry.timing.retiming import retime
    from skerry.tuning import Tuning, tune
    from skerry.watching import watch

__all__ = [
    "Arm",
    "DivergedError",
    "InputError",
    "Run",
    "RunError",
    "StoppedError",
    "Tuning",
    "arms",
    "backtest",
    "best",
    "calibrate",
    "compare",
    "export",
    "extrapolate",
    "from_branch",
    "latex",
    "load",
    "load_all",
    "plan",
    "plot",
    "readable",
    "rename",
    "report",
    "retime",
    "select",
    "sweep",
    "tidy",
    "train",
    "tune",
    "watch",
]

# The names that each module lends to the package. They load on first use, so that the program's interpreter
# starts without pandas, xarray, h5py or matplotlib.
_MODULES = {
    "comparing.branches": ["from_branch"],
    "comparing.comparison": ["compare"],
    "comparing.grouping": ["Arm", "arms", "tidy"],
    "comparing.reports": ["report"],
    "comparing.selection": ["best", "rename", "select"],
    "comparing.tables": ["readable"],
    "comparing.typesetting": ["latex"],
    "errors": ["DivergedError", "InputError", "RunError", "StoppedError"],
    "export": [],
    "ladders.extrapolation": ["backtest", "extrapolate"],
    "plot": [],
    "plugin": [],
    "program.launching": ["calibrate", "plan", "sweep", "train"],
    "reading.files": ["load"],
    "reading.folders": ["load_all"],
    "reading.run": ["Run"],
    "timing.retiming": ["retime"],
    "tuning": ["Tuning", "tune"],
    "units": [],
    "watching": ["watch"],
}

if not TYPE_CHECKING:  # a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        for home, names in _MODULES.items():
            if name == home or name in names:
                module = importlib.import_module(f"{__name__}.{home}")
                return module if name == home else getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
