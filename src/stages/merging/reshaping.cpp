// The rules that keep a mean from shrinking as nodes are added. They give no protection from a bad node.

#include <array>

#include "skerry/merge.hpp"
#include "stages/merging/rows.hpp"

namespace skerry {
namespace {

bool is_embedding(const Slot& slot) {
  return std::ranges::any_of(std::array{"wte", "wpe", "embed"},
                             [&](const char* word) { return slot.name.find(word) != std::string::npos; });
}

// From Decoupled DiLoCo, arXiv 2604.21428. Embeddings take the mean, and each other tensor
//   (sum w |d|) unit(sum w unit(d))
class Radial final : public MergeRule {
 public:
  Radial(const Section& /*options*/, const Layout& layout) : slots_(layout.slots()) {}
  Needs needs() const override { return {.bad = false}; }

  Merged merge(const Changes& changes) const override {
    constexpr double tiny = 1e-30;
    std::vector<Tensor> parts;
    for (const Slot& slot : slots_) {
      const Tensor rows = changes.rows.narrow(1, slot.offset, slot.size);
      if (is_embedding(slot)) {
        parts.push_back(weighted_sum(rows, changes.weights));
        continue;
      }
      const Tensor lengths = row_lengths(rows);
      const Tensor direction = weighted_sum(rows, changes.weights / lengths.clamp_min(tiny));
      direction.div_(row_lengths(direction.unsqueeze(0)).clamp_min_(tiny).to(at::kFloat));
      parts.push_back(direction.mul_((changes.weights * lengths).sum().to(at::kFloat)));
    }
    return {at::cat(parts), changes.weights};
  }

 private:
  std::vector<Slot> slots_;
};

// IsoLoCo, arXiv 2607.03011: the mean, with each matrix's singular values replaced by their mean.
class Iso final : public MergeRule {
 public:
  Iso(const Section& /*options*/, const Layout& layout) : slots_(layout.slots()) {}
  Needs needs() const override { return {.rows = false, .bad = false}; }

  Merged merge(const Changes& changes) const override {
    Tensor mean = changes.rows[0].clone();
    // The decomposition would throw, where the run should end as one that has diverged.
    if (!mean.isfinite().all().item<bool>()) return {mean};
    for (const Slot& slot : slots_) {
      if (slot.shape.size() != 2) continue;
      const auto [left, values, right] = at::linalg_svd(slot.view(mean), /*full_matrices=*/false);
      slot.view(mean).copy_(left.mm(right).mul_(values.mean()));
    }
    return {mean};
  }

 private:
  std::vector<Slot> slots_;
};

const RegisterMergeRule<Radial> radial_rule("radial", "averages the lengths and the directions apart");
const RegisterMergeRule<Iso> iso_rule("iso", "the mean, with equal singular values in each matrix");

}  // namespace
}  // namespace skerry
