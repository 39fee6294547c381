"""Finds each method's best settings, and confirms them on fresh seeds. The same command resumes."""

import argparse
import os
import re
import signal
import sys

from skerry.console import reporting
from skerry.errors import InputError, StoppedError
from skerry.reading.files import printable
from skerry.tuning import open_study, tune
from skerry.tuning.methods import Methods
from skerry.tuning.program import Program

HOW_TO_RESUME = "the same command, without --overwrite, resumes"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "skerry-tune",
        usage="%(prog)s STUDY.ini [--section.key VALUE ...] [--ranks K] [--overwrite]",
        description=__doc__,
        epilog="Besides the program's options, it takes --tune.target LOSS, --tune.target-accuracy SHARE, "
        "--tune.within TIME, --tune.budget RUNS, --tune.seed SEED, --tune.up-to WEIGHTS and "
        "--range.section.key 'LOW .. HIGH log'. "
        "Exit codes: 0 finished, 2 bad input, 3 every trial diverged, 75 stopped, 1 anything else.",
        allow_abbrev=False,
    )
    parser.add_argument("study", metavar="STUDY.ini", help="a study with [range], and perhaps [tune]")
    parser.add_argument(
        "--ranks",
        type=int,
        default=1,
        metavar="K",
        help="the ranks that the methods share; more than one uses mpirun",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--overwrite", action="store_true", help="forget the earlier search and its winners' runs"
    )
    mode.add_argument(
        "--worker",
        type=int,
        metavar="I",
        help="only search, beside other workers; run it without this once they end",
    )
    mode.add_argument("--list", action="store_true", help="show each arm's ranges, and train nothing")
    return parser


def _split(words: list[str]) -> tuple[dict[str, str], list[str]]:
    """The words --section.key VALUE and --section.key=VALUE, and all the others."""
    options, others = {}, []
    rest = iter(words)
    for word in rest:
        if not (found := re.fullmatch(r"--([^=]+\.[^=]+)(?:=(.*))?", word, re.S)):
            others.append(word)
        elif found[2] is not None:
            options[found[1]] = found[2]
        elif (value := next(rest, "--")).startswith("--"):
            raise InputError(f"{word} needs a value after it")
        else:
            options[found[1]] = value
    return options, others


def _stop(number: int, _: object) -> None:
    raise StoppedError(f"stopped by {signal.Signals(number).name}; {HOW_TO_RESUME}")


def main() -> None:
    with reporting("skerry-tune"):
        for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, _stop)
        options, others = _split(sys.argv[1:])
        arguments = _parser().parse_args(others)
        if int(os.environ.get("OMPI_COMM_WORLD_SIZE", 1)) > 1:
            raise InputError("skerry-tune starts mpirun itself; run it alone, with --ranks")
        if arguments.list:
            study = open_study(arguments.study, options)
            if study.wants_defaults:  # finding those takes each arm's plan, and so the data
                Methods(Program(study, 1))
            print(f"Goal: the lowest {study.goal.label}, for {study.budget:g} runs per method")
            for arm in study.arms or [""]:
                print(
                    f"{arm or 'run'}: "
                    f"{'; '.join(f'{key} = {each}' for key, each in study.ranges(arm).items())}"
                )
        elif arguments.worker is not None:
            study = open_study(arguments.study, options)
            from skerry.tuning.tuner import Tuner

            Tuner(study, arguments.ranks).search(arguments.worker)
        else:
            is_requeued = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
            overwrite = arguments.overwrite and not is_requeued
            try:
                found = tune(arguments.study, options=options, ranks=arguments.ranks, overwrite=overwrite)
            except KeyboardInterrupt:
                print(f"\nskerry-tune: stopped; {HOW_TO_RESUME}", file=sys.stderr)
                raise
            print(f"\n{found}\nThe winners' runs, best.csv and trials.csv are in {printable(found.folder)}")
