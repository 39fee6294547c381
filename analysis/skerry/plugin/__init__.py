"""What a Python plug-in imports to add stages, servers, optimizers, codecs and merge rules.

    @stage("pull", strategy=["clip", "optimizer", "pull"])
    class Pull:
        def __init__(self, setup): ...
        def step(self, node):
            yield node.world.mean(node.params)

Outside the program this imports all the same, for help() and editors, and the decorators register nothing.
"""

from skerry.plugin.arrivals import Arrival, Contribution
from skerry.plugin.merging import Changes, Merger
from skerry.plugin.node import Collective, Group, Node, Received
from skerry.plugin.options import Options
from skerry.plugin.registry import codec, merge_rule, optimizer, server, stage
from skerry.plugin.series import ModelSeries, Series, model_series
from skerry.plugin.setup import Compressor, Message, Optimizer, OuterRate, Part, Scaling, Sender, Setup, Slot

__all__ = [
    "Arrival",
    "Changes",
    "Collective",
    "Compressor",
    "Contribution",
    "Group",
    "Merger",
    "Message",
    "ModelSeries",
    "Node",
    "Optimizer",
    "Options",
    "OuterRate",
    "Part",
    "Received",
    "Scaling",
    "Sender",
    "Series",
    "Setup",
    "Slot",
    "codec",
    "merge_rule",
    "model_series",
    "optimizer",
    "server",
    "stage",
]
