#include "engine/local_node.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/errors.hpp"
#include "base/strings.hpp"

namespace skerry {

LocalNode::LocalNode(int id, const RunSpec& spec, at::Device device, const ModelRunner& runner,
                     const Membership& membership, const ModelState& initial, StageContext& context,
                     Rounds& rounds)
    : id_(id),
      spec_(&spec),
      runner_(&runner),
      membership_(&membership),
      rounds_(&rounds),
      replica_(spec.model.layouts(), initial, device),
      state_(device) {
  const ModelState& own = replica_.state();
  for (const auto& [name, tensor] :
       NamedTensors{{"params", own.params}, {"statistics", own.statistics}, {"counters", own.counters}}) {
    if (tensor.numel() == 0) continue;
    state_.all.adopt(name, tensor);
    state_.replicated.push_back(tensor);
  }
  for (const std::string& name : spec.settings.stage_names)
    stages_.push_back(make_stage(name, context, state_));
}

void LocalNode::begin_step(int64_t step) {
  step_ = step;
  records_.push_back(
      {.live = membership_->live()[id_], .series = std::vector<double>(spec_->strategy.series.size(), NAN)});
}

// The tensors go one by one, and are billed as the one message that a real system would send.
void LocalNode::share_model() {
  Call call{.stage = static_cast<int>(stages_.size()),
            .operation = Operation::broadcast,
            .type = "byte",
            .source = membership_->source(),
            .members = membership_->joiners()};
  call.members.insert(std::ranges::lower_bound(call.members, call.source), call.source);
  int64_t bytes = 0;
  for (const Tensor& tensor : state_.replicated) {
    bytes += call.count = static_cast<int64_t>(tensor.nbytes());
    rounds_->call(id_, call, tensor.view(-1).view(at::kByte));
  }
  bill(call, Pattern::fetch, bytes, 0);
}

void LocalNode::load_batch(int64_t step) {
  batch_ = runner_->upload(spec_->batches.load(id_, step));
  batch_step_ = step;
}

void LocalNode::rethrow_with_place(const std::string& place) const {
  rethrow_at(concat("step ", step_, ", node ", id_, place));
}

void LocalNode::compute(int64_t micro_batch) {
  try {
    if (batch_step_ != step_) load_batch(step_);
    losses_.push_back(
        runner_->backward(replica_, batch_, micro_batch, spec_->key("forward").fold(step_).fold(id_)));
    if (step_ < spec_->steps) load_batch(step_ + 1);
  } catch (const std::exception&) {
    rethrow_with_place("");
  }
}

void LocalNode::run_stages() {
  const at::NoGradGuard no_grad;
  try {
    for (stage_ = 0; stage_ < std::ssize(stages_); ++stage_) {
      shared_buffers_with_.clear();
      stages_[stage_]->step(*this);
    }
  } catch (const std::exception&) {
    rethrow_with_place(", stage " + spec_->settings.stage_names[stage_]);
  }
  if (norms_.size() < losses_.size()) grad_norm();
}

Tensor LocalNode::grad_norm() {
  Tensor norm = runner_->kernels().norm(replica_.grads());
  if (norms_.size() < losses_.size()) norms_.push_back(norm.clone());
  return norm;
}

Key LocalNode::shared_key(std::string_view purpose) const {
  return spec_->key("stages").fold(spec_->settings.stage_names[stage_]).fold(purpose).fold(step_);
}

Group LocalNode::world() { return {*this, id_, membership_->live_nodes()}; }

Group LocalNode::group(std::vector<int> members) {
  if (std::ranges::any_of(members, [&](int node) {
        return node < 0 || node >= spec_->nodes || !membership_->live()[node];
      })) {
    throw RunError("a group's nodes must be among the live ones of Node::world(), got ", join(members, ","));
  }
  return {*this, id_, std::move(members)};
}

Tensor LocalNode::call(Call call, const Tensor& values, const Billing& billing) {
  if (billing.bytes.value_or(0) < 0 || billing.overlap < 0)
    throw RunError("a billing's bytes and overlap must be at least 0");
  call.stage = stage_;
  const Pattern pattern = call.operation == Operation::broadcast                     ? Pattern::broadcast
                          : call.operation == Operation::gather || billing.as_gather ? Pattern::all_gather
                                                                                     : Pattern::all_reduce;
  // The model's buffers ride along with a stage's first message to each group, so no stage need know of them.
  const int64_t buffer_bytes = spec_->model.layouts().buffer_bytes();
  const bool carries_buffers =
      buffer_bytes > 0 && call.members.size() > 1 && shared_buffers_with_.insert(call.members).second;
  bill(call, pattern, billing.bytes.value_or(values.nbytes()) + (carries_buffers ? buffer_bytes : 0),
       billing.overlap);
  Tensor result = rounds_->call(id_, call, values);
  if (carries_buffers) share_buffers(call.members);
  return result;
}

void LocalNode::share_buffers(const std::vector<int>& members) {
  average_buffers(replica_.state(), static_cast<int>(members.size()), [&](const Tensor& flat) {
    rounds_->call(id_,
                  {.stage = stage_,
                   .operation = Operation::sum,
                   .type = "buffers",
                   .count = flat.numel(),
                   .members = members},
                  flat);
  });
}

void LocalNode::bill(const Call& call, Pattern pattern, int64_t bytes, int64_t overlap) {
  if (call.members.size() == 1) return;
  const bool has_source = call.operation == Operation::broadcast;
  const int leader = has_source ? call.source : call.members.front();
  records_.back().account.push_back({call.stage,
                                     pattern,
                                     overlap,
                                     leader,
                                     leader == id_ ? call.members : std::vector<int>(),
                                     {has_source && leader != id_ ? 0 : bytes}});
}

std::vector<StepRecord> LocalNode::take_records() {
  if (losses_.empty()) return std::exchange(records_, {});
  const Tensor both = at::stack({at::stack(losses_), at::stack(norms_)}).cpu();
  const auto numbers = both.accessor<float, 2>();
  int64_t column = 0;
  for (StepRecord& record : records_) {
    if (!record.live) continue;
    record.loss = numbers[0][column];
    record.grad_norm = numbers[1][column++];
  }
  losses_.clear();
  norms_.clear();
  return std::exchange(records_, {});
}

}  // namespace skerry
