"""A trimmed mean. Use it with --run.plugin examples/trimmed_mean.py --diloco.merge my-trimmed-mean."""

from skerry.plugin import Changes, merge_rule
from torch import Tensor


@merge_rule("my-trimmed-mean")
class TrimmedMean:
    def least_rows(self, bad: int) -> int:
        return 2 * bad + 1

    def merge(self, changes: Changes) -> Tensor:
        ordered = changes.rows.sort(dim=0).values
        return ordered[changes.bad : len(ordered) - changes.bad].mean(dim=0)
