"""The decorators that make a class a keyword of the config."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from skerry.plugin.merging import RuleAdapter
from skerry.plugin.options import Options, keyword
from skerry.plugin.setup import Setup, Slot, construct

Class = TypeVar("Class", bound=type)


def _register(kind: str, name: str, definition: type, value: object) -> None:
    if "_skerry" in sys.modules:
        import _skerry

        summary = (definition.__doc__ or "from a Python plug-in").strip().splitlines()[0].rstrip(".")
        getattr(_skerry, f"add_{kind}")(keyword(name), summary, value)


def _construct(definition: type, argument: Options) -> object:
    has_init = any("__init__" in vars(base) for base in definition.__mro__[:-1])
    return definition(argument) if has_init else definition()


def _from_setup(definition: type) -> Callable[[Any], object]:
    return lambda raw: construct(raw, lambda setup: _construct(definition, setup))


def stage(name: str, strategy: Sequence[str] = ()) -> Callable[[Class], Class]:
    """Registers a class with step(node). With a list of stages, `name` is also a value of strategy.kind."""

    def register(definition: Class) -> Class:
        _register("stage", name, definition, _from_setup(definition))
        if strategy:
            _register("strategy", name, definition, [keyword(word) for word in strategy])
        return definition

    return register


def server(name: str, *, every: int = 50, sends_weights: bool = False) -> Callable[[Class], Class]:
    """Registers a class with receive(weights, arrival) as a strategy, which is asynchronous by default.

    That method changes the server's flat weights in place. It returns False if the arrival is not to count as
    an update, for staleness. `every` is the default for the updates in a round. With `sends_weights`, nodes
    send their final weights in place of their change.
    """

    def register(definition: Class) -> Class:
        class Sender:
            __doc__ = definition.__doc__

            def __init__(self, setup: Setup) -> None:
                setup.access(syncs=False)
                setup.serve_rounds(
                    lambda own: _construct(definition, own), every=every, sends_weights=sends_weights
                )

            def step(self, node: object) -> None:
                pass

        stage(name, ["clip", "optimizer", name])(Sender)
        return definition

    return register


def optimizer(name: str) -> Callable[[Class], Class]:
    """Registers a class with step(params, grads, lr), which changes the flat `params` in place.

    `name` becomes a value of optim.kind, and of diloco.optimizer for the outer step.
    """

    def register(definition: Class) -> Class:
        _register("optimizer", name, definition, _from_setup(definition))
        return definition

    return register


def codec(name: str) -> Callable[[Class], Class]:
    """Registers a class with round_trip(values), which returns what a receiver decodes, and bytes(count)."""

    def register(definition: Class) -> Class:
        _register("codec", name, definition, lambda section: _construct(definition, Options(section)))
        return definition

    return register


def merge_rule(name: str) -> Callable[[Class], Class]:
    """Registers a class with merge(changes) as a value of diloco.merge.

    That method returns the merged values, or those and how much each row counted. The class may also have
    least_rows(bad), and the flags needs_rows, needs_last and needs_dense.
    """

    def register(definition: Class) -> Class:
        def make(section: Any, slots: list[tuple[Any, ...]]) -> RuleAdapter:
            return RuleAdapter(_construct(definition, Options(section)), [Slot(*slot) for slot in slots])

        _register("merge_rule", name, definition, make)
        return definition

    return register
