"""Reads, compares and plots the results of Skerry's training runs. Needs neither MPI nor LibTorch."""

from skerry import export, plot
from skerry.comparison import compare
from skerry.errors import InputError
from skerry.folders import load_all
from skerry.grouping import Arm, arms, tidy
from skerry.reports import report
from skerry.retiming import retime
from skerry.run import Run, load
from skerry.tables import readable

__all__ = [
    "Arm",
    "InputError",
    "Run",
    "arms",
    "compare",
    "export",
    "load",
    "load_all",
    "plot",
    "readable",
    "report",
    "retime",
    "tidy",
]
