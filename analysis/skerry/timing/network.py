"""A network whose links are all alike, as a run's [network] options describe it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from skerry.errors import InputError
from skerry.reading.run import Run
from skerry.reading.stored import Array, Value
from skerry.reading.upgrade import former_ring
from skerry.units import (
    format_bandwidth,
    format_exact_duration,
    format_seconds,
    parse_bandwidth,
    parse_seconds,
)

AUTO_FLOPS_PER_S = 1e14
NAMED_IF_SET = (
    *("collective", "window", "streams", "sync-cost", "byte-cost", "codec-cost", "outer-step-cost"),
    *("uplink", "host-bandwidth", "server-bandwidth", "server-region", "client-bandwidth", "client-latency"),
    "slowdown",
)
Slowdown = str | Sequence[float]

PIPELINE_OPTIONS = ("pipeline.stages", "pipeline.micro-batches", "pipeline.schedule", "pipeline.regions")


def is_network_option(key: str) -> bool:
    return key.startswith("network.") or key in ("plan.parameters", *PIPELINE_OPTIONS)


def stack_of(run: Run) -> str:
    return str(run.config.get("network.stack", "ideal"))


def _is_auto(run: Run) -> bool:
    return str(run.config["network.step-time"]).lower() == "auto"


def step_seconds(run: Run) -> float:
    """The step time of a run that is timed at its own size, and not by network.flops."""
    if _is_auto(run):
        flops = float(run.attributes["step_flops"])
        least = parse_seconds(str(run.config.get("network.least-step-time", "0s")))
        return round(1e9 * max(least, flops / AUTO_FLOPS_PER_S)) / 1e9
    return parse_seconds(str(run.config["network.step-time"]))


def slowdowns(run: Run) -> Array:
    text = str(run.config.get("network.slowdown", ",".join("1" * run.nodes)))
    try:
        factors = np.array([float(item) for item in text.split(",") if item.strip()])
    except ValueError:
        factors = np.array([])
    is_dealt = run.clients > run.nodes and 0 < len(factors) <= run.clients
    if (len(factors) != run.nodes and not is_dealt) or not all(0 < factor < math.inf for factor in factors):
        raise InputError(
            f"the slowdown needs a factor above 0 for each of {run.name}'s {run.nodes} nodes, got {text!r}"
        )
    return factors


def canonical_config(run: Run) -> dict[str, Value]:
    """The run's options with one spelling for each quantity, since a file may hold what the user typed."""
    config = former_ring(run) | run.config
    if "network.bandwidth" in config:
        config["network.bandwidth"] = format_bandwidth(parse_bandwidth(str(config["network.bandwidth"])))
    if "network.latency" in config:
        config["network.latency"] = format_seconds(parse_seconds(str(config["network.latency"])))
    config["network.step-time"] = "auto" if _is_auto(run) else format_seconds(step_seconds(run))
    config.pop("network.slowdown", None)
    if ((factors := slowdowns(run)) != 1).any():
        config["network.slowdown"] = ",".join(f"{factor:.12g}" for factor in factors)
    return config


def describe(run: Run, *, bandwidth: bool = True) -> str:
    """Such as "100Mbit/s, 50.0 ms, 100.0 ms per step, the ideal stack"."""
    config = canonical_config(run)
    parts = [str(config["network.bandwidth"])] if bandwidth and "network.bandwidth" in config else []
    if "network.latency" in config:
        parts.append(format_exact_duration(parse_seconds(str(config["network.latency"]))))
    if bandwidth and "network.matrix" in config:
        parts.insert(0, Path(str(config["network.matrix"])).name)
    if "network.flops" in config or "network.gpu" in config:
        count = f"{config['network.gpus']} x " if "network.gpus" in config else ""
        parts.append(str(config.get("network.flops") or f"{count}{config['network.gpu']}"))
    elif "plan.parameters" in config and _is_auto(run):
        parts.append("100TFLOP/s (auto)")
    elif _is_auto(run):
        rounded = float(f"{step_seconds(run):.3g}")
        parts.append(f"{format_exact_duration(rounded)} per step (auto)")
    else:
        parts.append(f"{format_exact_duration(step_seconds(run))} per step")
    parts.append(f"the {stack_of(run)} stack")
    unset = dict.fromkeys(NAMED_IF_SET)
    for name, neutral in (unset | {"efficiency": 1, "jitter": 0}).items():
        if (value := config.get(f"network.{name}", neutral)) != neutral:
            parts.append(f"{name} {value}")
    if "plan.parameters" in config:
        parts.append(f"timed as {int(config['plan.parameters']):,} weights")
    own = ", ".join(parts)
    earlier = describe(run.trunk, bandwidth=bandwidth) if run.trunk else own
    return own if earlier == own else f"{own}, after a trunk on {earlier}"


@dataclass(frozen=True)
class Network:
    options: dict[str, Value]  # the run's config, with the changes
    bits_per_s: Array  # one or more, for a clock each
    latency_s: float
    compute_s: Array  # for each step and node

    @staticmethod
    def of(run: Run, changes: dict[str, Value], bandwidths: Array | None = None) -> "Network":
        changed = replace(run, config=run.config | changes)
        options = changed.config
        options.pop("network.matrix", None)
        if bandwidths is None:
            bandwidths = np.array([parse_bandwidth(str(options["network.bandwidth"]))])
        if not 0 < (efficiency := float(options["network.efficiency"])) <= 1:
            raise InputError(f"the efficiency must be above 0 and at most 1, got {efficiency}")
        compute_s = _jitter_factors(run) * step_seconds(changed) * slowdowns(changed)
        return Network(
            options, efficiency * bandwidths, parse_seconds(str(options["network.latency"])), compute_s
        )


def _jitter_factors(run: Run) -> Array:
    """Jitter's factor on each step and node, and 0 where the node was absent."""
    if run.config["network.jitter"] == 0:
        return run.arrays["train/live"]
    luck: Array = np.diff(run.arrays["time/computing"], axis=0, prepend=0) / (
        step_seconds(run) * slowdowns(run)
    )
    return luck
