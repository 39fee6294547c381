// The part of Network that says how fast the nodes compute.

#include <algorithm>
#include <cmath>

#include "network/large_model.hpp"
#include "network/network.hpp"
#include "skerry/error.hpp"

namespace skerry {
namespace {

// About what one A100 sustains in bf16.
constexpr double assumed_flops_per_s = 1e14;

// The FLOPs of a node's step at the size for which the model is timed. Attention has a far smaller share of
// a large model's FLOPs than of a small one's, so it is counted afresh.
double timed_flops(const NetworkSettings& settings, const Workload& workload, double scale) {
  if (scale == 1 || settings.scales_flops || workload.example_tokens == 0) return scale * workload.step_flops;
  const double per_example =
      6 * static_cast<double>(*settings.parameters) * static_cast<double>(workload.example_tokens) +
      LargeModel(*settings.parameters).attention_flops(workload.example_tokens);
  return per_example * static_cast<double>(workload.global_batch) / workload.seats;
}

// A node's item holds for all its stages.
template <class Item>
std::vector<Item> by_host(const std::vector<Item>& items, int nodes, int stages) {
  if (std::ssize(items) != nodes || nodes == 1) return items;
  std::vector<Item> spread;
  for (const Item& item : items) spread.insert(spread.end(), stages, item);
  return spread;
}

}  // namespace

void Network::set_speeds(const NetworkSettings& settings, const Workload& workload) {
  const int count = nodes() / stages();
  const std::string or_stages = pipeline_ ? concat(" or of their ", nodes(), " stages") : "";
  slowdown_ = settings.slowdown.empty() ? std::vector<double>(nodes(), 1)
                                        : by_host(dealt(settings.slowdown), count, stages());
  if (count == 1 && slowdown_.size() == 1) slowdown_.resize(nodes(), slowdown_.front());
  if (std::ssize(slowdown_) != nodes()) {
    settings.section.refuse("slowdown", concat("must have a factor for each of the ", count, " nodes",
                                               or_stages, ", got ", slowdown_.size()));
  }
  const auto for_each_node = [&](const char* option, const char* noun, const auto& given) {
    auto items = by_host(dealt(given), count, stages());
    if (items.size() > 1 && std::ssize(items) != nodes())
      settings.section.refuse(option, concat("must have one ", noun, ", or one for each of the ", count,
                                             " nodes", or_stages, ", got ", items.size()));
    return items;
  };
  memory_bytes_.assign(nodes(), INFINITY);
  std::vector<double> flops = for_each_node("flops", "rate", settings.flops_per_s);
  const std::vector<const Gpu*> gpus = for_each_node("gpu", "card", settings.gpus);
  const std::vector<double> counts = for_each_node("gpus", "count", settings.gpus_per_node);
  double step_flops = timed_flops(settings, workload, scale_);
  for (int node = 0; node < nodes() && !gpus.empty(); ++node) {
    const Gpu& gpu = *gpus[node % gpus.size()];
    const double cards = counts.empty() ? 1 : counts[node % counts.size()];
    flops.push_back(cards * gpu.flops_per_s());
    memory_bytes_[node] = cards * gpu.memory_gb * 0x1p30;
  }
  if (!gpus.empty())
    step_flops += 6 * idle_weights *
                  static_cast<double>(workload.example_tokens * workload.global_batch * stages()) / seats_;
  const double usual_flops = flops.empty() ? assumed_flops_per_s : flops.front();
  const double least_s = settings.flops_per_s.empty() ? settings.least_step_time_s : 0;
  const double usual_s = settings.step_time_s.value_or(std::max(least_s, step_flops / usual_flops));
  step_time_ns_ = countable_ns(1e9 * usual_s);
  for (int node = 0; node < nodes(); ++node) {
    if (flops.size() > 1)
      slowdown_[node] *=
          least_s > 0 ? std::max(least_s, step_flops / flops[node]) / usual_s : usual_flops / flops[node];
    if (nodes() == seats_) slowdown_[node] *= workload.batches.of(node / stages());
  }
}

// Jitter is log-normal with mean 1.
int64_t Network::compute_ns(int node, int64_t step, int64_t count) const {
  const double usual_ns = usual_step_ns(node);
  countable_ns(usual_ns * static_cast<double>(count));
  if (jitter_ == 0) return count * std::llround(usual_ns);
  const Key own = key_.fold(node);
  int64_t total = 0;
  for (int64_t i = 0; i < count; ++i)
    total += std::llround(usual_ns * std::exp(jitter_ * (own.normal(step + i) - jitter_ / 2)));
  return total;
}

}  // namespace skerry
