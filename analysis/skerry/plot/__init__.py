"""Plots. Each returns a matplotlib figure, which a notebook shows and `savefig` saves."""

from skerry.plot.asynchrony import staleness
from skerry.plot.clients import client_scores, labels
from skerry.plot.curves import accuracy, loss, perplexity
from skerry.plot.formulas import typeset as typeset
from skerry.plot.merging import counted
from skerry.plot.paper import fit as fit
from skerry.plot.paper import save as save
from skerry.plot.plans import plan
from skerry.plot.recorded import series
from skerry.plot.replicas import correlations, drift, node_losses
from skerry.plot.settings import sensitivity
from skerry.plot.shares import timeline
from skerry.plot.sizes import size
from skerry.plot.timing import time_to_target

# The kinds of plot, for each of which the command line has a command.
__all__ = [
    "accuracy",
    "client_scores",
    "correlations",
    "counted",
    "drift",
    "labels",
    "loss",
    "node_losses",
    "perplexity",
    "plan",
    "sensitivity",
    "series",
    "size",
    "staleness",
    "time_to_target",
    "timeline",
]
