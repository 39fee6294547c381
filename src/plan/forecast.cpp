#include "plan/forecast.hpp"

#include <algorithm>
#include <utility>

#include "base/strings.hpp"
#include "base/units.hpp"
#include "network/clock.hpp"

namespace skerry {
namespace {

int64_t bytes_of(const Forecast& forecast, const Plan& plan) {
  return forecast.billing.bytes.value_or(4 * plan.model_spec.layout().size()) +
         plan.model_spec.layouts().buffer_bytes();
}

void add_transfers(const Forecast& forecast, const Plan& plan, int64_t step,
                   std::vector<Transfer>& transfers) {
  const int size =
      static_cast<int>(std::min<int64_t>(forecast.island_size.value_or(plan.nodes()), plan.nodes()));
  const std::vector<int> order = plan.key("forecast").fold(step).shuffled(plan.nodes());
  for (int first = 0; first < plan.nodes(); first += size) {
    std::vector<int> members(order.begin() + first, order.begin() + std::min(first + size, plan.nodes()));
    std::ranges::sort(members);
    transfers.push_back({.pattern = forecast.billing.as_gather ? Pattern::all_gather : Pattern::all_reduce,
                         .overlap = forecast.billing.overlap,
                         .members = members,
                         .bytes = {bytes_of(forecast, plan)}});
  }
}

struct Times {
  double latest_ns = 0;
  double computing_ns = 0;  // of the mean node
};

Times simulate(const Plan& plan, const std::vector<Forecast>& forecasts, int64_t steps) {
  Clock clock(plan.network);
  const std::vector<bool> live(plan.nodes(), true);
  for (int64_t step = 1; step <= steps; ++step) {
    std::vector<Transfer> transfers;
    for (const Forecast& forecast : forecasts) {
      if (forecast.at.ends_at(step)) add_transfers(forecast, plan, step, transfers);
    }
    clock.add_step(live, transfers);
  }
  Times times{static_cast<double>(clock.latest_ns())};
  for (int node = 0; node < plan.nodes(); ++node)
    times.computing_ns += static_cast<double>(clock.spent(node).computing_ns) / plan.nodes();
  return times;
}

// A long run would take too long to simulate. It gets its computing, and what each sync adds by itself.
Times estimate(const Plan& plan) {
  std::vector<Forecast> forecasts;
  forecasts.reserve(plan.forecasts.size());
  for (const auto& [stage, forecast] : plan.forecasts) forecasts.push_back(forecast);
  const int64_t affordable = std::max(200, 200'000 / plan.nodes());
  if (plan.steps <= affordable) return simulate(plan, forecasts, plan.steps);

  const Times sample = simulate(plan, {}, affordable);
  const double scale = static_cast<double>(plan.steps) / static_cast<double>(affordable);
  Times times{scale * sample.latest_ns, scale * sample.computing_ns};
  for (Forecast& forecast : forecasts) {
    const auto count =
        static_cast<double>(std::exchange(forecast.at, Period::once(1)).count_until(plan.steps));
    const int64_t steps = 1 + std::min(forecast.billing.overlap, plan.steps);
    times.latest_ns +=
        count * (simulate(plan, {forecast}, steps).latest_ns - simulate(plan, {}, steps).latest_ns);
  }
  return times;
}

}  // namespace

std::string describe_forecast(const Plan& plan) {
  std::vector<std::string> syncs;
  for (const auto& [stage, forecast] : plan.forecasts) {
    const int64_t bytes = bytes_of(forecast, plan);
    if (plan.nodes() > 1) syncs.push_back(concat(stage, " ", format_count(bytes), " bytes"));
  }
  const Times times = estimate(plan);
  return concat("  network   ", plan.network.describe(), "\n",                                          //
                "  a sync    ", syncs.empty() ? "none is announced" : join(syncs) + " per node", "\n",  //
                "  forecast  ", format_seconds(times.latest_ns / 1e9), " simulated, ",
                format_fixed(100 * times.computing_ns / std::max(1.0, times.latest_ns), 1),
                "% of it computing\n");
}

}  // namespace skerry
