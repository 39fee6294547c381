#include "engine/lockstep_fleet.hpp"

#include <algorithm>

#include "engine/generators.hpp"
#include "io/run_files.hpp"

namespace skerry {

LockstepFleet::LockstepFleet(const RunSpec& spec, const Launch& launch, const ModelState& initial,
                             Collectives& collectives, Team* team)
    : Fleet(spec, launch, initial, collectives.world(), team) {
  if (!spec.traits.has_server) {
    matcher_.emplace(collectives,
                     CallMatcher::Settings{.placement = launch.placement,
                                           .device = launch.hardware.device,
                                           .stage_names = spec.strategy.names(),
                                           .serve = std::bind_front(&ServerHost::deliver, &servers_)});
  }
  for (const int id : launch.placement.nodes_of(world_->rank()))
    nodes_.emplace_back(
        id, LocalNode::Host{spec, spec.batches, runner_, membership_, matcher_ ? &*matcher_ : nullptr, team_},
        initial, context_);
  finish_setup(nodes_.front());
}

std::vector<ModelState> LockstepFleet::models() const {
  std::vector<ModelState> all;
  all.reserve(nodes_.size());
  for (const LocalNode& node : nodes_) all.push_back(node.replica().state());
  return all;
}

Tensor LockstepFleet::master_weights(int node) const {
  if (context_.master_scope == Scope::master) return world_->is_root() ? context_.master_weights() : Tensor();
  const auto own = std::ranges::find(nodes_, node, &LocalNode::id);
  return own == nodes_.end() ? Tensor() : own->master_weights();
}

States LockstepFleet::states() {
  States all;
  if (world_->is_root()) all = {{"master", &context_.master}, {servers_owner, &servers_.state()}};
  for (LocalNode& node : nodes_) all[concat("node-", node.id())] = &node.declared().all;
  return all;
}

void LockstepFleet::resume_at(int64_t step) {
  step_ = step;
  membership_.advance_to(step);
}

void LockstepFleet::begin_step() {
  matcher_->begin_step(step_);
  membership_.advance_to(step_);
  holds_[step_] = membership_.hold();
  const std::vector<Membership::Fetch> fetches = membership_.fetches(spec_->strategy.gradient_groups);
  for (LocalNode& node : nodes_) {
    node.begin_step(step_, step_, node.is_live());
    if (std::ranges::binary_search(membership_.joiners(), node.id())) node.replace(context_.blank_state);
    for (const Membership::Fetch& fetch : fetches) {
      if (std::ranges::binary_search(fetch.members, node.id()))
        matcher_->start(node.id(), [&node, &fetch] { node.rejoin(fetch); });
    }
  }
  matcher_->finish();
}

// A node's stages start right after its backward pass, while its gradients are in the cache.
void LockstepFleet::run_stages(int first, int end, bool computes_first) {
  for (LocalNode& node : nodes_) {
    if (!node.log().current().live) continue;
    if (computes_first) compute(node);
    if (!matcher_) {
      node.run_stages(first, end);
      continue;
    }
    if (auto paused = restore_generators_.extract(node.id())) paused.mapped()();
    matcher_->start(node.id(), [&node, first, end] { node.run_stages(first, end); });
    // A user's stage may draw from the generators that its node's pass seeded, and a pause must not change
    // that.
    if (end < std::ssize(spec_->strategy.stages)) restore_generators_[node.id()] = save_generators(*spec_);
  }
  if (matcher_) matcher_->finish();
}

void LockstepFleet::step(const BeforeSync& before_sync) {
  ++step_;
  begin_step();
  const auto count = static_cast<int>(spec_->strategy.stages.size());
  std::optional<int> paused_at;
  for (int stage = 0; before_sync && matcher_ && stage < count; ++stage) {
    if (!spec_->strategy.stages[stage].may_sync_at(step_)) continue;
    run_stages(paused_at.value_or(0), stage, !paused_at);
    paused_at = stage;
    matcher_->meet();
    const auto has_synced = [](LocalNode& node) {
      return first_sync(node.log().current().account).has_value();
    };
    if (world_->any(std::ranges::any_of(nodes_, has_synced))) break;
    before_sync(stage);
  }
  run_stages(paused_at.value_or(0), count, !paused_at);
  end_step(before_sync);
}

std::vector<StepEvent> LockstepFleet::meet() {
  using Records = std::vector<std::vector<StepRecord>>;  // by node, and then by step
  Records own;
  own.reserve(nodes_.size());
  for (LocalNode& node : nodes_) own.push_back(node.take_records());
  if (matcher_) matcher_->meet();
  const std::vector<Records> by_rank = world_->all_gather(own);
  std::vector<StepEvent> events;
  const auto count = std::ssize(own.front());
  for (int64_t i = 0; i < count; ++i) {
    std::vector<const StepRecord*> by_node;
    for (const Records& of_rank : by_rank) {
      for (const std::vector<StepRecord>& of_node : of_rank) by_node.push_back(&of_node[i]);
    }
    StepEvent& event = events.emplace_back(step_ - count + 1 + i, by_node);
    event.hold = holds_[event.step];
  }
  holds_.clear();
  servers_.add_series_to(events);
  return events;
}

}  // namespace skerry
