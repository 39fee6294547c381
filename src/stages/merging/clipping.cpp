// The rules that shorten the outliers.

#include "skerry/merge.hpp"
#include "stages/merging/rows.hpp"

namespace skerry {
namespace {

// Of two in the middle, the smaller one.
Tensor median_length(const Tensor& lengths) { return std::get<0>(lengths.sort())[(lengths.size(0) - 1) / 2]; }

// What shortens each row to at most `limit`.
Tensor clip_factors(const Tensor& lengths, const Tensor& limit) {
  return at::where(lengths > limit, limit / lengths, 1);
}

// Centred clipping (Karimireddy et al. 2021, arXiv 2012.10333), around the last result c:
//   c += mean((d - c) min(1, radius / |d - c|))
class CentredClip final : public MergeRule {
 public:
  CentredClip(const Section& options, const Layout& /*layout*/)
      : radius_(
            options.real_or("merge-radius", "auto",
                            "the farthest that a change counts from the last result; auto is their median",
                            Range::positive())) {}

  Needs needs() const override { return {.last = true, .bad = false}; }
  int64_t least_rows(int64_t /*bad*/) const override { return radius_ ? 1 : 3; }

  Merged merge(const Changes& changes) const override {
    const Tensor distances = row_lengths(changes.rows, changes.last);
    const Tensor radius = radius_ ? distances.new_full({}, *radius_) : median_length(distances);
    const Tensor counted = changes.weights * clip_factors(distances, radius);
    return {weighted_sum(changes.rows, counted).addcmul_(changes.last, (1 - counted.sum()).to(at::kFloat)),
            counted};
  }

 private:
  std::optional<double> radius_;
};

// As in Covenant's Templar: the mean, after each tensor of each row is shortened to the rows' median length.
class NormClip final : public MergeRule {
 public:
  NormClip(const Section& /*options*/, const Layout& layout) : slots_(layout.slots()) {}
  Needs needs() const override { return {.bad = false}; }
  int64_t least_rows(int64_t /*bad*/) const override { return 3; }

  Merged merge(const Changes& changes) const override {
    std::vector<Tensor> means;
    const Tensor counted = at::zeros_like(changes.weights, at::kDouble);
    for (const Slot& slot : slots_) {
      const Tensor rows = changes.rows.narrow(1, slot.offset, slot.size);
      const Tensor lengths = row_lengths(rows);
      const Tensor factors = changes.weights * clip_factors(lengths, median_length(lengths));
      means.push_back(weighted_sum(rows, factors));
      counted.add_(factors, slot.size);
    }
    return {at::cat(means), counted / changes.rows.size(1)};
  }

 private:
  std::vector<Slot> slots_;
};

const RegisterMergeRule<CentredClip> centred_clip_rule(
    "centred-clip", "the mean, after each change is pulled to within a radius of the last result");
const RegisterMergeRule<NormClip> norm_clip_rule(
    "norm-clip", "the mean, after each tensor of each change is shortened to the median length");

}  // namespace
}  // namespace skerry
