"""Gossip along a one-way ring. Use it with --run.plugin examples/gossip.py --strategy.kind my-gossip."""

from collections.abc import Generator

from skerry.plugin import Collective, Node, Received, Setup, stage


def successor(step: int, node: int, live: list[int]) -> list[int]:
    return [live[(live.index(node) + 1) % len(live)]]


@stage("my-gossip", strategy=["clip", "optimizer", "my-gossip"])
class Gossip:
    def __init__(self, setup: Setup) -> None:
        setup.forecast(to=successor)

    def step(self, node: Node) -> Generator[Collective, Received]:
        to = successor(node.step, node.id, node.world.members)
        received = yield node.world.exchange(node.params, to)
        node.params = (node.params + received.values.sum(0)) / (1 + len(received.senders))
