"""ByzFL's and Flower's merge rules as a plug-in, to hold the built-in ones against.

With byzfl and flwr installed, `--run.plugin tests/system/peer_rules.py --diloco.merge byzfl-median` gives the
losses of `--diloco.merge median`, and likewise for the others. `byzfl-centred-clip` has a radius of 0.1.
"""

import torch
from byzfl.aggregators.aggregators import CenteredClipping, Median, TrMean
from flwr.server.strategy.aggregate import aggregate_krum, aggregate_median, aggregate_trimmed_avg
from skerry.plugin import merge_rule


def reports(changes):
    return [([row.numpy()], 1) for row in changes.rows]


def centred_clip(changes):
    rule = CenteredClipping(L=1, tau=0.1)
    rule.m = changes.last.clone()  # its constructor refuses every centre
    return rule(changes.rows)


RULES = {
    "byzfl-median": lambda c: Median()(c.rows),
    "byzfl-trimmed-mean": lambda c: TrMean(c.bad)(c.rows),
    "byzfl-centred-clip": centred_clip,
    "flower-median": lambda c: aggregate_median(reports(c))[0],
    "flower-trimmed-mean": lambda c: aggregate_trimmed_avg(reports(c), (c.bad + 0.5) / len(c.rows))[0],
    "flower-krum": lambda c: aggregate_krum(reports(c), c.bad, 0)[0],
}

for name, rule in RULES.items():

    @merge_rule(name)
    class Peer:
        needs_last = True

        def merge(self, changes, rule=rule):
            return torch.as_tensor(rule(changes))
