#include "measure/lockstep_timeline.hpp"

#include "measure/fields.hpp"
#include "measure/stored_network.hpp"
#include "measure/trace.hpp"
#include "spec/protocols/lockstep_forecast.hpp"
#include "spec/trunk.hpp"

namespace skerry {

namespace {

const Fields<Hold> hold_fields{
    {"outages/idle_ns", Column::Type::int64, 0, "nanoseconds before the step for which no node was there",
     [](const Hold& hold) { return one(hold.idle_ns); }},
    {"outages/pause_ns", Column::Type::int64, 0, "nanoseconds from its start until a failure was noticed",
     [](const Hold& hold) { return one(hold.pause_ns); }},
    {"outages/is_awaited", Column::Type::int64, 0, "1 if a node that was left alone waited for that",
     [](const Hold& hold) { return one(hold.is_awaited); }}};

std::map<int64_t, Hold> stored_holds(const Metrics& metrics) {
  std::map<int64_t, Hold> holds;
  for (size_t part = 0; part <= metrics.history.size() && metrics.columns.contains("outages/step"); ++part) {
    const Metrics rows = metrics.stretch("outages", part);
    for (size_t row = 0; row < rows.values("outages/step").size(); ++row) {
      const auto number = [&](const char* path) { return std::llround(rows.values(path)[row]); };
      holds[number("outages/step")] = {number("outages/idle_ns"), number("outages/pause_ns"),
                                       number("outages/is_awaited") == 1};
    }
  }
  return holds;
}

}  // namespace

LockstepTimeline::LockstepTimeline(const Network& network, Metrics& metrics)
    : Timeline(metrics, network),
      clock_(network, first_step_, parse_work(metrics.attribute(stage_work_attribute)),
             parse_fragments(network.pipeline() != nullptr ? metrics.attribute(chain_attribute) : "")) {
  if (metrics.attributes.contains(timed_failures_attribute)) declare(metrics, hold_fields);
  const std::map<int64_t, Hold> holds = stored_holds(metrics);
  if (metrics.trunk && metrics.trunk->has_server()) {
    clock_.start_at(mean_time_spent(*metrics.trunk));
  } else if (metrics.trunk) {
    Metrics trunk = *metrics.trunk;
    const Network its_network = network_of(trunk);
    clock_.continue_from(LockstepTimeline(its_network, trunk).clock_,
                         metrics.attribute(keeps_nodes_attribute) == "true");
  }
  TraceReader trace(metrics);
  const std::vector<double>& merge_steps = metrics.values("merge/step");
  size_t merge_row = 0;
  metrics.for_each_stretch("train/live", [&](const std::vector<double>& flags) {
    for (auto live = flags.begin(); live != flags.end(); live += metrics.nodes) {
      const int64_t step = clock_.steps() + 1;
      time_step({live, live + metrics.nodes}, trace.transfers_of(step),
                holds.contains(step) ? holds.at(step) : Hold());
      if (merge_row == merge_steps.size() || merge_steps[merge_row] != static_cast<double>(step)) continue;
      price_merge(merge_row, static_cast<int64_t>(metrics.values("merge/bytes")[merge_row]));
      ++merge_row;
    }
  });
}

void LockstepTimeline::add_step(const StepEvent& event, const AddRows& add_rows) {
  add_rows(event);
  if (event.hold.idle_ns > 0 || event.hold.pause_ns > 0)
    fill(*metrics_, hold_fields, metrics_->add_row("outages", event.step), event.hold);
  time_step(event.live, event.transfers, event.hold);
}

void LockstepTimeline::time_step(const std::vector<bool>& live, const std::vector<Transfer>& transfers,
                                 const Hold& hold) {
  live_ = live;
  clock_.add_step(live, transfers, hold);
  fill_traffic(clock_.steps(), clock_.traffic());
  const int64_t row = clock_.steps() - first_step_ - 1 - static_cast<int64_t>(metrics_->moved_rows("time"));
  if (row < 0) return;  // the history has these times
  std::vector<TimeSpent> times(clock_.nodes());
  for (int node = 0; node < clock_.nodes(); ++node) times[node] = clock_.spent(node);
  fill_times(row, times);
}

// A copy of the clock plays the announced syncs for half of the time that is left. A plug-in may send
// anything, and a trace may leave no node for the steps beyond the limit.
int64_t LockstepTimeline::steps_before(double seconds, const RunSpec& spec,
                                       const Membership& membership) const {
  constexpr int64_t most = 1000;
  if (spec.has_plugins() || spec.settings.failures.is_timed) return 0;
  const double halfway_s = (to_seconds(clock_.latest_ns()) + seconds) / 2;
  Clock ahead = clock_;
  Membership later = membership;
  for (int64_t steps = 0; steps < most; ++steps) {
    const int64_t step = ahead.steps() + 1;
    later.advance_to(step);
    ahead.add_step(later.live(), announced_transfers(spec, spec.strategy, step, later));
    if (to_seconds(ahead.latest_ns()) >= halfway_s) return steps;
  }
  return most;
}

Timeline::Merge LockstepTimeline::merge_of(int64_t bytes) const { return merge_on(clock_, live_, bytes); }

}  // namespace skerry
