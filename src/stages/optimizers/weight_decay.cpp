#include <algorithm>

#include "skerry/optimizer.hpp"

namespace skerry {
namespace {

void extend_spans(std::vector<WeightDecay::Span>& spans, const Slot& slot, double rate) {
  if (spans.empty() || spans.back().rate != rate || spans.back().scaling != slot.scaling)
    spans.push_back({slot.offset, 0, rate, slot.scaling});
  spans.back().size += slot.size;
}

}  // namespace

WeightDecay::WeightDecay(const Section& options, const Layout& layout, double default_rate) {
  const double rate = options.real("weight-decay", default_rate, "weight decay", Range::at_least(0));
  const bool all = options.choice("decay", "all", {"all", "matrices"}, "which weights decay") == "all";
  options.used_only_if({"decay"}, {rate > 0, options.key("weight-decay"), "is above 0"});
  for (const Slot& slot : layout.slots()) {
    extend_spans(spans_, slot, all || slot.shape.size() >= 2 ? rate : 0);
    extend_spans(scaled_spans_, slot, 0);
  }
}

Tensor WeightDecay::added_to(const Tensor& grads, const Tensor& params) const {
  if (std::ranges::all_of(spans_, [](const Span& span) { return span.rate == 0; })) return grads;
  Tensor sum = grads.clone();
  for (const Span& span : spans_) span.of(sum).add_(span.of(params), span.coupled_rate());
  return sum;
}

void WeightDecay::shrink(const Tensor& params, double lr) const {
  for (const Span& span : spans_) {
    if (span.rate != 0) span.of(params).mul_(1 - lr * span.rate);
  }
}

}  // namespace skerry
