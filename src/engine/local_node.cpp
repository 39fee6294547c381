#include "engine/local_node.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "base/errors.hpp"
#include "base/strings.hpp"
#include "engine/generators.hpp"
#include "engine/team_pass.hpp"
#include "spec/stage_rounds.hpp"

namespace skerry {

LocalNode::LocalNode(int id, const Host& host, const ModelState& initial, StageContext& context)
    : id_(id),
      host_(host),
      replica_(host.spec.model.layouts(), initial, host.runner.device()),
      state_(host.runner.device()),
      batches_(host.batches, id, host.runner, host.spec.corruption),
      series_(host.spec.strategy.series),
      channel_(id, host.matcher, log_, replica_.state(), host.spec) {
  state_.sink = &series_;
  const ModelState& own = replica_.state();
  for (const auto& [name, tensor] :
       NamedTensors{{"params", own.params}, {"statistics", own.statistics}, {"counters", own.counters}}) {
    if (tensor.numel() == 0) continue;
    state_.all.adopt(name, tensor);
    state_.replicated.push_back(tensor);
  }
  stages_ = make_stages(host.spec.settings.stage_names, context, state_, [&](const std::string& name) {
    seed_generators(host.spec, host.spec.key("setup").fold("generators").fold(name));
  });
}

void LocalNode::begin_step(int64_t step, int64_t schedule_step, bool takes_part) {
  step_ = step;
  const RunSpec& spec = host_.spec;
  log_.begin_step({.live = takes_part,
                   .lr = spec.settings.schedule.rate_at(spec.settings.lr, schedule_step, spec.steps)});
  series_.begin_step(step);
}

std::vector<StepRecord> LocalNode::take_records() {
  std::vector<StepRecord> records = log_.take();
  for (auto& [step, values] : series_.take()) {
    if (step > step_ - std::ssize(records))
      records.at(records.size() - 1 - (step_ - step)).series = std::move(values);
  }
  return records;
}

void LocalNode::rejoin(const Membership::Fetch& fetch) {
  channel_.begin_stage(static_cast<int>(stages_.size()), step_);
  channel_.rejoin(fetch, state_);
}

void LocalNode::replace(const NamedTensors& blank_state) {
  const at::NoGradGuard no_grad;
  for (const auto& [name, first] : blank_state) state_.all.tensors().at(name).copy_(first);
}

bool LocalNode::starts_round() const {
  if (turn_) return step_ == turn_->first_step;
  const std::optional<Period>& rounds = host_.spec.strategy.lockstep_rounds;
  return rounds && (step_ == 1 || rounds->ends_at(step_ - 1) ||
                    std::ranges::binary_search(host_.membership.joiners(), id_));
}

bool LocalNode::ends_round() const {
  if (turn_) return step_ == turn_->last_step();
  const std::optional<Period>& rounds = host_.spec.strategy.lockstep_rounds;
  return rounds && rounds->ends_at(step_);
}

std::string LocalNode::place() const {
  return concat("step ", step_, host_.spec.has_clients() ? ", client " : ", node ", client());
}

void LocalNode::compute(const MicroBatch& micro_batch) {
  // A turn has its start from the server.
  if (!turn_ && state_.round_start.defined() && starts_round()) state_.round_start.copy_(replica_.params());
  try {
    // Loading seeds the generators, so a plug-in's draws would show whether this step is the run's last.
    const bool loads_next =
        turn_ ? step_ < turn_->last_step() : step_ < host_.spec.steps || host_.spec.has_plugins();
    const PassOrder order{id_,       step_, turn_, host_.batches.first_step(), host_.batches.first_position(),
                          loads_next};
    const Key key = order.key(host_.spec);
    const auto& [batch, examples, tokens] = batches_.load(step_, turn_, micro_batch);
    seed_python_generators(host_.spec, key);
    if (host_.runner.module() != nullptr) grad_versions_ = replica_.grad_versions();
    log_.add_loss(host_.team == nullptr
                      ? host_.runner.backward(replica_, batch, key, &series_)
                      : lead_pass(*host_.team, order, host_.spec, host_.runner, replica_, batch, series_));
    log_.current().examples = examples;
    log_.current().tokens = tokens;
    log_.current().is_scored = batch.weight > 0;
    if (loads_next) batches_.load(step_ + 1, turn_, micro_batch);
  } catch (const std::exception&) {
    rethrow_at(place());
  }
}

void LocalNode::run_stages(int first, int end) {
  const at::NoGradGuard no_grad;
  try {
    for (stage_ = first; stage_ < end; ++stage_) {
      channel_.begin_stage(stage_, step_);
      stages_[stage_]->step(*this);
    }
  } catch (const std::exception&) {
    rethrow_at(concat(place(), ", stage ", host_.spec.settings.stage_names[stage_]));
  }
  if (end == std::ssize(stages_) && !log_.has_grad_norm()) grad_norm();
}

void LocalNode::set_lr(double lr) {
  if (!std::isfinite(lr) || lr < 0) throw RunError("a learning rate must be finite and at least 0, got ", lr);
  const std::span earlier = std::span(host_.spec.strategy.stages).first(stage_);
  if (const auto updater = std::ranges::find_if(earlier, &StageSpec::updates); updater != earlier.end())
    throw RunError("the rate was set after ", updater->name, " had used it; put this stage before that one");
  log_.current().lr = lr;
}

std::vector<bool> LocalNode::reached() const {
  const std::vector<int64_t> now = replica_.grad_versions();
  std::vector<bool> flags(now.size(), true);
  for (size_t i = 0; i < grad_versions_.size(); ++i) flags[i] = now[i] != grad_versions_[i];
  return flags;
}

Tensor LocalNode::grad_norm() {
  Tensor norm = host_.runner.kernels().norm(replica_.grads());
  if (!log_.has_grad_norm()) log_.add_grad_norm(norm.clone());
  return norm;
}

void LocalNode::require_lockstep() const {
  if (host_.matcher != nullptr) return;
  const std::string& stage = host_.spec.strategy.server->stage;
  throw InputError("nodes have no groups under ", stage,
                   ", since each talks only to the server; keep one of the "
                   "two in strategy.stages, or set ",
                   stage, ".protocol to lockstep");
}

Group LocalNode::world() {
  require_lockstep();
  return {channel_, id_, host_.membership.live_nodes()};
}

Group LocalNode::group(std::vector<int> members) {
  require_lockstep();
  const std::vector<bool>& live = host_.membership.live();
  if (std::ranges::any_of(members,
                          [&](int node) { return node < 0 || node >= std::ssize(live) || !live[node]; }))
    throw RunError("a group's nodes must be among the live ones of Node::world(), got ", join(members, ","));
  return {channel_, id_, std::move(members)};
}

}  // namespace skerry
