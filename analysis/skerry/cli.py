"""Compares, plots and exports the results of Skerry's runs."""

import argparse
import functools
import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from skerry import export, plot
from skerry.comparing.branches import from_branch
from skerry.comparing.comparison import compare
from skerry.comparing.reports import report
from skerry.comparing.selection import best, rename, select
from skerry.comparing.tables import as_text, write_csv
from skerry.comparing.typesetting import latex
from skerry.console import reporting
from skerry.errors import InputError
from skerry.ladders.extrapolation import extrapolation
from skerry.ladders.predictions import CONFIDENCE
from skerry.ladders.sources import table_path
from skerry.plot.curves import AXES, MODELS
from skerry.reading.files import printable
from skerry.reading.folders import as_run, load_all
from skerry.reading.run import Run
from skerry.timing.retiming import retime
from skerry.watching import watch

NETWORK_OPTIONS: dict[str, dict[str, Any]] = {
    "bandwidth": {"help": "such as 100Mbit/s"},
    "latency": {"help": "one way, such as 50ms"},
    "step_time": {"help": "a node's computing in a step, such as 0.1s"},
    "slowdown": {"help": "a factor for each node, such as 1,1,2,1"},
    "efficiency": {"type": float, "help": "the share of the bandwidth that payload gets"},
    "stack": {"help": "the software that syncs, such as gloo"},
    "collective": {"help": "how a sync is carried out, such as best"},
    "egress_price": {"help": "of a gigabyte between regions"},
    "node_price": {"help": "of a node for an hour"},
}
GOAL_OPTIONS: dict[str, dict[str, Any]] = {
    "target": {"type": float, "metavar": "LOSS", "help": "the time to this validation loss"},
    "target_accuracy": {"type": float, "metavar": "SHARE", "help": "the time to this accuracy, such as 0.9"},
    "within": {"metavar": "TIME", "help": "the loss by this time, such as 90s"},
}
# A plot takes those that its function has parameters for.
PLOT_OPTIONS: dict[str, dict[str, Any]] = {
    "x": {"nargs": "+", "choices": AXES, "help": "what the horizontal axis shows; each gets a panel"},
    "model": {"choices": MODELS, "help": "the averaged model, node 0's, the master, or the training loss"},
    "first_step": {
        "type": int,
        "metavar": "STEP",
        "help": "1 by default, which leaves the untrained model out",
    },
    "last_step": {"type": int, "metavar": "STEP"},
    "top": {"type": float, "help": "the upper end of the vertical axis"},
    "smooth": {"type": int, "metavar": "STEPS"},
    "steps": {"type": int, "nargs": "+", "help": "the steps to draw a heat map for"},
    "after_sync": {"action": "store_true", "help": "show the values after each step's sync, not before it"},
    "entry": {
        "type": int,
        "help": "the entry of a vector, from 0; by default all, or for several runs their mean",
    },
    "clients": {"type": int, "help": "how many to show; 50 by default"},
    "bandwidths": {"nargs": 2, "metavar": ("LOWEST", "HIGHEST")},
    "to": {"metavar": "WEIGHTS", "help": "the size to predict the loss at, such as 8e9"},
    "baseline": {"metavar": "METHOD", "help": "that the gaps are to; by default, data parallelism"},
}
# These come before the folders.
PLOT_SUBJECTS = {"name": "of the series, such as diloco/cosine", "option": "such as optim.lr"}


def _goal(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in GOAL_OPTIONS}


def _runs(arguments: argparse.Namespace, *, by_size: bool = False) -> list[Run]:
    runs = load_all(*arguments.runs)
    if arguments.only or arguments.without:
        runs = select(runs, arguments.only, without=arguments.without)
    runs = retime(runs, **{name: getattr(arguments, name) for name in NETWORK_OPTIONS})
    if arguments.from_branch:
        runs = from_branch(runs)
    if arguments.best:
        sizes = sorted({run.parameters for run in runs})
        groups = [[run for run in runs if run.parameters == size] for size in sizes] if by_size else [runs]
        choice = _goal(arguments) | {"clock": arguments.clock, "per": arguments.per}
        runs = [run for group in groups for run in best(group, **choice)]
    elif arguments.per:
        raise InputError("--per is for --best; add that")
    return rename(runs, dict(arguments.rename)) if arguments.rename else runs


def _ladder(arguments: argparse.Namespace) -> list[Run] | Path:
    tables = [path for path in arguments.runs if table_path(path)]
    if not tables:
        return _runs(arguments, by_size=True)
    if len(arguments.runs) > 1:
        raise InputError(f"{tables[0]} is a table, and must be the whole ladder; join the rows in one file")
    for option in ("only", "without", "best", "per", "rename"):
        if getattr(arguments, option):
            raise InputError(f"{_flag(option)} is for runs; leave it out, and edit the table instead")
    return Path(tables[0])


def _save(files: dict[Path, Callable[[Path], object]], *lines: str) -> None:
    """The files come before any output, so that a reader that closes the pipe costs none of them."""
    for path, write in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path)
    print(*lines, *(f"Wrote {printable(path)}" for path in files), sep="\n")


def _write_text(text: str, path: Path) -> None:
    path.write_text(text, encoding="utf-8", errors="replace")


def _table(arguments: argparse.Namespace) -> None:
    for option in ("columns", "math"):
        if getattr(arguments, option) and not arguments.latex:
            raise InputError(f"{_flag(option)} is for --latex; add that")
    comparison = compare(
        _runs(arguments), **_goal(arguments), clock=arguments.clock, each_seed=arguments.each_seed
    )
    lines = [as_text(comparison)]
    if arguments.best:
        lines.append("Each best setting was chosen on these same seeds, which flatters it a little.")
    files: dict[Path, Callable[[Path], object]] = {}
    if arguments.csv:
        files[arguments.csv] = functools.partial(write_csv, comparison)
    if arguments.latex:
        files[arguments.latex] = functools.partial(
            _write_text, latex(comparison, arguments.columns, math=arguments.math)
        )
    _save(files, *lines)


def _extrapolate(arguments: argparse.Namespace) -> None:
    if arguments.csv and any(
        arguments.csv.resolve() == path.expanduser().resolve() for path in arguments.runs
    ):
        raise InputError(f"--csv would replace the ladder {arguments.csv}; name another file")
    table, text = extrapolation(_ladder(arguments), arguments.to, arguments.baseline, arguments.confidence)
    _save({arguments.csv: functools.partial(write_csv, table)} if arguments.csv else {}, text)


def _plot(arguments: argparse.Namespace) -> None:
    subject, *taken = inspect.signature(arguments.draw).parameters
    options = {name: value for name, value in vars(arguments).items() if name in taken and value is not None}
    for name, value in _goal(arguments).items():
        if value is not None and name not in taken and not arguments.best:
            raise InputError(f"this plot takes {_flag(name)} only to choose with --best; add that")
    if arguments.draw is plot.sensitivity:
        arguments.best = False  # it takes the best at each value, and needs them all for that
    read: Callable[[argparse.Namespace], object] = _ladder if subject == "ladder" else _runs
    figure: Figure = arguments.draw(arguments.table if subject == "table" else read(arguments), **options)
    if arguments.math:
        plot.typeset(figure)
    _save({arguments.out: functools.partial(plot.save, figure, width=arguments.width)})


def _report(arguments: argparse.Namespace) -> None:
    page = report(_runs(arguments), **_goal(arguments), math=arguments.math)
    _save({arguments.out: functools.partial(_write_text, page)})


def _export_model(arguments: argparse.Namespace) -> None:
    if arguments.follow:
        raise InputError("--follow is for --tensorboard and --wandb; leave it out")
    folder, out = as_run(arguments.runs).folder, arguments.hf.expanduser()
    from skerry.export.hugging_face import hugging_face

    hugging_face(folder, out)
    print(f"Wrote {printable(out)}")


def _export(arguments: argparse.Namespace) -> None:
    if arguments.wandb is None and (arguments.name or arguments.offline):
        raise InputError("--name and --offline are for --wandb; leave them out")
    if arguments.hf is not None:
        _export_model(arguments)
        return
    if arguments.wandb is not None:
        names = export.wandb(
            arguments.runs,
            arguments.wandb,
            name=arguments.name,
            offline=arguments.offline,
            follow=arguments.follow,
        )
    else:
        names = export.tensorboard(arguments.runs, arguments.tensorboard, follow=arguments.follow)
    print("\n".join(f"Exported {name}" for name in names))


def _file_ending_in(*endings: str) -> Callable[[str], Path]:
    """The check keeps a forgotten file name from costing the user a file."""

    def check(text: str) -> Path:
        if Path(text).suffix.lower().lstrip(".") not in endings:
            raise argparse.ArgumentTypeError(f"the name must end in .{', .'.join(endings)}; got {text!r}")
        return Path(text).expanduser()

    return check


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _add_choices(command: argparse.ArgumentParser) -> None:
    command.set_defaults(clock="simulated")
    command.add_argument(
        "--from-branch", action="store_true", help="count a branch's time and bytes from its branch point"
    )
    goals = command.add_argument_group("to judge arms by something other than their final loss")
    for option, settings in GOAL_OPTIONS.items():
        goals.add_argument(_flag(option), **settings)
    _add_arm_choices(command)


def _add_arm_choices(command: argparse.ArgumentParser) -> None:
    arms = command.add_argument_group(
        "to choose and name arms",
        "ARM is a name, a method, a part such as diloco.every=30, or a pattern with *",
    )
    repeated: dict[str, Any] = {"action": "append", "default": []}
    arms.add_argument("--only", metavar="ARM", help="keep these, in this order; may be repeated", **repeated)
    arms.add_argument("--without", metavar="ARM", help="leave these out; may be repeated", **repeated)
    arms.add_argument("--best", action="store_true", help="keep each method's best setting")
    arms.add_argument("--per", metavar="OPTION", help="keep a best for each of its values", **repeated)
    arms.add_argument(
        "--rename",
        nargs=2,
        metavar=("ARM", "NAME"),
        help="give an arm a new name; may be repeated",
        **repeated,
    )
    arms.add_argument("--math", action="store_true", help="typeset what stands between two $ in a name")


def _add_ladder(command: argparse.ArgumentParser) -> None:
    """A ladder is about final losses, so it takes no goal and no network."""
    command.add_argument(
        "runs",
        nargs="+",
        type=Path,
        metavar="LADDER",
        help="a folder above runs of several sizes, or a CSV file",
    )
    command.set_defaults(
        clock="simulated", from_branch=False, **dict.fromkeys(GOAL_OPTIONS | NETWORK_OPTIONS)
    )
    _add_arm_choices(command)


def _add_command(
    commands: "argparse._SubParsersAction[argparse.ArgumentParser]",
    name: str,
    summary: str,
    action: Callable[[argparse.Namespace], None],
    subjects: Iterable[str] = (),
    reads: str = "runs",
) -> argparse.ArgumentParser:
    command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    command.set_defaults(action=action)
    if reads == "ladder":
        _add_ladder(command)
        return command
    if reads == "table":
        command.add_argument("table", type=Path, metavar="PLAN.csv", help="what skerry plan --csv wrote")
        command.set_defaults(math=False, **dict.fromkeys(GOAL_OPTIONS))
        return command
    for subject in subjects:
        command.add_argument(subject, metavar=subject.upper(), help=PLOT_SUBJECTS[subject])
    command.add_argument(
        "runs", nargs="+", type=Path, metavar="FOLDER", help="a run's folder, or a folder above several runs"
    )
    if action is not _export:
        network = command.add_argument_group("to simulate another network than the runs had")
        for option, settings in NETWORK_OPTIONS.items():
            network.add_argument(_flag(f"network.{option}"), dest=option, **settings)
        _add_choices(command)
    return command


def _add_plots(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(required=True, metavar="KIND")
    image = _file_ending_in(*FigureCanvasBase.get_supported_filetypes())
    for name in plot.__all__:
        draw = getattr(plot, name)
        parameters = inspect.signature(draw).parameters
        command = _add_command(
            kinds,
            name.replace("_", "-"),
            draw.__doc__,
            _plot,
            PLOT_SUBJECTS.keys() & parameters,
            next(iter(parameters)),
        )
        command.set_defaults(draw=draw)
        command.add_argument(
            "--out", type=image, required=True, metavar="FILE", help="such as a.png or a.pdf"
        )
        command.add_argument("--width", help="for a paper: column (3.25 inches), page (6.75), or inches")
        for option in parameters:
            if option in PLOT_OPTIONS:
                command.add_argument(_flag(option), **PLOT_OPTIONS[option])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("skerry-results", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    table = _add_command(commands, "table", "compare the runs, a row for each arm", _table)
    table.add_argument(
        "--clock", choices=["simulated", "wall"], default="simulated", help="the clock that times the target"
    )
    table.add_argument("--each-seed", action="store_true", help="print one row per run")
    table.add_argument(
        "--csv", type=_file_ending_in("csv"), metavar="FILE", help="also write the numbers there"
    )
    table.add_argument(
        "--latex", type=_file_ending_in("tex"), metavar="FILE", help="also write a booktabs table there"
    )
    table.add_argument(
        "--columns", nargs="+", metavar="HEADING", help="the LaTeX table's columns, by their printed headings"
    )

    _add_plots(commands.add_parser("plot", help="save a plot"))

    summary = "predict each method's loss at a larger size, from runs of several sizes"
    far = _add_command(commands, "extrapolate", summary, _extrapolate, reads="ladder")
    far.add_argument("--to", required=True, **PLOT_OPTIONS["to"])
    far.add_argument("--baseline", **PLOT_OPTIONS["baseline"])
    far.add_argument(
        "--confidence",
        type=float,
        default=CONFIDENCE,
        metavar="SHARE",
        help=f"of the intervals ({CONFIDENCE})",
    )
    far.add_argument(
        "--csv", type=_file_ending_in("csv"), metavar="FILE", help="also write the numbers there"
    )

    summary = "follow the live runs: their progress, losses, traffic and the time left"
    live = commands.add_parser("watch", help=summary, description=summary, allow_abbrev=False)
    live.set_defaults(action=lambda given: watch(given.runs, every=given.every, once=given.once))
    live.add_argument(
        "runs", nargs="+", type=Path, metavar="FOLDER", help="a run's, or one above several runs"
    )
    live.add_argument("--every", type=float, default=2, metavar="SECONDS", help="between two looks (2)")
    live.add_argument("--once", action="store_true", help="print the table once, and do not wait")

    page = _add_command(commands, "report", "save the table and the plots as one HTML file", _report)
    page.add_argument("--out", type=_file_ending_in("html", "htm"), required=True, metavar="FILE")

    copy = _add_command(
        commands,
        "export",
        "copy the metrics to TensorBoard or W&B, or a model to Hugging Face's format",
        _export,
    )
    sink = copy.add_mutually_exclusive_group(required=True)
    sink.add_argument("--tensorboard", type=Path, metavar="LOGDIR")
    sink.add_argument("--wandb", metavar="PROJECT")
    sink.add_argument("--hf", type=Path, metavar="FOLDER", help="write one run's model for from_pretrained")
    copy.add_argument("--name", help="the name of the W&B run")
    copy.add_argument("--offline", action="store_true", help="keep the W&B run in ./wandb, for wandb sync")
    copy.add_argument(
        "--follow",
        nargs="?",
        type=float,
        default=0,
        const=1800,
        metavar="SECONDS",
        help="go on until the runs end, or nothing has changed for this long (1800)",
    )
    return parser


def main() -> None:
    arguments = _parser().parse_args()
    with reporting("skerry-results"):
        arguments.action(arguments)
