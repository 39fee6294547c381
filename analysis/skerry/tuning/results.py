"""What a tuning found."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from skerry.comparing.tables import as_text
from skerry.reading.run import Run
from skerry.reading.stored import Value


@dataclass(frozen=True, repr=False)
class Tuning:
    """It stands for its `runs` wherever runs are wanted."""

    folder: Path
    settings: dict[str, dict[str, Value]]  # each method's best; a method whose trials all diverged has none
    runs: list[Run]  # of those settings, on seeds that the search never saw
    table: pd.DataFrame  # `compare` of those runs, with a column for each tuned option
    trials: pd.DataFrame  # a row for each. Their values did the choosing, so the best of them are too good.
    carried: dict[str, str] = field(default_factory=dict)  # for a larger rung, the one that lent its settings

    def __iter__(self) -> Iterator[Run]:
        return iter(self.runs)

    def __repr__(self) -> str:
        lines = [as_text(self.table), "These figures are from fresh seeds, which the search never saw.", ""]
        for method in dict.fromkeys([*self.settings, *self.trials["method"]]):
            own = self.trials[self.trials["method"] == method]
            found = ", ".join(f"{key} = {value}" for key, value in self.settings.get(method, {}).items())
            effort = (
                f"trials: {len(own)}, steps: {own['steps'].sum():,}, in whole runs: {own['cost'].sum():.1f}"
            )
            if method in self.carried:
                effort = f"carried from {self.carried[method]}"
            lines.append(
                f"{method}: {found or 'every trial diverged'} ({effort})"
                if len(own) or method in self.carried
                else f"{method}: nothing to tune"
            )
        return "\n".join(lines)
