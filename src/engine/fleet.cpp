#include "engine/fleet.hpp"

#include "engine/cohort_fleet.hpp"
#include "engine/lockstep_fleet.hpp"
#include "engine/scheduled_fleet.hpp"
#include "kernels/attention_backend.hpp"

namespace skerry {

std::unique_ptr<Fleet> Fleet::make(const RunSpec& spec, const Launch& launch, const ModelState& initial,
                                   Collectives& collectives, Team* team) {
  const ProtocolKind protocol = spec.strategy.protocol();
  if (protocol == ProtocolKind::lockstep)
    return std::make_unique<LockstepFleet>(spec, launch, initial, collectives, team);
  if (protocol == ProtocolKind::cohort)
    return std::make_unique<CohortFleet>(spec, launch, initial, collectives, team);
  return std::make_unique<ScheduledFleet>(spec, launch, initial, collectives, team);
}

Fleet::Fleet(const RunSpec& spec, const Launch& launch, const ModelState& initial, const World& world,
             Team* team)
    : spec_(&spec),
      world_(&world),
      team_(launch.micro_batch.share.members > 1 ? team : nullptr),
      step_(spec.first_step),
      membership_(spec.protocol->membership()),
      runner_(runner_for(spec, launch.hardware.device)),
      context_(spec.stage_context(initial.params, world.is_root() ? launch.hardware.device : at::kMeta,
                                  spec.steps)),
      servers_(spec),
      micro_batch_(launch.micro_batch) {
  context_.server_sink = &servers_.sink();
  if (spec.branch) context_.state_starts = spec.branch->state_starts();
}

void Fleet::finish_setup(LocalNode& first) {
  context_.initial_params.reset();
  for (int stage = 0; stage < std::ssize(spec_->settings.stage_names); ++stage) {
    const std::string& name = spec_->settings.stage_names[stage];
    servers_.add(name, context_.servers[name].get(), first.stage(stage), spec_->nodes);
  }
}

void Fleet::compute(LocalNode& node) {
  if (attention_) {
    node.compute(micro_batch_);
  } else {
    attention_ = attention_used_in([&] { node.compute(micro_batch_); });
  }
}

}  // namespace skerry
