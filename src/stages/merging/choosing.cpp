// The rules that leave the outliers out.

#include "skerry/merge.hpp"
#include "stages/merging/rows.hpp"

namespace skerry {

// Rows that have the same value in a column count equally there.
Merged trimmed_mean(const Tensor& rows, int64_t trimmed) {
  const int64_t count = rows.size(0);
  std::vector<Tensor> means;
  const Tensor counted = at::zeros({count}, rows.options().dtype(at::kDouble));
  for (const Tensor& block : column_blocks(rows, count)) {
    const Tensor middle = std::get<0>(block.sort(0)).narrow(0, trimmed, count - 2 * trimmed);
    means.push_back(middle.mean(0));
    const Tensor is_kept = ((block >= middle[0]) & (block <= middle[-1])).to(at::kFloat);
    counted.add_((is_kept / is_kept.sum(0)).sum(1));
  }
  return {at::cat(means), counted / rows.size(1)};
}

namespace {

// This and the next are from Yin et al. 2018, arXiv 1803.01498.
class Median final : public MergeRule {
 public:
  Median(const Section& /*options*/, const Layout& /*layout*/) {}
  Needs needs() const override { return {.bad = false, .dense = true}; }
  int64_t least_rows(int64_t /*bad*/) const override { return 3; }
  Merged merge(const Changes& changes) const override { return column_medians(changes.rows); }
};

class TrimmedMean final : public MergeRule {
 public:
  TrimmedMean(const Section& /*options*/, const Layout& /*layout*/) {}
  Needs needs() const override { return {.dense = true}; }
  int64_t least_rows(int64_t bad) const override { return 2 * bad + 1; }
  Merged merge(const Changes& changes) const override { return trimmed_mean(changes.rows, changes.bad); }
};

// Krum (Blanchard et al. 2017, arXiv 1703.02757) takes the row with the least sum of squared distances to its
// K - bad - 2 nearest others. Of equal rows it takes the first.
class Krum final : public MergeRule {
 public:
  Krum(const Section& /*options*/, const Layout& /*layout*/) {}
  int64_t least_rows(int64_t bad) const override { return 2 * bad + 3; }

  Merged merge(const Changes& changes) const override {
    const int64_t count = changes.rows.size(0);
    const Tensor products = at::zeros({count, count}, changes.rows.options().dtype(at::kDouble));
    for (const Tensor& block : column_blocks(changes.rows, count)) {
      const Tensor wide = block.to(at::kDouble);
      products.addmm_(wide, wide.t());
    }
    // The two nearest rows must tie exactly where each has one neighbour.
    const Tensor lengths = products.diagonal();
    const Tensor squares = ((lengths + lengths.unsqueeze(1)) - (products + products.t())).clamp_min_(0);
    const Tensor nearest = std::get<0>(squares.sort(1)).narrow(1, 1, count - changes.bad - 2);
    const Tensor chosen = nearest.sum(1).argmin().view({1});
    return {changes.rows.index_select(0, chosen), at::arange(count, chosen.options()) == chosen};
  }
};

const RegisterMergeRule<Median> median_rule("median", "the median of each value");
const RegisterMergeRule<TrimmedMean> trimmed_mean_rule(
    "trimmed-mean", "the mean of each value, without the merge-bad least and greatest");
const RegisterMergeRule<Krum> krum_rule("krum", "the one change that is closest to its nearest others");

}  // namespace
}  // namespace skerry
