#include "measure/timeline.hpp"

#include <array>

#include "measure/trace.hpp"

namespace skerry {
namespace {

struct Share {
  const char* path;
  int64_t TimeSpent::* nanoseconds;
  const char* description;
};

constexpr std::array<Share, 4> shares{
    {{"time/computing", &TimeSpent::computing_ns, "simulated seconds spent computing so far"},
     {"time/communicating", &TimeSpent::communicating_ns, "simulated seconds spent communicating so far"},
     {"time/waiting", &TimeSpent::waiting_ns, "simulated seconds spent waiting so far"},
     {"time/absent", &TimeSpent::absent_ns, "simulated seconds spent absent so far"}}};

double seconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

}  // namespace

Timeline::Timeline(const Network& network, Metrics& metrics) : metrics_(&metrics), clock_(network) {
  metrics.declare("time/simulated", Column::Type::float64, 0,
                  "simulated seconds, on the latest node's clock");
  for (const Share& share : shares) metrics.declare(share.path, Column::Type::float64, 1, share.description);
  metrics.declare("merge/simulated", Column::Type::float64, 0,
                  "simulated seconds that averaging the replicas adds");
}

std::vector<bool> Timeline::live_at(int64_t step) const {
  const auto row = metrics_->values("train/live").begin() + (step - 1) * metrics_->nodes;
  return {row, row + metrics_->nodes};
}

void Timeline::update() {
  price_merge();
  while (clock_.steps() < std::ssize(metrics_->values("train/step"))) {
    const int64_t step = clock_.steps() + 1;
    clock_.add_step(live_at(step), read_trace(*metrics_, step, trace_row_));
    metrics_->append("time/simulated", seconds(clock_.latest_ns()));
    for (const Share& share : shares) {
      auto& values = metrics_->values(share.path);
      for (int node = 0; node < metrics_->nodes; ++node)
        values.push_back(seconds(clock_.spent(node).*share.nanoseconds));
    }
    price_merge();
  }
}

// If there is one at the clock's step. It is only priced: the clock stays where it is.
void Timeline::price_merge() {
  const auto& steps = metrics_->values("merge/step");
  const size_t row = metrics_->values("merge/simulated").size();
  if (row == steps.size() || steps[row] != static_cast<double>(clock_.steps())) return;
  const auto bytes = static_cast<int64_t>(metrics_->values("merge/bytes")[row]);
  Transfer merge{.members = {}, .bytes = {bytes}};
  const std::vector<bool> live = live_at(clock_.steps());
  for (int node = 0; node < metrics_->nodes; ++node) {
    if (live[node]) merge.members.push_back(node);
  }
  metrics_->append("merge/simulated", bytes == 0 ? 0 : seconds(clock_.cost_ns(merge)));
}

}  // namespace skerry
