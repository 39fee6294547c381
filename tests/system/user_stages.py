"""Stages as a user would write them, for test_python.py."""

import torch
from skerry_plugin import stage


@stage("my-diloco", strategy=["clip", "optimizer", "my-diloco"])
class DiLoCo:
    def __init__(self, setup):
        self.every = setup.option("every", 100, least=1)
        self.master = setup.state("master", setup.initial_params, scope="master")
        self.velocity = setup.state("velocity", scope="master")
        setup.forecast(self.every)

    def step(self, node):
        if node.step % self.every == 0:
            yield node.world.mean_via_master(node.params)

    def on_master(self, mean, step):
        delta = self.master - mean
        self.master -= 0.7 * (delta + 0.9 * self.velocity.mul_(0.9).add_(delta))
        mean.copy_(self.master)


@stage("follow")
class Follow:
    def __init__(self, setup):
        self.slot = setup.layout[1]
        self.leader = setup.series("leader")

    def step(self, node):
        draws = yield node.world.gather(torch.rand(1, generator=node.generator()))
        leader = node.world.members[int(draws.argmax())]
        node.record(self.leader, leader)
        yield node.world.broadcast(self.slot.view(node.params), leader)


@stage("forgets-yield")
class ForgetsYield:
    def step(self, node):
        node.world.mean(node.params)


@stage("raises")
class Raises:
    def step(self, node):
        yield node.world.mean(node.params)
        if (node.id, node.step) == (2, 3):
            raise KeyError("planned failure")


@stage("halve-lr")
class HalveLr:
    def step(self, node):
        node.lr /= 2


@stage("hidden-momentum", strategy=["clip", "optimizer", "hidden-momentum"])
class HiddenMomentum:
    """Its outer optimizer keeps a momentum that no checkpoint sees."""

    def __init__(self, setup):
        self.master = setup.state("master", setup.initial_params, scope="replicated")
        self.outer = torch.optim.SGD([self.master], lr=0.7, momentum=0.9)

    def step(self, node):
        if node.step % 15 == 0:
            self.master.grad = yield node.world.mean(self.master - node.params)
            self.outer.step()
            node.params = self.master
