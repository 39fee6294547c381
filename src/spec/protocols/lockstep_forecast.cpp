#include "spec/protocols/lockstep_forecast.hpp"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "network/clock.hpp"

namespace skerry {
namespace {

Targets checked_targets(const Forecast& sync, int64_t step, const std::vector<int>& live) {
  Targets targets = sync.targets(step, live);
  if (targets.size() != live.size())
    throw InputError("a forecast must give targets for each of the live nodes");
  for (size_t i = 0; i < live.size(); ++i) {
    std::erase(targets[i], live[i]);
    std::ranges::sort(targets[i]);
    if (!std::ranges::all_of(targets[i], [&](int node) { return std::ranges::binary_search(live, node); }))
      throw InputError("a forecast has node ", live[i], " send to ", join(targets[i], ","), " in step ", step,
                       "; name only live nodes");
  }
  return targets;
}

using Groups = std::vector<std::vector<int>>;

Groups groups_of(const RunSpec& spec, const Forecast& sync, int stage, int64_t step,
                 const std::vector<int>& live) {
  if (!sync.groups.empty()) return cut_groups(live, sync.groups);
  if (sync.island_size.value_or(spec.nodes) >= std::ssize(live)) return {live};
  return cut_islands(live, *sync.island_size, spec.stage_key(stage, islands_purpose, step));
}

std::vector<int> first_nodes(const Groups& sites) {
  std::vector<int> nodes(sites.size());
  std::ranges::transform(sites, nodes.begin(), [](const std::vector<int>& site) { return site.front(); });
  return nodes;
}

// Each site's first node hands what the sites have merged to its own.
void add_broadcasts(const Groups& sites, int stage, int64_t bytes, std::vector<Transfer>& transfers) {
  for (const std::vector<int>& site : sites) {
    if (sites.size() > 1 && site.size() > 1)
      transfers.push_back({stage, Pattern::broadcast, 0, site.front(), site, {bytes}});
  }
}

}  // namespace

void add_announced(const RunSpec& spec, const StrategySpec& strategy, int stage, int64_t step,
                   const std::vector<int>& live, std::vector<Transfer>& transfers) {
  int64_t buffer_bytes = spec.model.layouts().buffer_bytes();  // they ride along with a stage's first message
  for (const Forecast& sync : strategy.stages[stage].syncs) {
    if (!sync.comes_at(step) || sync.billing.bytes == 0) continue;
    const int64_t bytes = sync.bytes_at ? sync.bytes_at(step) : announced_bytes(sync, spec);
    const int64_t with_buffers = bytes + std::exchange(buffer_bytes, 0);
    if (sync.targets) {
      add_exchange({.stage = stage,
                    .overlap = sync.billing.overlap,
                    .members = live,
                    .bytes = std::vector(live.size(), with_buffers),
                    .targets = checked_targets(sync, step, live)},
                   transfers);
      continue;
    }
    Groups groups = groups_of(spec, sync, stage, step, live);
    const auto sites = sync.is_between_groups ? std::exchange(groups, Groups{first_nodes(groups)}) : Groups();
    for (const std::vector<int>& members : groups) {
      const Pattern usual = sync.billing.as_gather ? Pattern::all_gather : Pattern::all_reduce;
      if (const auto pattern = billed_pattern(usual, members, sync.via_master))
        transfers.push_back({stage,
                             *pattern,
                             sync.billing.overlap,
                             members.front(),
                             members,
                             {members.size() > 1 ? with_buffers : bytes},
                             sync.billing.during_backward});
    }
    add_broadcasts(sites, stage, spec.model.layouts().bytes(), transfers);
  }
}

std::vector<Transfer> announced_transfers(const RunSpec& spec, const StrategySpec& strategy, int64_t step,
                                          const Membership& membership) {
  std::vector<Transfer> transfers;
  for (const auto& [source, members] : membership.fetches(strategy.gradient_groups))
    transfers.push_back({.pattern = Pattern::fetch,
                         .leader = source,
                         .members = members,
                         .bytes = {spec.model.layouts().bytes() + strategy.replicated_bytes}});
  const std::vector<int> live = membership.live_nodes();
  for (int stage = 0; stage < std::ssize(strategy.stages); ++stage)
    add_announced(spec, strategy, stage, step, live, transfers);
  return transfers;
}

Membership lockstep_membership(const RunSpec& spec, const StrategySpec& strategy, const Network& network) {
  if (!spec.settings.failures.is_timed) return spec.membership;
  const auto played_from = [&](int64_t step) {
    Membership membership = spec.membership_after(step);
    membership.follow(Clock(network, step, strategy.work, strategy.fragments),
                      [&](int64_t later, const Membership& now) {
                        return announced_transfers(spec, strategy, later, now);
                      });
    membership.advance_to(spec.first_step);
    return membership;
  };
  // If a branch's own options lead to just where its trunk ended, it goes on with that trunk's failures.
  const std::optional<Trunk>& trunk = spec.settings.trunk;
  for (const Metrics* earlier = trunk ? &trunk->metrics() : nullptr;
       earlier != nullptr && earlier->attributes.contains(timed_failures_attribute);
       earlier = earlier->trunk.get()) {
    Membership membership = played_from(earlier->first_step());
    if (to_seconds(membership.latest_ns()) == Position(trunk->metrics()).simulated_s &&
        membership.live_nodes() == trunk->checkpoint().live_nodes())
      return membership;
  }
  return played_from(spec.first_step);
}

namespace {

// The steps at which the pattern of syncs and absences changes, and its period between them.
struct Rhythm {
  Rhythm(const RunSpec& spec, const Stretch& stretch) : changes{stretch.last_step} {
    constexpr int64_t fewest_in_a_pattern = 9;
    for (const StageSpec& stage : spec.strategy.stages) {
      for (const Forecast& sync : stage.syncs) {
        const int64_t last = std::min(sync.last_step, stretch.last_step);
        const int64_t first = sync.at.next_after(stretch.first_step);
        if (sync.at.count_until(last) - sync.at.count_until(stretch.first_step) < fewest_in_a_pattern) {
          for (int64_t step = first; step <= last; step += sync.at.every()) changes.insert(step);
          continue;
        }
        changes.insert({first, last});
        const int64_t factor = sync.at.every() / std::gcd(period, sync.at.every());
        period = factor > stretch.last_step / period ? stretch.last_step : period * factor;
      }
    }
    for (const auto& absence : spec.settings.failures.script) {
      if (!absence.is_timed) changes.insert({absence.first, absence.last + 1});
    }
    std::erase_if(changes,
                  [&](int64_t step) { return step <= stretch.first_step || step > stretch.last_step; });
  }

  std::set<int64_t> changes;
  int64_t period = 1;
};

class Simulation {
 public:
  Simulation(const RunSpec& spec, const Stretch& stretch, bool has_failures)
      : spec_(&spec),
        network_(&stretch.network),
        has_failures_(has_failures),
        membership_(has_failures ? lockstep_membership(spec, spec.strategy, stretch.network)
                                 : Membership(spec.settings.failures, spec.network, spec.key("failures"))),
        clock_(stretch.network, stretch.first_step, spec.strategy.work, spec.strategy.fragments),
        step_(stretch.first_step),
        skipped_(spec.nodes) {}

  int64_t step() const { return step_; }
  bool has_listed_times_left() const { return has_failures_ && membership_.has_listed_times_left(); }

  void advance(int64_t steps) {
    for (; steps > 0; --steps) {
      ++step_;
      if (has_failures_) membership_.advance_to(step_);
      const std::vector<Transfer> transfers =
          announced_transfers(*spec_, spec_->strategy, step_, membership_);
      for (const Transfer& transfer : transfers) bits_ += network_->bits(1) * transfer.total_bytes();
      for (int node = 0; node < spec_->nodes; ++node)
        examples_ += membership_.live()[node] ? static_cast<double>(spec_->batches.batch(node)) : 0;
      clock_.add_step(membership_.live(), transfers, membership_.hold());
      if (!transfers.empty() || network_->pipeline() != nullptr)
        traffic_.add(clock_.traffic().totals(*network_));
    }
  }

  // Simulates `steps`, and counts them `repeats` more times. The clock itself moves only by the leads that
  // the nodes gain on each other, since all of that time might be more than it can count.
  void sample(int64_t steps, int64_t repeats) {
    const Clock before = clock_;
    const double bits_before = bits_;
    const double examples_before = examples_;
    const TrafficTotals traffic_before = std::exchange(traffic_, {});
    advance(steps);
    const auto gain_ns = [&](int node) { return clock_.spent(node).now_ns() - before.spent(node).now_ns(); };
    int64_t least_ns = never_ns;
    double least_slowdown = INFINITY;
    for (int node = 0; node < spec_->nodes; ++node) {
      least_ns = std::min(least_ns, gain_ns(node));
      least_slowdown = std::min(least_slowdown, network_->slowdown(node));
    }
    const auto times = static_cast<double>(repeats);
    for (int node = 0; node < spec_->nodes; ++node) {
      const auto more_s = [&](int64_t TimeSpent::* share) {
        return times * to_seconds(clock_.spent(node).*share - before.spent(node).*share);
      };
      // A lead that comes from jitter would not repeat.
      const double lasting =
          spec_->settings.network.jitter > 0 ? 1 - least_slowdown / network_->slowdown(node) : 1;
      const int64_t lead_ns = countable_ns(times * std::min(static_cast<double>(gain_ns(node) - least_ns),
                                                            lasting * static_cast<double>(gain_ns(node))));
      skipped_[node] += {times * to_seconds(least_ns),
                         more_s(&TimeSpent::computing_ns) - to_seconds(lead_ns),
                         more_s(&TimeSpent::communicating_ns),
                         more_s(&TimeSpent::absent_ns),
                         0,
                         true};
      clock_.delay(node, lead_ns);
    }
    bits_ += times * (bits_ - bits_before);
    examples_ += times * (examples_ - examples_before);
    const TrafficTotals sampled = std::exchange(traffic_, traffic_before);
    traffic_.add(sampled, times + 1);
    step_ += repeats * steps;
    if (spec_->settings.failures.is_timed) membership_.skip(repeats * steps);
  }

  RunForecast result() const {
    RunForecast mean{.seconds = skipped_.front().seconds + to_seconds(clock_.latest_ns()),
                     .bytes = bits_ / 8 / spec_->nodes,
                     .is_extrapolated = skipped_.front().is_extrapolated,
                     .tokens = examples_ * static_cast<double>(spec_->batches.shape().tokens),
                     .traffic = traffic_};
    for (int node = 0; node < spec_->nodes; ++node) {
      const TimeSpent spent = clock_.spent(node);
      mean.computing_s += (skipped_[node].computing_s + to_seconds(spent.computing_ns)) / spec_->nodes;
      mean.communicating_s +=
          (skipped_[node].communicating_s + to_seconds(spent.communicating_ns)) / spec_->nodes;
      const double absent_s = skipped_[node].absent_s + to_seconds(spent.absent_ns);
      mean.absent_s += absent_s / spec_->nodes;
      mean.node_cost += network_->node_price_per_s(node) * (mean.seconds - absent_s);
    }
    return mean;
  }

 private:
  const RunSpec* spec_;
  const Network* network_;
  bool has_failures_;
  Membership membership_;
  Clock clock_;
  int64_t step_;
  double bits_ = 0;
  double examples_ = 0;
  TrafficTotals traffic_;
  std::vector<RunForecast> skipped_;  // by node
};

// Of timing a node's step, against one with no pipeline. With jitter, each must be played anew.
int64_t step_cost(const RunSpec& spec) {
  const Pipeline* pipeline = spec.network.pipeline();
  if (pipeline == nullptr) return 1;
  return int64_t{4} * pipeline->stages() * (spec.settings.network.jitter > 0 ? pipeline->micro_batches() : 1);
}

// About how many steps the clock can count with room to spare, to judge by the first period.
int64_t countable_steps(const RunSpec& spec, const Stretch& stretch, const Rhythm& rhythm) {
  constexpr double room_s = 5e8;
  const int64_t steps = std::min(rhythm.period, stretch.last_step - stretch.first_step);
  Simulation trial(spec, stretch, /*has_failures=*/false);
  trial.advance(steps);
  return static_cast<int64_t>(
      std::min(1e15, room_s * static_cast<double>(steps) / std::max(trial.result().seconds, 1e-9)));
}

}  // namespace

RunForecast forecast_lockstep(const RunSpec& spec, const Stretch& stretch) {
  // Who is live can only be found step by step.
  constexpr double most_membership_steps = 1e8;
  const bool can_follow_failures =
      static_cast<double>(stretch.last_step) * spec.nodes <= most_membership_steps;
  const Rhythm rhythm(spec, stretch);
  const FailureSettings& failures = spec.settings.failures;
  const int64_t effort =
      (failures.is_timed && failures.is_random() ? timed_failures_effort : 1) * stretch.effort;
  const int64_t affordable =
      std::min(effort / (spec.nodes + 4) / step_cost(spec), countable_steps(spec, stretch, rhythm));
  const int64_t window = rhythm.period * (1 + affordable / 8 / std::ssize(rhythm.changes) / rhythm.period);
  Simulation simulation(spec, stretch, spec.settings.failures.any() && can_follow_failures);
  for (const int64_t change : rhythm.changes) {
    // No sample can stand for the failures that a trace lists.
    while (simulation.has_listed_times_left() && simulation.step() < change) simulation.advance(1);
    const int64_t windows = (change - simulation.step() - 1) / window;
    if (windows > 2 && stretch.last_step - stretch.first_step > affordable) {
      simulation.advance(window);  // in which it settles
      simulation.sample(window, windows - 2);
    }
    simulation.advance(change - simulation.step());
  }
  RunForecast forecast = simulation.result();
  if (spec.settings.failures.any() && !can_follow_failures) forecast.left_out.emplace_back("failures");
  for (const StageSpec& stage : spec.strategy.stages) {
    if (spec.nodes > 1 && stage.is_unannounced()) forecast.left_out.push_back("any syncs of " + stage.name);
  }
  return forecast;
}

}  // namespace skerry
