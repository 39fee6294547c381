"""One HTML page that needs no other file."""

import base64
from collections.abc import Callable
from functools import partial
from html import escape

import pandas as pd
from matplotlib.figure import Figure

from skerry import plot
from skerry.comparing.comparison import compare
from skerry.comparing.grouping import Arm, arms
from skerry.comparing.tables import headed, notes
from skerry.errors import InputError
from skerry.plot.canvas import png
from skerry.plot.formulas import as_html
from skerry.reading.folders import Runs, as_runs
from skerry.reading.protocols import protocol_of

DETAILED_ARMS = 16
HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>Skerry report</title>
<style>
body { font-family: sans-serif; max-width: 75em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse }
th, td { padding: 0.25em 0.7em; text-align: left; border-bottom: 1px solid #ddd }
img { display: block; max-width: 100%; margin: 1em 0 }
summary { cursor: pointer; padding: 0.3em 0 }
</style>
<h1>Skerry report</h1>"""


def _picture(what: str, draw: Callable[[], Figure], *, math: bool) -> str:
    try:
        image = base64.b64encode(png(plot.typeset(draw()) if math else draw())).decode()
    except InputError as error:
        return f"<p>No plot of {escape(what)}: {escape(str(error))}.</p>"
    return f'<img alt="{escape(what)}" src="data:image/png;base64,{image}">'


def _table(table: pd.DataFrame, *, math: bool = False) -> str:
    cells = table.map(as_html if math else escape).rename(columns=escape)
    with pd.option_context("display.max_colwidth", None):
        return str(cells.to_html(index=False, border=0, escape=False))


def _details(arm: Arm, *, with_plots: bool, math: bool) -> str:
    run = arm.runs[0]
    plots = {
        "node losses": partial(plot.node_losses, run, smooth=1 + run.last_step // 100),
        "drift": partial(plot.drift, run),
        "correlations": partial(plot.correlations, run),
        "the timeline": partial(plot.timeline, run),
    }
    plots |= {"staleness": partial(plot.staleness, run)} if protocol_of(run).has_staleness else {}
    plots |= {} if run.label_counts.empty else {"the labels": partial(plot.labels, run)}
    plots |= {path: partial(plot.series, run, path) for path in run.series_names}
    parts = [_picture(what, draw, math=math) for what, draw in plots.items() if with_plots]
    options = pd.DataFrame(
        {"option": list(run.config), "value": [str(value) for value in run.config.values()]}
    )
    name = as_html(arm.name) if math else escape(arm.name)
    return "\n".join([f"<details><summary>{name}</summary>", *parts, _table(options), "</details>"])


def report(
    runs: Runs,
    target: float | None = None,
    *,
    target_accuracy: float | None = None,
    within: str | None = None,
    math: bool = False,
) -> str:
    """The comparison, the loss curves, and each arm's first run in detail, as HTML."""
    runs = as_runs(runs)
    comparison = compare(runs, target, target_accuracy=target_accuracy, within=within)
    picture = partial(_picture, math=math)
    parts = [HEAD, _table(headed(comparison), math=math), f"<p>{escape(' '.join(notes(comparison)))}</p>"]
    parts += [
        picture("loss", partial(plot.loss, runs, x)) for x in (["tokens", "bytes"], ["simulated", "wall"])
    ]
    if target_accuracy is not None:
        parts.append(picture("accuracy", partial(plot.accuracy, runs, ["tokens", "simulated"])))
    if "rounds" in comparison:
        by_round = plot.accuracy if all("global_accuracy" in run.evaluations for run in runs) else plot.loss
        parts.append(picture("the score by round", partial(by_round, runs, "round")))
    if any(len(run.client_scores) for run in runs):
        parts.append(picture("the clients' scores", partial(plot.client_scores, runs)))
    if "target" in comparison:
        draw = partial(plot.time_to_target, runs, target, target_accuracy=target_accuracy)
        parts.append(picture("time to the target", draw))
    if any("master_loss" in run.evaluations for run in runs):
        parts.append(picture("the master's loss", partial(plot.loss, runs, model="master")))
    if len(runs) > 1:  # a lone run's are among its details
        if "staleness" in comparison:
            parts.append(picture("staleness", partial(plot.staleness, runs)))
        paths = dict.fromkeys(path for run in runs for path in run.series_names)
        parts += [picture(path, partial(plot.series, runs, path)) for path in paths]
    parts.append("<h2>The first run of each arm</h2>")
    groups = arms(runs)
    if len(groups) > DETAILED_ARMS:
        parts.append(f"<p>Only the first {DETAILED_ARMS} have plots. Name fewer runs to see the others'.</p>")
    parts += [
        _details(arm, with_plots=number < DETAILED_ARMS, math=math) for number, arm in enumerate(groups)
    ]
    return "\n".join([*parts, "</html>\n"])
