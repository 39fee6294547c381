#include "spec/protocols/arrival_forecast.hpp"

#include <algorithm>
#include <utility>

#include "spec/protocols/async_start.hpp"

namespace skerry {
namespace {

// Plays a run's schedule, a part at a time.
class ArrivalSample {
 public:
  ArrivalSample(const RunSpec& spec, const Stretch& stretch)
      : spec_(&spec),
        stretch_(&stretch),
        scheduler_(scheduler_for(spec, spec.strategy, stretch.network, stretch.first_step)),
        before_(spec.nodes) {}

  bool is_done() const { return scheduler_->steps() >= stretch_->last_step; }
  double seconds() const { return to_seconds(scheduler_->now_ns()); }
  bool has_listed_times_left() const { return scheduler_->membership().has_listed_times_left(); }

  // With `to_the_end`, the part is scaled up to stand for all of the run that is left.
  RunForecast play(int64_t effort_factor, const std::function<bool()>& goes_on, bool to_the_end) {
    const std::optional<Quorum>& quorum = spec_->strategy.server->pace.quorum;
    const int64_t arrival_effort =
        5 + (quorum ? spec_->nodes / 10 : 0);  // a quorum is sought among all nodes
    const int64_t effort =
        effort_factor *
        std::max(stretch_->effort, (quorum ? 20 + 2 * quorum->period : 20) * arrival_effort * spec_->nodes);
    const bool takes_each_update = spec_->settings.network.jitter > 0 || spec_->settings.failures.any();
    double bytes = 0;
    double examples = 0;
    double counted_examples = 0;
    double updates = 0;
    for (int64_t spent = 0;
         !is_done() && goes_on() && spent < effort && scheduler_->now_ns() < longest_forecast_ns;) {
      for (const Event& event : scheduler_->advance()) {
        if (event.step > stretch_->last_step) continue;
        bytes += (event.partner == no_partner ? 1 : 2) * stretch_->network.bits(event.bytes) / 8;
        counted_examples += static_cast<double>(event.examples);
        if (!delivers_updates(event)) continue;
        examples += static_cast<double>(event.round.updates * spec_->batches.batch(event.who));
        updates += static_cast<double>(event.round.updates);
        spent += arrival_effort + (takes_each_update ? event.round.updates / 10 : 0);
      }
    }
    const bool is_extrapolated = to_the_end && !is_done();
    const double left =
        static_cast<double>(stretch_->last_step - stretch_->first_step) * spec_->nodes - updates_;
    const double scale = is_extrapolated && updates > 0 ? std::max(1.0, left / updates) : 1;
    RunForecast forecast = RunForecast::mean_of(take_times(), stretch_->network, scale);
    forecast.traffic.add(scheduler_->take_traffic().totals(stretch_->network), scale);
    forecast.is_extrapolated = is_extrapolated;
    forecast.bytes = scale * bytes / spec_->nodes;
    forecast.tokens = (is_extrapolated ? scale * examples + uncounted_examples_ : counted_examples) *
                      static_cast<double>(spec_->batches.shape().tokens);
    updates_ += updates;
    uncounted_examples_ += examples - counted_examples;
    return forecast;
  }

 private:
  // Each node's time since the last call.
  std::vector<TimeSpent> take_times() {
    std::vector<TimeSpent> times(spec_->nodes);
    for (int node = 0; node < spec_->nodes; ++node) {
      times[node] = scheduler_->spent(node);
      const TimeSpent before = std::exchange(before_[node], times[node]);
      for (const auto& [name, share] : time_shares) times[node].*share -= before.*share;
    }
    return times;
  }

  const RunSpec* spec_;
  const Stretch* stretch_;
  std::unique_ptr<Scheduler> scheduler_;
  std::vector<TimeSpent> before_;
  double updates_ = 0;
  double uncounted_examples_ = 0;  // that a region's server still holds
};

}  // namespace

RunForecast forecast_async(const RunSpec& spec, const Stretch& stretch) {
  constexpr int64_t listed_effort = 300;
  const FailureSettings& failures = spec.settings.failures;
  ArrivalSample sample(spec, stretch);
  RunForecast forecast =
      sample.play(listed_effort, [&] { return sample.has_listed_times_left(); }, /*to_the_end=*/false);
  forecast += sample.play(
      failures.is_timed && failures.is_random() ? timed_failures_effort : 1, [] { return true; },
      /*to_the_end=*/true);
  if (!forecast.is_extrapolated)
    forecast.seconds = sample.seconds();  // the sum of the parts is rounded twice
  if (forecast.is_extrapolated && !std::ranges::all_of(failures.script, &FailureSettings::Absence::is_timed))
    forecast.left_out.emplace_back("the later part of failures.script");
  if (forecast.is_extrapolated && sample.has_listed_times_left())
    forecast.left_out.emplace_back("the later ones of the failures that are listed");
  return forecast;
}

}  // namespace skerry
