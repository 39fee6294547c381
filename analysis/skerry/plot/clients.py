"""How the clients of a federated run differ, in their data and in their scores."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from skerry.comparing.grouping import arms
from skerry.errors import InputError
from skerry.plot.canvas import axes, figure_of, legend, no_line, title
from skerry.plot.lines import dress
from skerry.reading.folders import Runs, as_run, as_runs
from skerry.reading.protocols import protocol_of

NAMED_LABELS = 10


def labels(run: Runs, *, clients: int = 50, ax: Axes | None = None) -> Figure:
    """The training examples of each label, for each of the first clients or nodes."""
    run = as_run(run)
    if run.label_counts.empty:
        raise InputError(
            f"{run.name} has no labels per client; set data.partition to dirichlet or labels, "
            "on data with at most 1,000 labels"
        )
    if clients < 1:
        raise InputError(f"clients must be at least 1, got {clients}")
    counts = run.label_counts.head(clients)
    ax = axes(ax)
    if counts.shape[1] > NAMED_LABELS:
        mesh = ax.pcolormesh(counts.index, counts.columns, counts.T, cmap="Blues", rasterized=True)
        figure_of(ax).colorbar(mesh, ax=ax, label="training examples")
        ax.set_ylabel("label")
    else:
        bottoms = counts.cumsum(axis=1) - counts
        bars = [ax.bar(counts.index, counts[i], 0.9, bottoms[i], color=f"C{i}") for i in counts]
        ax.set_ylabel("training examples")
        legend(ax, [(bar[0], f"label {i}") for i, bar in reversed(list(enumerate(bars)))])
    ax.set(
        xlabel="client" if run.clients > run.nodes or protocol_of(run).counts_rounds else "node",
        xlim=(-0.6, len(counts) - 0.4),
    )
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    title(ax, run, f", the first {len(counts):,} of {run.clients:,}" * (len(counts) < run.clients))
    return figure_of(ax)


def client_scores(runs: Runs, *, ax: Axes | None = None) -> Figure:
    """How the server's last accuracy, or else its loss, is spread over the clients of each arm's seeds."""
    runs = as_runs(runs)
    last = {run: table.loc[[table.index[-1]]] for run in runs if len(table := run.client_scores)}
    if not last:
        raise InputError("no run has been scored on its clients; set eval.clients")
    score = "accuracy" if all(table["accuracy"].notna().any() for table in last.values()) else "loss"
    ax = axes(ax)
    entries: list[tuple[Artist, str]] = []
    for number, arm in enumerate(arms(runs)):
        values = np.concatenate([[], *(last[run][score].to_numpy(float) for run in arm.runs if run in last)])
        if arm.diverged or not len(values := values[np.isfinite(values)]):
            remark = arm.share("diverged", arm.diverged) if arm.diverged else "not recorded"
            entries.append((no_line(), f"{arm.name} ({remark})"))
            continue
        entries.append(
            (dress(ax.ecdf(values), number), f"{arm.name} ({values.mean():.3f} ± {values.std():.3f})")
        )
    ax.set(
        xlabel=f"validation {score} of the server's model on a client",
        ylabel="share of the clients at or below it",
    )
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(alpha=0.3)
    legend(ax, entries)
    return figure_of(ax)
