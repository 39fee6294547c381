"""What the files of earlier releases do not say of their options."""

import re

from skerry.reading.run import Run
from skerry.reading.stored import Value

# The options that change no result, in a file that has no `effects`. Such files gain no options,
# so this list is frozen.
LAUNCH_OPTIONS = re.compile(
    r"run\.(out|seed|stop-after|timeout|progress|devices|cuda-aware|threads)|data\.(remeasure|micro-batch)"
    r"|checkpoint\..*"
)
# Options that some release lacked, at the values that its runs had in effect.
LATER_DEFAULTS = re.compile(
    r"data\.dtype=auto|data\.tokenize=False|model\.compile=False|model\.save-frozen=True"
    r"|run\.rounds=none|data\.min-examples=1|correlation\.matrices=True"
    r"|run\.stop-at-(loss=none|time=0)|outer-schedule\.(kind=constant|warmup=0|floor=0\.1)"
    r"|(outer-)?schedule\.(steps=auto|may-jump=True)|network\.least-step-time=0s|plan\.scale-flops=True"
    r"|model\.(example-flops=auto|(rope-scaling|window|attention-bias)=none|window-layers=all|activation=silu)"
    r"|model\.((mlp-bias|qk-norm)=False|batchnorm-in-eval=train)|run\.twin-generators=True"
    r"|run\.tokens-per-weight=none|model\.(parametrisation=standard|base-width=256|base-layers=2)"
    r"|data\.(start-token|as-is)=False|network\.stack=ideal"
    r"|[\w-]+\.(codec-mean=idealised|dynamic-rounding=down|count-at=regional)|sparta\.delay=0"
    r"|sparseloco\.(chunking=flat|divisor=senders)"
    r"|[\w-]+\.(reply-codec=auto|merge=mean)|diloco\.protocol=lockstep|federated\.protocol=cohort"
    r"|(federated|fedavg)\.codec=none|[\w-]+\.client-batches=seat"
    r"|(?!(diloco|federated)\.)[\w-]+\.protocol=arrivals"
    r"|[\w-]+\.(cosine|block-drift)=False|all-reduce\.(codec=none|overlap=False)",
    re.IGNORECASE,
)


def effect_of(run: Run, key: str) -> str | None:
    """What that option changes, such as "launch"."""
    if run.effects:
        return run.effects.get(key)
    return "launch" if LAUNCH_OPTIONS.fullmatch(key) else None


def is_implied(key: str, value: Value) -> bool:
    """Whether a run that lacks the option is the same as one that has it at this value."""
    return LATER_DEFAULTS.fullmatch(f"{key}={value}") is not None


def marks_unused_options(run: Run) -> bool:
    return bool(run.attributes["skerry_version"] != "0.1.0")


def former_ring(run: Run) -> dict[str, Value]:
    """The ring that version 0.1.0 had, where that differs from today's."""
    has_uneven_links = "network.matrix" in run.config or "network.uplink" in run.config
    is_former = run.attributes["skerry_version"] == "0.1.0" and has_uneven_links and not run.has_server
    return {"network.collective": "stepped-ring"} if is_former else {}
