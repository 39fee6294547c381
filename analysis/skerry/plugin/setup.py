"""What the __init__ of a stage, a server or an optimizer works with."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, cast

from skerry.plugin.arrivals import ServerRule
from skerry.plugin.merging import Merger
from skerry.plugin.options import Options, keyword
from skerry.plugin.series import Series

if TYPE_CHECKING:
    import torch
    from torch import Tensor

Scope = Literal["local", "replicated", "master", "client"]
Made = TypeVar("Made")
Default = bool | int | float | str


class Scaling(NamedTuple):
    """The factors by which a weight's training differs from that in the base model of its parametrisation."""

    step: float  # on the entries of an update
    gradient: float  # on the entries of the gradient, which the model's arithmetic brings about
    eps: float  # on what an optimizer adds to its denominator


class Slot(NamedTuple):
    """Where one weight lies in a flat tensor."""

    name: str
    shape: tuple[int, ...]
    offset: int
    size: int
    block: int

    def view(self, flat: Tensor) -> Tensor:
        return flat.narrow(0, self.offset, self.size).view(self.shape)


class Sender(NamedTuple):
    """A node that took part in a message to a server."""

    node: int
    bytes: int
    staleness: int  # the messages that the server has received since it last replied to this node


@dataclass(frozen=True)
class Message:
    """What a server's receive gets."""

    mean: Tensor  # of the senders' values; what the server leaves in it is its reply
    step: int
    senders: list[Sender]
    is_measuring: bool


class Optimizer:
    """From Setup.optimizer."""

    def __init__(self, optimizer: Any, weights: Any) -> None:
        self._optimizer = optimizer
        self._weights = weights  # a part's layout must outlive its optimizer

    def step(self, params: Tensor, grads: Tensor, lr: float) -> None:
        """Changes the flat `params` in place."""
        self._optimizer.step(params, grads, float(lr))


class OuterRate:
    """From Setup.outer_rate."""

    def __init__(self, rate: Any) -> None:
        self._rate = rate

    def for_step(self, step: int, outer_gradient: Tensor) -> float:
        """The rate of the outer step after that update. It is recorded, and so is the gradient's norm."""
        return cast(float, self._rate.for_step(step, outer_gradient.reshape(-1)))


class Compressor:
    """From Setup.compressor. Pass `**compressor.billing` to the collective."""

    def __init__(self, compressor: Any) -> None:
        self._compressor = compressor
        names = ("bytes", "as_gather", "requantise")
        self.billing: dict[str, Any] = dict(zip(names, compressor.billing(), strict=True))

    def apply(self, values: Tensor) -> None:
        """Replaces flat values with what a receiver decodes."""
        self._compressor.apply(values)


def _as_text(defaults: dict[str, Default]) -> dict[str, str]:
    return {
        keyword(name): str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in defaults.items()
    }


def _scope(name: Scope) -> Any:
    import _skerry

    if name not in _skerry.Scope.__members__:
        raise ValueError(f'a scope is "local", "replicated", "master" or "client", got {name!r}')
    return getattr(_skerry.Scope, name)


def _rule_of(server: Callable[..., Any], arguments: tuple[object, ...]) -> Callable[[Any], ServerRule]:
    return lambda raw: ServerRule(construct(raw, lambda setup: server(setup, *arguments)))


class Setup(Options):
    """What an __init__ gets, and must not keep. It is also rehearsed on empty tensors."""

    def __init__(self, setup: Any, selection: Any = None) -> None:
        super().__init__(setup.options())
        self._setup, self._selection = setup, selection
        self._parts: list[Setup] = []
        self._of_master: list[Tensor] = []
        self.examples: list[float] = setup.examples()  # that each node has to train on
        self._length: int = setup.length()
        self.nodes = len(self.examples)
        self.clients: int = setup.clients()  # the nodes, unless clients are sampled for them
        self.initial_params: Tensor = setup.initial_params()
        self.layout = [Slot(*slot) for slot in setup.slots()]
        self.scaling = {name: Scaling(*factors) for name, factors in setup.scaling().items()}
        self.state_start: int = (
            setup.state_start()
        )  # 0, or the step of a branch that started the state afresh

    def _live(self) -> Any:
        if self._setup is None:
            raise RuntimeError("a setup can be used only in __init__")
        return self._setup

    def _close(self) -> None:
        self._setup = self._section = None
        for part in self._parts:
            part._close()

    @property
    def steps(self) -> int:
        """The run's length. A run with a stage that asks for it cannot be made longer afterwards."""
        if self._setup is None:
            return self._length
        return cast(int, self._setup.steps())

    @property
    def regions(self) -> list[int]:
        """The number of each node's region. Reading them makes the regions part of what the run is."""
        return cast(list[int], self._live().regions())

    def generator(self, purpose: str = "") -> torch.Generator:
        """Randomness on the CPU that is the same on all nodes."""
        import torch

        return torch.Generator().manual_seed(self._live().seed(purpose))

    def state(self, name: str, initial: Tensor | None = None, scope: Scope = "local") -> Tensor:
        """A tensor that checkpoints save: a copy of `initial`, or a zero for each weight. Change it in place.

        A rejoining node fetches "replicated" state, and only a server or on_master may use "master" state.
        Each client keeps its "client" state from one of its rounds to the next.
        """
        import torch

        start = torch.zeros(()).expand(self.initial_params.shape) if initial is None else initial
        state: Tensor = self._live().state(name, _scope(scope), start)
        self._of_master += [state] if scope == "master" else []
        return state

    def state_depends_on(self, *names: str) -> None:
        """Names the options whose change makes a branch start this stage's state afresh."""
        self._live().state_depends_on([keyword(name) for name in names])

    def series(self, name: str, description: str = "", *, entries: int = 0, integer: bool = False) -> Series:
        """Declares the dataset STAGE/NAME of metrics.h5.

        With `entries`, each record has that many numbers.
        """
        live = self._live()
        return Series(
            live.vector_series(name, entries, description)
            if entries
            else live.series(name, description, integer)
        )

    def master(self, weights: Tensor | Callable[[], Tensor], scope: Scope = "replicated") -> None:
        """Has each evaluation score these flat weights too.

        For a function, `scope` is that of the state it reads.
        """
        self._live().master(
            _scope("master" if any(weights is state for state in self._of_master) else scope),
            weights if callable(weights) else lambda: weights,
        )

    def optimizer(self, scope: Scope = "replicated", **defaults: Default) -> Optimizer:
        """The optimizer that this section's option `optimizer` names, with other defaults for its options."""
        return Optimizer(self._live().optimizer(_scope(scope), _as_text(defaults)), self._selection)

    def outer_schedule(self) -> Callable[[int], float]:
        """Gives the factor that [outer-schedule] puts on a rate at a step."""
        return cast(Callable[[int], float], self._live().outer_schedule())

    def outer_rate(self, default: float) -> OuterRate:
        """The option `lr` under [outer-schedule], with the series `lr` and `outer_grad_norm`."""
        import _skerry

        return OuterRate(_skerry.OuterRate(self._live(), default))

    def merger(self) -> Merger:
        """The option `merge` and those that go with it, for a stage whose nodes take an outer step."""
        import _skerry

        return Merger(_skerry.Merger(self._live()))

    def compressor(self, merger: Merger | None = None) -> Compressor:
        """The option `codec` and those that go with it, for one value per weight."""
        import _skerry

        return Compressor(_skerry.Compressor(self._live(), *([merger._merger] if merger else [])))

    def part(self, name: str, slots: Iterable[Slot], **defaults: Default) -> Part:
        """For a helper that works on some of the weights.

        The names of its state and series start with `name`.
        """
        import _skerry

        selection = _skerry.Selection(self._live(), {slot.name for slot in slots})
        part = Part(self._live().part(name, selection, _as_text(defaults)), selection)
        self._parts.append(part)
        return part

    def shared(self, name: str, make: Callable[[], Made]) -> Made:
        """One object for all the nodes of this rank.

        No checkpoint saves it, so it may only keep what it can make again.
        """
        holder = self._live().shared(name)
        if not holder:
            holder.append(make())
        return cast(Made, holder[0])

    def serve(self, server: Callable[..., Any], *arguments: object) -> None:
        """Gives the stage one server(setup, *arguments). Its receive(message) gets each mean_via_master."""

        def make(raw: Any) -> Callable[..., None]:
            made = construct(raw, lambda setup: server(setup, *arguments))

            def receive(
                mean: Tensor, step: int, senders: list[tuple[int, int, int]], is_measuring: bool
            ) -> None:
                made.receive(Message(mean, step, [Sender(*sender) for sender in senders], is_measuring))

            return receive

        self._live().serve(make)

    def optimizer_state(self) -> dict[str, Tensor]:
        """The tensors of the node's inner optimizer by name, such as Adam's "exp_avg", to change in place."""
        return cast("dict[str, Tensor]", self._live().optimizer_state())

    def replicate_optimizer_state(self) -> None:
        """Has a node that returns from an absence fetch that state along with the weights."""
        self._live().replicate_optimizer_state()

    def round_start(
        self, *, counts_clients_equally: bool = False, keeps_partial_work: bool = False
    ) -> Tensor:
        """A tensor that always holds the weights from which this node started its round. Only read it.

        The keywords say what the "auto" of clients.weighting and of clients.stragglers comes to.
        """
        return cast("Tensor", self._live().round_start(counts_clients_equally, keeps_partial_work))

    def round_message(self) -> Tensor:
        """A flat tensor that goes to the stage's server at the end of each round.

        The server receives the senders' plain mean. Each round starts with its last reply in this tensor.
        """
        return cast("Tensor", self._live().round_message())

    def serve_rounds(
        self, server: Callable[..., Any], *arguments: object, every: int = 50, sends_weights: bool = False
    ) -> None:
        """Gives the run a server(setup, *arguments) that holds the model, as for the decorator `server`."""
        self._live().serve_rounds(_rule_of(server, arguments), every, sends_weights, None)

    def serve_pairs(
        self,
        rule: Callable[..., Any],
        *arguments: object,
        every: int = 1,
        neighbours: Iterable[list[int]] = (),
    ) -> None:
        """Has the nodes pair up at their own pace, as in AD-PSGD.

        The rule's receive(weights, arrival) gets a node's own weights, which are then averaged with those of
        one of its `neighbours`. By default those are all other nodes.
        """
        self._live().serve_rounds(_rule_of(rule, arguments), every, False, list(neighbours))

    def serve_async(
        self, server: Callable[..., Any], *arguments: object, every: int = 50, sends_weights: bool = False
    ) -> Tensor:
        """The same, for a stage that also needs round_start(), which this returns."""
        self.serve_rounds(server, *arguments, every=every, sends_weights=sends_weights)
        return self.round_start()

    def serve_regions(self, server: Callable[..., Any], *arguments: object, every: int) -> None:
        """After one of those: puts such a server in each region, between its nodes and the global one.

        It sends its change on at arrival number `every` since its last merge. Its method
        merge(weights, global_weights) takes in the reply, which by default replaces its weights.
        """
        self._live().serve_regions(_rule_of(server, arguments), every)

    def forecast(
        self,
        every: int = 1,
        bytes: int | None = None,
        *,
        offset: int = 0,
        as_gather: bool = False,
        overlap: int = 0,
        island_size: int | None = None,
        groups: Iterable[int] = (),
        via_master: bool = False,
        during_backward: bool = False,
        leaves_weights: bool = False,
        between_groups: bool = False,
        to: Callable[[int, int, list[int]], Iterable[int]] | None = None,
        requantise: object = None,
    ) -> None:
        """Announces a sync, for --dry-run and for the measurements just before it.

        `groups` has a label for each node, if those with equal labels sync among themselves.
        With `between_groups`, their first nodes sync, and each then broadcasts the result to its group.
        `leaves_weights` marks a sync of other state, which does not end a round.
        `to(step, node, live)` gives the nodes that a node sends to, if the sync is an exchange.
        `requantise` takes no time. It is accepted so that `**compressor.billing` can be passed.
        """
        self._live().forecast(
            every,
            offset,
            bytes,
            as_gather,
            overlap,
            island_size,
            via_master,
            during_backward,
            list(groups),
            leaves_weights,
            between_groups,
            None
            if to is None
            else lambda step, live: [list(map(int, to(step, node, live))) for node in live],
        )

    def access(
        self,
        *,
        reads_grads: bool = False,
        writes_grads: bool = False,
        writes_params: bool = False,
        syncs: bool = True,
    ) -> None:
        """Says what step() touches, so that Skerry can refuse a list of stages that cannot work."""
        self._live().access(reads_grads, writes_grads, writes_params, syncs)

    def scratch(self, *, working: int = 0, held: int = 0, gathered: int = 0) -> None:
        """Lets the memory estimate count the bytes of step()'s temporary tensors.

        `working` is the most at one time, `held` is what a node keeps while it waits in a collective call,
        and `gathered` is what a gather takes for each member.
        """
        self._live().scratch(working, held, gathered)

    def replicate_gradients(self, groups: Iterable[int] = ()) -> None:
        """Says that all nodes leave this stage with the same gradients, or all that have equal labels."""
        self._live().replicate_gradients(list(groups))

    def warn(self, message: str) -> None:
        """Tells the user, once and before training, of settings that are probably not meant."""
        self._live().warn(message)


class Part(Setup):
    """From Setup.part. These two methods also work after __init__."""

    @property
    def steps(self) -> int:
        return cast(int, self._live().steps())

    def gather(self, flat: Tensor) -> Tensor:
        """A packed copy of this part of a whole flat tensor."""
        return cast("Tensor", self._selection.gather(flat))

    def scatter(self, packed: Tensor, flat: Tensor) -> None:
        """The way back."""
        self._selection.scatter(packed, flat)


def construct(raw: Any, make: Callable[[Setup], Made]) -> Made:
    """The program's object lasts only as long as the call that it came with."""
    setup = Setup(raw)
    kept = weakref.ref(setup)
    try:
        made = make(setup)
    finally:
        setup._close()
    del setup
    if kept() is not None:
        raw.steps()  # whoever has kept it may read the length later
    return made
