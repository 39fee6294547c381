"""What the plots draw, and the HTML report."""

import html
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import skerry
from harness import MODEL_BYTES, read, results, ring, strategy, train
from skerry import plot


def labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.slow
@pytest.mark.parametrize("x", ["step", "tokens", "examples", "bytes", "wall", "simulated"])
@pytest.mark.parametrize(("draw", "shown"), [(plot.loss, np.asarray), (plot.perplexity, np.exp)])
def test_a_curve_is_the_mean_over_seeds_in_a_band_of_their_range(study, x, draw, shown):
    runs = [read(folder) for folder in study.glob("diloco*")]
    losses = np.array([run["eval/global_loss"][1:] for run in runs])
    steps = np.array([4, 8, 12])
    merges = steps % 3 != 0
    expected = {
        "step": steps,
        "tokens": steps * 192,
        "examples": steps * 12,
        "bytes": (steps // 3 + merges) * 4 / 3 * MODEL_BYTES,
        "simulated": 0.1 * steps + (steps // 3 + merges) * ring(3),
        "wall": np.mean([run["time/wall"][steps - 1] for run in runs], axis=0),
    }

    (ax,) = draw(study.glob("diloco*"), x).axes
    np.testing.assert_allclose(
        ax.lines[0].get_xydata().T, [expected[x], shown(losses.mean(axis=0))], rtol=1e-6
    )
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose(np.unique(band), np.unique(shown([losses.min(0), losses.max(0)])), rtol=1e-6)


def test_only_the_averaged_model_pays_for_a_merge_and_only_live_nodes_send_it():
    train("run", strategy("local") | {"run.nodes": 4, "failures.script": "3:6-", "network.step-time": "1s"})
    sent, seconds = (ax.lines[0].get_xdata() for ax in plot.loss("run", ["bytes", "simulated"]).axes)
    np.testing.assert_allclose(sent, [6 / 4 * MODEL_BYTES, 4 / 4 * MODEL_BYTES])
    assert seconds[-1] == skerry.compare("run", read("run")["eval/global_loss"][-1])["seconds_to_target"][0]
    assert list(plot.loss("run", "simulated", model="local").axes[0].lines[0].get_xdata()) == [4, 8]


def test_the_legend_says_why_an_arm_has_no_curve(study):
    assert labels(plot.loss(study).axes[0]) == ["ddp", "diloco", "slow", "wild (diverged)"]
    assert "slow (sent nothing)" in labels(plot.loss(study, "bytes", model="local").axes[0])
    assert labels(plot.loss(study, "bytes").axes[0])[2:] == ["slow (sent only the merge)", "wild (diverged)"]
    assert labels(plot.time_to_target(study, 4).axes[0])[2:] == ["slow (not reached)", "wild (diverged)"]


def test_the_plots_of_one_run_show_its_datasets_and_mark_its_syncs(study):
    folder = study / "diloco,run.seed=1"
    raw = read(folder)
    for draw, path in [
        (plot.node_losses, "train/loss"),
        (partial(plot.drift, after_sync=True), "correlation/drift"),
    ]:
        (ax,) = draw(folder).axes
        np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], raw[path].T)
        assert [mark[0, 0] for mark in ax.collections[0].get_segments()] == [3, 6, 9, 12]
    figure = plot.correlations(folder, np.array([4, 8]), after_sync=True)
    maps = [ax.images[0].get_array() for ax in figure.axes if ax.images]
    np.testing.assert_array_equal(maps, raw["correlation/matrix"][:2])
    with pytest.raises(skerry.InputError, match="nearest is at 4"):
        plot.correlations(folder, [5])
    with pytest.raises(skerry.InputError, match="takes one run"):
        plot.drift(study)


def test_a_timeline_has_a_bar_for_each_stretch_of_a_nodes_time(study):
    slow = skerry.retime(study / "diloco,run.seed=1", slowdown=[1, 2, 1])
    (ax,) = plot.timeline(slow, first_step=4, last_step=6).axes
    for node, ends in enumerate([[0, 0.3, 0.6, 0.6 + ring(3)], [0, 0.6, 0.6 + ring(3)]]):
        bars = [
            (bar.vertices[:, 0].min(), bar.vertices[:, 0].max()) for bar in ax.collections[node].get_paths()
        ]
        np.testing.assert_allclose(bars, 0.6 + ring(3) + np.c_[ends[:-1], ends[1:]])


def test_time_to_a_target_follows_the_rings_closed_form(study):
    folder = study / "ddp,run.seed=1"
    (ax,) = plot.time_to_target(
        folder, read(folder)["eval/global_loss"][2], bandwidths=["1Gbps", "1kbps"]
    ).axes
    bandwidths, seconds = ax.lines[0].get_data()
    assert (bandwidths[0], bandwidths[-1]) == pytest.approx((1e3, 1e9))
    np.testing.assert_allclose(seconds, 8 * (0.1 + ring(3, bandwidth=bandwidths)))


# These need runs of another kind, and have tests of their own.
SPECIAL = {"accuracy", "sensitivity", "series", "client_scores", "counted", "labels", "staleness"}
SPECIAL |= {"plan", "size"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", sorted(set(plot.__all__) - SPECIAL))
def test_each_plot_is_saved_from_the_command_line_with_names_as_they_are(study, kind):
    name = r"_a $\b$ <i>"
    shutil.copytree(study / "diloco,run.seed=1", name)
    target = ["--target", 4] if kind == "time_to_target" else []
    results("plot", kind.replace("_", "-"), name, *target, "--out", "new/a.svg")
    assert html.escape(name) in Path("new/a.svg").read_text()


@pytest.mark.slow
def test_a_report_is_one_file_with_names_as_text(study):
    train("<script>&", strategy("local") | {"run.nodes": 1, "correlation.every": 0})
    results("report", study, "<script>&", "--target", 4, "--out", "report.html")
    page = Path("report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;&amp;" in page
    assert "<td>not reached</td>" in page
    assert "<td>diverged</td>" in page
    links = re.findall(r'(?:src|href)="(.{5})', page)
    assert set(links) == {"data:"}
    assert len(links) >= 3 + 4 * 3
