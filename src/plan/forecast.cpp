#include "plan/forecast.hpp"

#include <algorithm>
#include <utility>

#include "base/strings.hpp"
#include "base/units.hpp"
#include "network/clock.hpp"

namespace skerry {
namespace {

int64_t bytes_of(const Forecast& forecast, const RunSpec& spec) {
  return forecast.billing.bytes.value_or(4 * spec.model.layout().size()) +
         spec.model.layouts().buffer_bytes();
}

void add_transfers(const Forecast& forecast, const RunSpec& spec, int64_t step,
                   std::vector<Transfer>& transfers) {
  const int size = static_cast<int>(std::min<int64_t>(forecast.island_size.value_or(spec.nodes), spec.nodes));
  const std::vector<int> order = spec.key("forecast").fold(step).shuffled(spec.nodes);
  for (int first = 0; first < spec.nodes; first += size) {
    std::vector<int> members(order.begin() + first, order.begin() + std::min(first + size, spec.nodes));
    std::ranges::sort(members);
    transfers.push_back({.pattern = forecast.billing.as_gather ? Pattern::all_gather : Pattern::all_reduce,
                         .overlap = forecast.billing.overlap,
                         .members = members,
                         .bytes = {bytes_of(forecast, spec)}});
  }
}

struct Times {
  double latest_ns = 0;
  double computing_ns = 0;  // of the mean node
};

Times simulate(const RunSpec& spec, const std::vector<Forecast>& forecasts, int64_t steps) {
  Clock clock(spec.network);
  const std::vector<bool> live(spec.nodes, true);
  for (int64_t step = 1; step <= steps; ++step) {
    std::vector<Transfer> transfers;
    for (const Forecast& forecast : forecasts) {
      if (forecast.at.ends_at(step)) add_transfers(forecast, spec, step, transfers);
    }
    clock.add_step(live, transfers);
  }
  Times times{static_cast<double>(clock.latest_ns())};
  for (int node = 0; node < spec.nodes; ++node)
    times.computing_ns += static_cast<double>(clock.spent(node).computing_ns) / spec.nodes;
  return times;
}

// A long run would take too long to simulate. It gets its computing, and what each sync adds by itself.
Times estimate(const RunSpec& spec) {
  std::vector<Forecast> forecasts;
  forecasts.reserve(spec.strategy.forecasts.size());
  for (const auto& [stage, forecast] : spec.strategy.forecasts) forecasts.push_back(forecast);
  const int64_t affordable = std::max(200, 200'000 / spec.nodes);
  if (spec.steps <= affordable) return simulate(spec, forecasts, spec.steps);

  const Times sample = simulate(spec, {}, affordable);
  const double scale = static_cast<double>(spec.steps) / static_cast<double>(affordable);
  Times times{scale * sample.latest_ns, scale * sample.computing_ns};
  for (Forecast& forecast : forecasts) {
    const auto count =
        static_cast<double>(std::exchange(forecast.at, Period::once(1)).count_until(spec.steps));
    const int64_t steps = 1 + std::min(forecast.billing.overlap, spec.steps);
    times.latest_ns +=
        count * (simulate(spec, {forecast}, steps).latest_ns - simulate(spec, {}, steps).latest_ns);
  }
  return times;
}

}  // namespace

std::string describe_forecast(const RunSpec& spec) {
  std::vector<std::string> syncs;
  for (const auto& [stage, forecast] : spec.strategy.forecasts) {
    const int64_t bytes = bytes_of(forecast, spec);
    if (spec.nodes > 1) syncs.push_back(concat(stage, " ", format_count(bytes), " bytes"));
  }
  const Times times = estimate(spec);
  return concat("  network   ", spec.network.describe(), "\n",                                          //
                "  a sync    ", syncs.empty() ? "none is announced" : join(syncs) + " per node", "\n",  //
                "  forecast  ", format_seconds(times.latest_ns / 1e9), " simulated, ",
                format_fixed(100 * times.computing_ns / std::max(1.0, times.latest_ns), 1),
                "% of it computing\n");
}

}  // namespace skerry
