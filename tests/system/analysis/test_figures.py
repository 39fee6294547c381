"""Figures for a paper: labels stay apart, curves differ without colour, and maths comes on request."""

import itertools
import random
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skerry
from harness import results, strategy, train
from matplotlib.text import Text
from skerry import plot

WORDS = ["diloco", "optim.lr=0.003,", "a name ", "W" * 30, r"$\beta_1 = 0.9$ ", "streaming-diloco.every=30,"]
AXES = ["step", "round", "tokens", "examples", "bytes", "wall", "simulated"]
MERGING = strategy("diloco") | {"diloco.merge": "median", "diloco.every": 2, "run.steps": 12}


def assert_labels_apart(figure, monkeypatch, suffix="png"):
    """Looks at what is drawn while the figure is saved."""
    drawn, draw = {}, Text.draw

    def spy(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            drawn[text] = (text.get_text(), text.get_window_extent(renderer), figure.bbox.frozen())

    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", spy)
        figure.savefig(f"figure.{suffix}")
    assert len(drawn) > 3
    pairs = itertools.combinations(drawn.values(), 2)
    assert not [(a, b) for (a, one, _), (b, other, _) in pairs if one.overlaps(other)]
    assert not [
        words
        for words, box, page in drawn.values()
        if not (page.contains(*box.min) and page.contains(*box.max))
    ]


def scaled(run, factor):
    totals = ["time/simulated", "merge/simulated", "time/wall", "traffic/sent", "merge/bytes", "train/tokens"]
    return replace(run, arrays=run.arrays | {path: run.arrays[path] * factor for path in totals})


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    """Runs for the plots that the study cannot give."""
    folder = tmp_path_factory.mktemp("others")
    train(folder / "few", MERGING | {"run.nodes": 5, "failures.script": "1:5-8, 4:1-"})
    train(folder / "many", MERGING | {"run.nodes": 12})
    train(folder / "async", strategy("async-diloco") | {"run.nodes": 3, "network.slowdown": "1,2,5"})
    federated = {"run.nodes": 3, "clients.count": 6, "eval.clients": 6, "run.steps": 9, "eval.every": 3}
    train(folder / "federated", strategy("federated") | federated)
    return {run.name: run for run in skerry.load_all(folder)}


def random_figure(kind, chance, study, others):
    def name():
        return "".join(chance.choices(WORDS, k=chance.choice([1, 2, 7]))) + str(chance.random())[:6]

    def named(run):
        return replace(run, label=name())

    def several(run):
        return [named(run) for _ in range(chance.choice([2, 5, 21]))]

    run = skerry.load(study / "diloco,run.seed=1")
    reached = run.evaluations["global_loss"].min()
    if kind in ("loss", "perplexity", "accuracy"):
        run = replace(run, arrays=run.arrays | {"eval/global_accuracy": 1 / run.arrays["eval/global_loss"]})
        runs = several(scaled(run, 10 ** chance.uniform(-3, 9)))
        return getattr(plot, kind)(runs, chance.sample(AXES, chance.choice([1, 2, 4])))
    if kind == "sensitivity":
        values = chance.choice(
            [["".join(chance.choices(WORDS, k=2)) for _ in range(6)], 1e-4 * 3.0 ** np.arange(8)]
        )
        runs = [replace(run, config=run.config | {"mine.option": value}) for value in values]
        return plot.sensitivity(runs, "mine.option", reached)
    if kind == "time_to_target":
        return plot.time_to_target(
            several(run), reached, bandwidths=["2Mbps", f"{chance.choice([3, 20, 1e6])}Mbps"]
        )
    if kind == "size":
        sizes = 10 ** chance.uniform(3, 9) * 2.0 ** np.arange(5)
        names = ["ddp", *(name() for _ in range(chance.choice([1, 12])))]
        rows = [
            (each, round(size), (2 + (size / sizes[0]) ** -0.3) * (1 + number / 300))
            for number, each in enumerate(names)
            for size in sizes
        ]
        return plot.size(pd.DataFrame(rows, columns=["method", "parameters", "loss"]), round(9 * sizes[-1]))
    if kind == "plan":
        rows = [("diloco", name(), 10 ** chance.uniform(3, 8), 12.5, 2, 1.9, 2.1) for _ in range(9)]
        columns = ["strategy", "setting", "seconds", "cost", "loss", "low", "high"]
        return plot.plan(pd.DataFrame(rows, columns=columns))
    if kind == "labels":
        counts = np.arange(6 * chance.choice([10, 30])).reshape(6, -1) * 1e5
        return plot.labels(named(replace(run, arrays=run.arrays | {"partition/labels": counts})))
    if kind == "client_scores":
        return plot.client_scores(several(others["federated"]))
    if kind == "staleness":
        return plot.staleness(several(others["async"])[: chance.choice([1, 21])])
    run = named(others[chance.choice(["few", "many"])])
    return plot.series(run, "counted") if kind == "series" else getattr(plot, kind)(run)


@pytest.mark.filterwarnings("error:constrained_layout")
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", plot.__all__)
def test_no_two_labels_overlap_and_none_is_cut_off(study, others, monkeypatch, kind, seed):
    chance = random.Random(f"{kind} {seed}")
    figure = random_figure(kind, chance, study, others)
    if chance.random() < 0.3:
        plot.typeset(figure)
    if width := chance.choice([None, "column", "column", "page", chance.uniform(1.5, 3)]):
        plot.fit(figure, width)
    assert_labels_apart(figure, monkeypatch, chance.choice(["png", "pdf", "svg"]))


@pytest.mark.parametrize("span", [1.01, 3, 8, 40, 1e9])
def test_an_axis_of_bytes_is_labelled_in_bytes_at_any_span(study, span):
    figure = plot.loss(study / "ddp,run.seed=1", "bytes")
    (ax,) = figure.axes
    ax.set_xlim(2.2e5, 2.2e5 * span)
    plot.fit(figure)
    labels = [text for text in ax.get_xticklabels(which="both") if text.get_text()]
    shown = [text.get_text() for text in labels if 1 <= text.get_position()[0] / 2.2e5 <= span]
    assert len(set(shown)) == len(shown) >= 2
    assert all(re.fullmatch(r"[\d.]+ [kMGT]B", text) for text in shown)


def test_curves_differ_by_marker_and_dashes(study, others):
    run = skerry.load(study / "diloco,run.seed=1")
    runs = [replace(run, label=str(number)) for number in range(4)]
    for figure in [
        plot.loss(runs),
        plot.time_to_target(runs, 5),
        plot.node_losses(run),
        plot.drift(run),
        plot.counted(others["few"]),
        plot.staleness(others["async"]),
        plot.client_scores([replace(others["federated"], label=name) for name in "abc"]),
    ]:
        lines = [line for line in figure.axes[0].lines if len(line.get_xdata())]
        assert len(lines) >= 3
        for look in ("get_marker", "get_linestyle", "get_color"):
            assert len({getattr(line, look)() for line in lines}) == len(lines)


def test_a_missed_merge_is_a_gap_and_a_node_with_no_merge_is_not_listed(others):
    (ax,) = plot.counted(others["few"]).axes
    lines, names = ax.get_legend_handles_labels()
    assert names == ["node 0", "node 1", "node 2", "node 3"]
    steps, shares = lines[1].get_data()
    assert list(steps) == [2, 4, 6, 8, 10, 12]
    assert list(steps[np.isnan(shares)]) == [6, 8]


def test_maths_is_drawn_only_on_request_and_survives_fitting(study):
    name = r"a rather long name, " * 2 + r"$\eta = 10^{-3} + \beta_1 + \beta_2$ at \$5"
    runs = skerry.rename(study / "ddp,run.seed=1", {"ddp": name})
    plain, typeset = plot.fit(plot.loss(runs)), plot.fit(plot.typeset(plot.loss(runs)), 2)
    assert not plain.legends[0].texts[0].get_parse_math()
    (text,) = typeset.legends[0].texts
    assert text.get_parse_math()
    assert r"$\eta = 10^{-3} + \beta_1 + \beta_2$" in text.get_text()
    assert plot.fit(typeset, 12).legends[0].texts[0].get_text() == name

    table = skerry.compare(skerry.rename(runs, {"*": r"a_b $\eta_1 = 5%$ \$5"}))
    assert r"a\_b $\eta_1 = 5\%$ \$5 &" in skerry.latex(table, math=True)
    with pytest.raises(skerry.InputError, match=r"cannot draw the formula \$\\nope\$"):
        plot.typeset(plot.loss(skerry.rename(runs, {"*": r"$\nope$"})))


@pytest.mark.slow
def test_the_command_line_typesets_plots_tables_and_reports(study):
    named = [study / "ddp,run.seed=1", "--rename", "ddp", r"<b> $\eta$"]
    glyph = re.compile(r'id="DejaVuSans-Oblique-')
    for kind in ["loss", "drift"]:
        results("plot", kind, *named, "--out", "plain.svg")
        results("plot", kind, *named, "--math", "--width", "column", "--out", "maths.svg")
        assert [bool(glyph.search(Path(f"{n}.svg").read_text())) for n in ("plain", "maths")] == [False, True]
    results("table", *named, "--math", "--latex", "a.tex")
    assert r"\textgreater{} $\eta$ &" in Path("a.tex").read_text()
    assert "--math is for --latex" in results("table", *named, "--math", code=2).stderr
    results("report", *named, "--math", "--out", "a.html")
    assert r'<td>&lt;b&gt; <img alt="$\eta$"' in Path("a.html").read_text()
