#include "engine/peer_models.hpp"

#include "skerry/device.hpp"

namespace skerry {

PeerModels::PeerModels(NamedState& state, const ModelState& initial, int nodes)
    : is_current_(at::ones({nodes}, at::kLong)) {
  const auto declare = [&](const char* name, const Tensor& flat) {
    const Tensor rows = flat.expand({nodes, -1});
    return flat.numel() == 0 ? rows.to(state.device()) : state.declare(name, rows);
  };
  rows_ = {declare("peer_params", initial.params), declare("peer_statistics", initial.statistics),
           declare("peer_counters", initial.counters)};
  state.adopt("peer_is_current", is_current_);
}

ModelState PeerModels::of(int node) const {
  return {rows_.params[node], rows_.statistics[node], rows_.counters[node]};
}

void PeerModels::average(int node, int partner) {
  // Buffers stay with their node. Adding its change to a mean, as for the weights, could make a variance
  // negative.
  of(partner).params.copy_(of(node).params.add_(of(partner).params).mul_(0.5));
}

void PeerModels::note_start(int node) { is_current_.mutable_data_ptr<int64_t>()[node] = 1; }

void PeerModels::take_mean(const std::vector<bool>& live, const ModelState& mean) {
  std::vector<int64_t> nodes;
  for (int64_t node = 0; node < std::ssize(live); ++node) {
    int64_t& is_current = is_current_.mutable_data_ptr<int64_t>()[node];
    if (!live[node]) is_current = 0;
    if (is_current == 1) nodes.push_back(node);
  }
  if (nodes.empty()) return;  // the last mean stands until a node is back
  mean.params.zero_();
  for (const int64_t node : nodes) mean.params.add_(rows_.params[node]);
  mean.params.div_(std::ssize(nodes));
  if (mean.statistics.numel() + mean.counters.numel() == 0) return;
  const Tensor places = upload(at::tensor(nodes), mean.params.device());
  set_buffers_to_mean_of_rows(mean, rows_.statistics.index_select(0, places),
                              rows_.counters.index_select(0, places));
}

}  // namespace skerry
