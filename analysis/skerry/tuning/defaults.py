"""The ranges that are searched where a study gives none."""

from collections.abc import Mapping
from dataclasses import replace

from skerry.tuning.ranges import Interval, Range, parse_range

LEAST_SYNCS = 4
PERIOD = "2 .. 100 log"
SHORT_PERIOD = "1 .. 50 log"
OUTER_RATE = "0.2 .. 1.2"

# A run has an option only if it has that stage, so each method gets its own.
DEFAULT_RANGES = {
    "optim.lr": "1e-4 .. 2e-2 log",
    "ad-psgd.every": SHORT_PERIOD,
    "async-diloco.every": SHORT_PERIOD,
    "async-diloco.lr": "0.05 .. 1.0 log",
    "decoupled-diloco.every": PERIOD,
    "decoupled-diloco.lr": "0.1 .. 1.0 log",
    "demo.top-k": "8 .. 512 log",
    "des-loc.every": PERIOD,
    "diloco.every": PERIOD,
    "diloco.lr": OUTER_RATE,
    "eager-diloco.every": PERIOD,
    "eager-diloco.lr": "0.05 .. 1.0 log",
    "fedasync.alpha": "0.2 .. 1.0",
    "fedasync.every": SHORT_PERIOD,
    "fedavg.every": "1 .. 100 log",
    "fedbuff.every": SHORT_PERIOD,
    "fedbuff.lr": "0.3 .. 3.0 log",
    "federated.lr": "0.003 .. 3.0 log",
    "fedprox.mu": "0.001 .. 1.0 log",
    "gossip.every": "1 .. 100 log",
    "halos.regional-lr": "0.05 .. 4.0 log",
    "halos.relay-every": "2 .. 32 log",
    "mt-dao.every": PERIOD,
    "noloco.every": PERIOD,
    "noloco.lr": OUTER_RATE,
    "optim.omega": "0.3 .. 0.95",
    "powersgd.rank": "1 .. 12 log",
    "site-diloco.every": PERIOD,
    "site-diloco.lr": OUTER_RATE,
    "sparseloco.every": PERIOD,
    "sparseloco.lr": "0.2 .. 1.6",
    "sparta.fraction": "0.0005 .. 0.1 log",
    "streaming-diloco.every": "5 .. 100 log",
    "streaming-diloco.lr": OUTER_RATE,
}


def _text(key: str, options: Mapping[str, str]) -> str:
    """The table's rates are those of an inner AdamW and an outer SGD."""
    section, _, name = key.partition(".")
    if key == "optim.lr" and options.get("optim.kind") == "sgd":
        return "0.003 .. 1.0 log"
    if name == "lr" and options.get(f"{section}.optimizer", "sgd") != "sgd":
        return "0.001 .. 0.3 log"
    if name == "lr" and options.get(f"{section}.merge") == "iso":
        return "0.5 .. 3.0 log"
    return DEFAULT_RANGES[key]


def default_ranges(options: Mapping[str, str]) -> dict[str, Range]:
    """For a run with these options."""
    ranges = {key: parse_range(_text(key, options), key) for key in DEFAULT_RANGES if key in options}
    steps = options.get("run.steps", "")
    for key, found in ranges.items():
        # A period as long as the run would win on time by never syncing.
        if key.endswith(".every") and isinstance(found, Interval) and steps.isdigit():
            ranges[key] = replace(found, high=max(found.low + 2, min(found.high, int(steps) // LEAST_SYNCS)))
    return ranges
