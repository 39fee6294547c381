#include <algorithm>
#include <cmath>
#include <numeric>

#include "skerry/device.hpp"
#include "skerry/merge.hpp"

namespace skerry {
namespace {

std::string read_merge(const Section& options, const std::string& fallback) {
  std::vector<std::string> names = merge_rules().names();
  names.insert(names.begin(), "mean");
  return options.choice("merge", fallback, names, "how the nodes' changes become one outer gradient");
}

// This waits for the device.
Tensor finite_rows(const Tensor& rows) {
  const auto [low, high] = at::aminmax(rows, 1);
  return (low.isfinite() & high.isfinite()).cpu().nonzero().view(-1);
}

}  // namespace

MergeChoice::MergeChoice(const Setup& setup, const std::string& fallback)
    : name(read_merge(setup.options(), fallback)),
      rule(name == "mean" ? nullptr : merge_rules().at(name)(setup.options(), setup.layout())),
      bad(rule && rule->needs().bad
              ? setup.options().integer("merge-bad", 1, "the most nodes whose changes may be bad",
                                        Range::between(0, 1e6))
              : 0) {}

void MergeChoice::allow_sparse(const Section& options) const {
  if (!rule || !rule->needs().dense) return;
  options.refuse("merge",
                 concat("is ", name,
                        ", which would give 0 for each value that most nodes leave out of their sparse "
                        "messages; choose another rule, such as norm-clip"));
}

void MergeChoice::allow_senders(const Section& options, int64_t count, const std::string& senders) const {
  if (count >= least_rows()) return;
  const bool may_lower = bad > 1 && rule->least_rows(1) <= count;
  options.refuse("merge", concat("is ", name, ", which needs the changes of at least ", least_rows(),
                                 " senders at once, and would get ", count, "; raise ", senders, ", or ",
                                 may_lower ? "lower " + options.key("merge-bad") : "choose another rule"));
}

Merger::Merger(Setup& setup, MergeChoice choice, Scope scope)
    : choice_(std::move(choice)), nodes_(setup.nodes()) {
  if (choice_.rule && choice_.rule->needs().last) last_ = setup.state("merged", scope);
  if (!choice_.needs_rows()) return;
  const char* help = "how much the node counted in the merge";
  counted_ = scope == Scope::master ? setup.vector_series("counted", nodes_, help)
                                    : setup.series("counted", SeriesType::real, help);
  // The rows are held as they arrive, and once more in one table.
  setup.scratch({.working = 16 * setup.layout().size(), .gathered = 8 * setup.layout().size()});
}

Merger::Merger(Setup& setup) : Merger(setup, MergeChoice(setup)) {
  choice_.allow_senders(setup.options(), setup.nodes(), "run.nodes");
}

Merged Merger::apply_rule(const Tensor& rows, const std::vector<double>& weights) const {
  const at::Device device = rows.device();
  if (!choice_.needs_rows()) return choice_.rule->merge({rows, rows.new_ones({1}), 0, last_});
  const Tensor kept = finite_rows(rows);
  const Tensor counted = rows.new_zeros({rows.size(0)});
  if (kept.numel() == 0) return {at::zeros_like(rows[0]), counted};

  const int64_t dropped = rows.size(0) - kept.numel();
  const Tensor shares = at::tensor(weights, at::kDouble).index_select(0, kept);
  const Tensor places = upload(kept, device);
  const Changes changes{dropped == 0 ? rows : rows.index_select(0, places),
                        upload((shares / shares.sum()).to(at::kFloat), device),
                        std::max<int64_t>(0, choice_.bad - dropped), last_};
  const Merged merged = kept.numel() >= choice_.rule->least_rows(changes.bad) ? choice_.rule->merge(changes)
                                                                              : column_medians(changes.rows);
  if (merged.values.numel() != rows.size(1) ||
      (merged.counted.defined() && merged.counted.numel() != kept.numel()))
    throw RunError("the merge rule ", choice_.name, " must give ", rows.size(1),
                   " values, and if it says how much the rows counted, one number for each");
  return {merged.values.reshape(-1).to(at::kFloat),
          merged.counted.defined() ? counted.index_copy_(0, places, merged.counted.reshape(-1).to(counted))
                                   : counted.fill_(NAN)};
}

void Merger::remember(const Tensor& merged) const {
  if (last_.defined()) last_.copy_(merged);
}

void Merger::merge(const Group& group, const Tensor& change, const Billing& billing,
                   std::vector<double> weights) const {
  const double own_weight = group.weight(group.members()[group.index()]);
  if (!choice_.needs_rows()) {
    if (!weights.empty())
      change.mul_(weights[group.index()] * group.size() / std::reduce(weights.begin(), weights.end()) /
                  own_weight);
    group.mean(change, billing);
    if (choice_.rule) change.copy_(apply_rule(change.unsqueeze(0), {1}).values.reshape(-1));
    return remember(change);
  }
  const auto combine = [&](const Tensor& rows) {
    for (auto i = std::ssize(weights); i < group.size(); ++i)
      weights.push_back(group.weight(group.members()[i]));
    const Merged merged = apply_rule(rows, weights);
    return at::cat({merged.values, merged.counted});
  };
  const Tensor result = group.gather_and_combine(change, combine, billing);
  remember(change.copy_(result.narrow(0, 0, change.numel())));
  counted_->record(result[change.numel() + group.index()]);
}

Tensor Merger::merge(const Tensor& rows, const std::vector<int>& senders, const std::vector<double>& weights,
                     std::optional<int> self) const {
  const Merged merged = apply_rule(rows, weights);
  // A rule may give one of its rows, or the last result.
  Tensor values = merged.values.reshape(-1).clone();
  remember(values);
  if (counted_ && self) counted_->record(merged.counted[std::ranges::find(senders, *self) - senders.begin()]);
  if (counted_ && !self) {
    const Tensor places =
        upload(at::tensor(std::vector<int64_t>(senders.begin(), senders.end())), rows.device());
    counted_->record(rows.new_full({nodes_}, NAN).index_copy_(0, places, merged.counted));
  }
  return values;
}

}  // namespace skerry
