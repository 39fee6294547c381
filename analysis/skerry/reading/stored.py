"""What a run's metrics.h5 holds, before any table is made of it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

SHARES = ("computing", "waiting", "communicating", "absent")

Array = NDArray[Any]
Folder = str | os.PathLike[str]
Value = bool | int | float | str


@dataclass(frozen=True, eq=False, repr=False)
class Stored:
    """The run's own part, without any trunk."""

    name: str
    folder: Path
    config: dict[str, Value]  # such as config["diloco.every"]
    inputs: dict[str, str]  # a fingerprint for each input file, by option
    attributes: dict[str, Any]
    arrays: dict[str, Array]  # by path; a missing value is NaN
    descriptions: dict[str, str]

    @property
    def nodes(self) -> int:
        return int(self.attributes["nodes"])

    @property
    def parameters(self) -> int:
        """The number of weights that it trains, or 0 for a file of the first format, which does not say."""
        return int(self.attributes.get("parameters", 0))

    @property
    def last_step(self) -> int:
        steps = self.arrays["train/step"]
        return int(steps[-1]) if len(steps) else self.branch_step

    @property
    def branch_step(self) -> int:
        """The step after which this run's own rows begin: 0, unless it is a branch."""
        return int(self.attributes.get("branch_step", 0))

    @property
    def batch_shares(self) -> Array:
        """Each node's batch over the mean batch."""
        sizes = np.array(str(self.config.get("data.batch", 1)).split(","), float)
        shares: Array = np.resize(sizes / sizes.mean(), self.nodes)
        return shares


def group_table(run: Stored, group: str) -> pd.DataFrame:
    """A group whose datasets have one number in each row, by step."""
    columns = {path.partition("/")[2]: v for path, v in run.arrays.items() if path.startswith(f"{group}/")}
    return pd.DataFrame(columns).set_index("step")
