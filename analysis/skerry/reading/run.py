"""One run's results, as they were at the moment of loading."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import xarray
from numpy.typing import ArrayLike
from safetensors import SafetensorError
from safetensors.numpy import load_file

from skerry.errors import InputError
from skerry.reading.protocols import SEAT_COLUMNS, protocol_of
from skerry.reading.stored import SHARES, Array, Stored, group_table
from skerry.reading.traffic import TOTALS, running_totals

METRICS = "metrics.h5"
AXES = ("step", "node", "other_node")
RUNNING_TOTALS = ("tokens", "examples", "bytes", "wall", "simulated", *TOTALS, "egress_cost", "cost")
# Any other group is the protocol's, or holds series that a stage, an optimizer or the model has recorded.
BUILT_IN_GROUPS = (
    "train",
    "eval",
    "time",
    "comm",
    "correlation",
    "merge",
    "trace",
    "data",
    "ranks",
    "traffic",
    "outages",
)


@dataclass(frozen=True, eq=False, repr=False)
class Run(Stored):
    """`run["train/loss"]` is that dataset as an xarray; the properties give pandas tables."""

    effects: dict[str, str] = field(default_factory=dict)  # what each option changes, if the file says
    entries: dict[str, int] = field(default_factory=dict)  # the length of each series of vectors
    trunk: "Run | None" = None  # of a branch: its parent, up to the branch step
    label: str | None = None  # the name that the user has given its arm
    is_trunk: bool = False  # then `folder` is that of the branch
    counts_from_branch: bool = False  # then its tables start at the branch step, with their totals at 0

    def __repr__(self) -> str:
        return f"<Run {self.name}: {self.status}, {self.last_step} steps, {self.nodes} nodes>"

    def __getitem__(self, path: str) -> xarray.DataArray:
        if path not in self.arrays:
            raise KeyError(f"{self.name} has no {path}; it has {', '.join(self.arrays)}")
        group, _, name = path.partition("/")
        values = self.arrays[path]
        axes = ("rank",) if group == "ranks" else AXES[: values.ndim]
        if path in self.entries and path != "traffic/regions":
            axes = (*axes[:-1], f"{name}_entry")
        labels = {
            axis: self.arrays[f"{group}/step"] if axis == "step" else np.arange(size)
            for axis, size in zip(axes, values.shape, strict=True)
        }
        if path == "traffic/regions":
            axes = ("step", "from_region", "to_region")
            labels = {"step": labels["step"]} | dict.fromkeys(axes[1:], np.array(self.regions))
        return xarray.DataArray(values, labels, axes, name, {"long_name": self.descriptions[path]})

    @property
    def status(self) -> str:
        """running, stopped, finished or diverged. A killed run stays at running."""
        return str(self.attributes["status"])

    @property
    def seed(self) -> int:
        return int(self.config["run.seed"])

    @property
    def regions(self) -> list[str]:
        """The names of the regions in traffic/regions."""
        return str(self.attributes.get("traffic_regions", "")).splitlines()

    @property
    def lineage(self) -> list["Run"]:
        """The run's trunks, oldest first, and then the run."""
        return [*(self.trunk.lineage if self.trunk else []), self]

    @property
    def origin_s(self) -> float:
        """The simulated second from which its tables count."""
        return float(self._at_origin()["simulated"].iloc[0]) if self.counts_from_branch else 0

    def _at_origin(self) -> pd.DataFrame:
        """The row of `steps` at the branch step, counted from step 0."""
        return self.lineage[-2].steps.reindex([self.branch_step], fill_value=0)

    def _totals_from_origin(self, table: pd.DataFrame) -> pd.DataFrame:
        if not self.counts_from_branch:
            return table
        totals = [name for name in RUNNING_TOTALS if name in table]
        own, origin = table.loc[self.branch_step :], self._at_origin().reindex(columns=totals)
        return own.assign(**{name: own[name] - origin[name].iloc[0] for name in totals})

    def _moments_from_origin(self, table: pd.DataFrame, moments: list[str]) -> pd.DataFrame:
        if not self.counts_from_branch:
            return table
        own, origin_s = table[table.index > self.branch_step], self.origin_s
        return own.assign(**{name: own[name] - origin_s for name in moments})

    @property
    def end_reason(self) -> str | None:
        """What finished the run: steps, loss or time. None if it has not finished."""
        return str(self.attributes.get("end_reason", "steps")) if self.status == "finished" else None

    @property
    def is_asynchronous(self) -> bool:
        """Whether its nodes went at their own pace, so that the network had a say in its losses."""
        return protocol_of(self).has_staleness

    @property
    def is_federated(self) -> bool:
        """Whether it trained clients in rounds, with its nodes as their seats."""
        return protocol_of(self).counts_rounds

    @property
    def has_server(self) -> bool:
        """Whether its model is a server's, and not the mean of its nodes'."""
        return protocol_of(self).has_server

    @property
    def clients(self) -> int:
        """The nodes, unless clients were sampled for them."""
        return int(self.config.get("clients.count", self.nodes)) if self.has_server else self.nodes

    @property
    def cohorts(self) -> pd.DataFrame:
        """A row for each client in each federated round, a trunk's too. Its times are simulated seconds."""
        tables = [table for part in self.lineage for table in protocol_of(part).cohorts()]
        columns = ["round", "node", "client", *SEAT_COLUMNS[:3], "began", *SEAT_COLUMNS[3:], "ended"]
        table = pd.concat(tables or [pd.DataFrame(columns=columns, index=pd.Index([], int, name="step"))])
        return self._moments_from_origin(table, ["began", *SEAT_COLUMNS[3:], "ended"])

    @property
    def client_scores(self) -> pd.DataFrame:
        """A row for each client in each evaluation of the server's model, if eval.clients was set."""
        names = {"step": "step", "id": "client", "loss": "loss", "accuracy": "accuracy"}
        tables = [
            pd.DataFrame({new: part.arrays[f"client_eval/{old}"] for old, new in names.items()})
            for part in self.lineage
            if part.has_server and "client_eval/id" in part.arrays
        ]
        table = pd.concat(tables or [pd.DataFrame(columns=list(names.values()))])
        return table.drop_duplicates(["step", "client"]).set_index("step")

    @property
    def label_counts(self) -> pd.DataFrame:
        """The training examples by client and label. Empty unless the partition goes by labels."""
        counts = None if self._is_series("partition/labels") else self.arrays.get("partition/labels")
        return pd.DataFrame(counts).rename_axis(index="client", columns="label")

    def round_at(self, steps: ArrayLike) -> Array:
        """The rounds by those steps. A step with a sync ends a round, and so does one arrival per node."""
        ends, counts = [0], [0.0]
        for part in self.lineage:
            protocol = protocol_of(part)
            own_ends, own_counts = protocol.round_ends()
            before = protocol.rounds_before(counts[-1])
            ends += [part.branch_step, *own_ends]
            counts = [*(min(count, before) for count in counts), before, *(before + own_counts)]
        return np.asarray(np.interp(np.asarray(steps, float), ends, counts))

    @cached_property
    def tree(self) -> xarray.DataTree:
        """Every dataset, in the groups of metrics.h5."""
        groups: dict[str, xarray.Dataset] = {"/": xarray.Dataset(attrs=self.attributes)}
        for path in self.arrays:
            group, _, name = path.partition("/")
            if name != "step":
                groups.setdefault(group, xarray.Dataset())[name] = self[path]
        return xarray.DataTree.from_dict(groups)

    @property
    def steps(self) -> pd.DataFrame:
        """One row per step, a trunk's too. `loss` and `grad_norm` are means over the step's examples.

        The bytes and the costs are totals so far. `bytes` is the mean node's payload, and `sent_bytes` and
        `received_bytes` are what crossed its link.
        """
        columns = {name: self.arrays[f"train/{name}"] for name in ("step", "lr", "tokens", "examples")}
        live, weights = self.arrays["train/live"] == 1, protocol_of(self).node_weights()
        for name in ("loss", "grad_norm"):
            values = self.arrays[f"train/{name}"]
            # A batch with no scored target has no loss, but a diverged run's last NaN must show.
            counted = live & ~np.isnan(values) if name == "loss" else live.copy()
            if self.status == "diverged":
                counted[-1:] = live[-1:]
            with np.errstate(invalid="ignore"):
                total = (weights * values).sum(axis=1, where=counted)
                columns[name] = total / weights.sum(axis=1, where=counted)
        columns["bytes"] = self.arrays["comm/bytes"].cumsum(axis=0).mean(axis=1)
        columns |= {name: self.arrays[f"time/{name}"] for name in ("wall", "simulated")}
        totals = running_totals(self)
        own = pd.DataFrame(columns | totals).set_index("step")
        earlier = self.trunk.steps if self.trunk else own.iloc[:0]
        if len(earlier):
            summed = ["bytes", *totals]
            own[summed] += earlier.iloc[-1].reindex(summed)
        if "egress_cost" in own:
            own["cost"] = own["egress_cost"] + self.arrays["time/cost"]
        return self._totals_from_origin(_joined(earlier, own)) if self.trunk else own

    @property
    def arrivals(self) -> pd.DataFrame:
        """A row for each round that reached a server, in order, a trunk's too. Empty for a lockstep run."""
        tables = [table for part in self.lineage for table in protocol_of(part).arrivals()]
        columns = ["time", "node", "updates", "staleness", "replied", "started", "sent"]
        empty = pd.DataFrame(columns=columns, index=pd.Index([], int, name="step"), dtype=float)
        columns += [name for name in ("client", "fragment") if f"server/{name}" in self.arrays]
        table = pd.concat(tables or [empty])[columns]
        return self._moments_from_origin(table, ["time", "replied", "started", "sent"])

    @property
    def evaluations(self) -> pd.DataFrame:
        """One row per evaluation, with what the run had used by then. A trunk's count if on the same data."""
        if self.counts_from_branch:
            return self._totals_from_origin(replace(self, counts_from_branch=False).evaluations)
        scores = group_table(self, "eval")
        used = self.steps.filter(["tokens", "examples", "bytes", "wall", "simulated", *TOTALS, "cost"])
        merge = group_table(self, "merge").add_prefix("merge_")
        own = scores.join([part.reindex(scores.index, fill_value=0) for part in (used, merge)])
        if protocol_of(self).counts_rounds:
            own["round"] = self.round_at(own.index).round().astype(int)
        if self.trunk is None or self._validation() != self.trunk._validation():
            return own
        return _joined(self.trunk.evaluations, own)

    def _validation(self) -> list[object]:
        """What decides the examples that it is scored on."""
        source = (
            self.inputs.get("data.val") or self.inputs.get("data.train") or self.inputs.get("data.factory")
        )
        keys = ["eval.examples", "model.context", "data.stride", "data.val-start", "data.val-end"]
        return [source, self.inputs["data.examples"].split("-")[1], *map(self.config.get, keys)]

    @property
    def node_steps(self) -> pd.DataFrame:
        """A row for each node in each of the run's own steps. `bytes` is that step's own."""
        paths = ["train/live", "train/loss", "train/grad_norm", "comm/bytes", *(f"time/{s}" for s in SHARES)]
        index = pd.MultiIndex.from_product([self.arrays["train/step"], range(self.nodes)], names=AXES[:2])
        return pd.DataFrame({path.partition("/")[2]: self.arrays[path].ravel() for path in paths}, index)

    @property
    def series_names(self) -> list[str]:
        """The paths of the series that the run or a trunk of it has recorded, such as diloco/cosine."""
        paths = (path for part in self.lineage for path in part.arrays if part._is_series(path))
        return list(dict.fromkeys(paths))

    def _is_series(self, path: str) -> bool:
        group, _, name = path.partition("/")
        if group == "partition" and group not in re.split(r"\s*,\s*", self.attributes["stages"]):
            return False
        return name != "step" and group not in BUILT_IN_GROUPS + protocol_of(self).groups

    @property
    def series(self) -> pd.DataFrame:
        """A row for each recorded value, a trunk's too. A server's has no `node`, and a scalar no `entry`."""
        tables = [
            part[path]
            .to_dataframe("value")
            .dropna()
            .reset_index()
            .rename(columns={f"{path.partition('/')[2]}_entry": "entry"})
            .assign(series=path)
            for path in self.series_names
            for part in self.lineage
            if path in part.arrays
        ]
        types = {"step": int, "series": str, "node": "Int64", "entry": "Int64", "value": float}
        table = pd.concat(tables) if tables else pd.DataFrame()
        return table.reindex(columns=list(types)).astype(types).set_index("step")

    def series_means(self, path: str) -> pd.DataFrame:
        """A series by step, as its mean over the nodes that recorded it, with a column for each entry."""
        parts = [part[path] for part in self.lineage if path in part.arrays]
        if not parts:
            names = ", ".join(self.series_names) or "none"
            raise InputError(f"{self.name} has no series {path}; it has {names}")
        means = [part.astype(float).mean("node") if "node" in part.dims else part for part in parts]
        return pd.concat(
            [pd.DataFrame(mean.to_numpy(), mean["step"].to_index(), dtype=float) for mean in means]
        )

    @property
    def syncs(self) -> dict[str, Array]:
        """The steps at which each stage sent something."""
        stages = [name.strip() for name in self.attributes["stages"].split(",")]
        senders = np.array(stages)[self.arrays["trace/stage"]]
        return {
            str(name): np.unique(self.arrays["trace/step"][senders == name]) for name in np.unique(senders)
        }

    def weights(self) -> dict[str, Array]:
        """The mean of the nodes' final weights, or the server's if the run has one."""
        if self.is_trunk:
            raise InputError(f"{self.name} has only metrics; load the run that run.from names")
        if self.status != "finished":
            raise InputError(
                f"{self.name} has no weights, since it is {self.status}; load it once it has finished"
            )
        path = self.folder / "model.safetensors"
        try:
            return load_file(path)
        except (OSError, SafetensorError) as error:
            raise InputError(f"cannot read {path} ({error}); copy it along with {METRICS}") from error


def _joined(trunk: pd.DataFrame, own: pd.DataFrame) -> pd.DataFrame:
    """If both have the branch step, the trunk's row counts, since it knows what the merge costs there."""
    parts = [part for part in (trunk, own[~own.index.isin(trunk.index)]) if len(part)]
    return pd.concat(parts or [own]).reindex(columns=own.columns.union(trunk.columns, sort=False))
