#include "spec/protocols/async_start.hpp"

#include "base/units.hpp"
#include "network/arrival_scheduler.hpp"
#include "network/pair_scheduler.hpp"
#include "network/quorum_scheduler.hpp"
#include "spec/run_spec.hpp"

namespace skerry {

AsyncStart::AsyncStart(const RunSpec& spec)
    : step(spec.first_step), data_position(spec.batches.first_position()) {
  if (!spec.branch) return;
  const Metrics* before = &spec.settings.trunk->metrics();
  if (spec.branch->keeps_nodes()) {
    const Metrics& first = before->start_of_schedule();
    step = first.first_step();
    data_position = parse_integer(first.attribute(data_position_attribute)).value_or(0);
    before = first.trunk.get();
  }
  if (before != nullptr) spent = mean_time_spent(*before);
}

std::unique_ptr<Scheduler> scheduler_for(const RunSpec& spec, const StrategySpec& strategy,
                                         const Network& network, int64_t step) {
  const Pace pace = pace_of(spec, strategy);
  const Membership membership = spec.membership_after(step);
  if (pace.pairing) return std::make_unique<PairScheduler>(network, pace, membership, step);
  if (pace.quorum) return std::make_unique<QuorumScheduler>(network, pace, membership, step);
  return std::make_unique<ArrivalScheduler>(network, pace, membership, step,
                                            spec.population ? &*spec.population : nullptr);
}

}  // namespace skerry
