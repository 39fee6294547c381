#include "state/replica.hpp"

#include <bit>
#include <limits>

#include "state/named_state.hpp"

namespace skerry {
namespace {

// Each has a version counter of its own, or autograd would take a change to one for a change to all.
std::vector<Tensor> views_of(const Layout& layout, const Tensor& flat) {
  std::vector<Tensor> views;
  views.reserve(layout.slots().size());
  for (const Slot& slot : layout.slots()) views.push_back(slot.view(flat).variable_data());
  return views;
}

int64_t headroom(int count) { return 2 * static_cast<int64_t>(std::bit_ceil(static_cast<unsigned>(count))); }

}  // namespace

ModelState packed_fragment(const std::vector<Selection>& fragments, int fragment, const ModelState& whole) {
  const auto buffers = [&](const Tensor& flat) { return fragment == 0 ? flat : flat.narrow(0, 0, 0); };
  return {fragments[fragment].gather(whole.params), buffers(whole.statistics), buffers(whole.counters)};
}

ModelTensors views_of(const ModelLayout& layout, const ModelState& state) {
  return {views_of(layout.params, state.params), views_of(layout.statistics, state.statistics),
          views_of(layout.counters, state.counters)};
}

// Scaling by a power of two changes no bits. An integer goes as its quotient and its remainder.
ModelState buffer_terms(const ModelState& state, int count, double weight) {
  return {{},
          state.statistics.nan_to_num(0, 0, 0).div_(static_cast<double>(headroom(count)) / weight),
          at::cat({state.counters.div(count, "floor"), state.counters.remainder(count)})};
}

void set_buffers_to_mean(const ModelState& state, const ModelState& sums, int count) {
  constexpr float largest = std::numeric_limits<float>::max();
  const Tensor mean = (sums.statistics / count).mul_(headroom(count)).clamp_(-largest, largest);
  state.statistics.copy_(at::where(state.statistics.isfinite(), mean, state.statistics));
  const int64_t size = state.counters.numel();
  state.counters.copy_(sums.counters.narrow(0, 0, size) +
                       sums.counters.narrow(0, size, size).div(count, "floor"));
}

void set_buffers_to_mean_of_rows(const ModelState& state, const Tensor& statistics, const Tensor& counters) {
  const auto count = static_cast<int>(statistics.size(0));
  const ModelState terms = buffer_terms({{}, statistics, counters}, count);
  set_buffers_to_mean(
      state, {{}, terms.statistics.sum(0), terms.counters.view({2, count, counters.size(1)}).sum(1).view(-1)},
      count);
}

void average_buffers(const ModelState& state, int count, double weight,
                     const std::function<void(const Tensor&)>& sum) {
  const ModelState terms = buffer_terms(state, count, weight);
  for (const Tensor& flat : {terms.statistics, terms.counters}) {
    if (flat.numel() > 0) sum(flat);
  }
  set_buffers_to_mean(state, terms, count);
}

Replica::Replica(const ModelLayout& layout, const ModelState& initial, at::Device device)
    : state_{copy_to(initial.params, device), copy_to(initial.statistics, device),
             copy_to(initial.counters, device)},
      grads_(at::zeros_like(state_.params)),
      tensors_(views_of(layout, state_)) {
  const std::vector<Tensor> grads = views_of(layout.params, grads_);
  for (size_t i = 0; i < grads.size(); ++i) tensors_.weights[i].requires_grad_().mutable_grad() = grads[i];
}

std::vector<int64_t> Replica::grad_versions() const {
  std::vector<int64_t> versions;
  versions.reserve(tensors_.weights.size());
  for (const Tensor& weight : tensors_.weights) versions.push_back(weight.grad()._version());
  return versions;
}

}  // namespace skerry
