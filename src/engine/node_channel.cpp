#include "engine/node_channel.hpp"

#include <algorithm>

#include "engine/generators.hpp"

namespace skerry {
namespace {

Pattern pattern_of(Operation operation, const Billing& billing) {
  if (operation == Operation::broadcast) return Pattern::broadcast;
  const bool gathers = operation == Operation::gather || operation == Operation::gather_via_master;
  return gathers || billing.as_gather ? Pattern::all_gather : Pattern::all_reduce;
}

}  // namespace

NodeChannel::NodeChannel(int node, CallMatcher* matcher, StepLog& log, ModelState model, const RunSpec& spec)
    : node_(node), matcher_(matcher), log_(&log), model_(std::move(model)), spec_(&spec) {}

void NodeChannel::begin_stage(int stage, int64_t step) {
  stage_ = stage;
  step_ = step;
  corrupted_ = 0;
  shared_buffers_with_.clear();
}

Tensor NodeChannel::corrupt(const Tensor& values, const Tensor& origin) {
  if (!spec_->corruption.changes_messages_of(node_)) return values;
  if (origin.defined() && origin.sizes() != values.sizes())
    throw RunError("a message's origin must have its shape, ", values.sizes(), ", got ", origin.sizes());
  const Tensor change = (origin.defined() ? values - origin : values.clone()).to(at::kFloat);
  spec_->corruption.tamper(node_,
                           spec_->stage_key(stage_, "corrupt", step_).fold(node_).fold(corrupted_++))(change);
  return (origin.defined() ? change.add_(origin) : change).to(values.scalar_type());
}

std::shared_ptr<Gathered> NodeChannel::call(Call call, const Tensor& values, const Billing& billing) {
  if (billing.bytes.value_or(0) < 0 || billing.overlap < 0)
    throw RunError("a billing's bytes and overlap must be at least 0");
  call.stage = stage_;
  int64_t bytes = billing.bytes.value_or(values.nbytes());
  const Pattern pattern = pattern_of(call.operation, billing);
  call.is_requantised = billing.requantise && pattern == Pattern::all_reduce && call.members.size() > 1;
  // Other nodes and servers run during the call, so the generators are put back to where this node left them.
  const auto restore_generators = save_generators(*spec_);
  std::function<void(const Tensor&)> requantise;
  if (call.is_requantised && node_ == call.members.front()) {
    requantise = [&](const Tensor& result) {
      const at::NoGradGuard no_grad;
      restore_generators();
      billing.requantise(result);
    };
  }
  CallMatcher::Reply reply = matcher_->call(node_, call, values, bytes, requantise);
  const auto buffer_bytes = static_cast<int64_t>(model_.statistics.nbytes() + model_.counters.nbytes());
  if (!reply.is_free && buffer_bytes > 0 && call.members.size() > 1 &&
      shared_buffers_with_.insert(call.members).second) {
    share_buffers(call.members);
    bytes += buffer_bytes;
  }
  if (!reply.is_free) bill(call, pattern, bytes, billing);
  restore_generators();
  return std::move(reply.gathered);
}

void NodeChannel::share_buffers(const std::vector<int>& members) {
  average_buffers(model_, static_cast<int>(members.size()), weight(members, node_), [&](const Tensor& flat) {
    const Call call{.stage = stage_,
                    .operation = Operation::sum,
                    .type = "buffers",
                    .count = flat.numel(),
                    .members = members};
    matcher_->call(node_, call, flat, 0);
  });
}

// The tensors go one by one, and are billed as the one message that a real system would send.
void NodeChannel::rejoin(const Membership& membership, const NodeState& state) {
  Call call{.stage = stage_,
            .operation = Operation::broadcast,
            .type = "byte",
            .source = membership.source(),
            .members = membership.fetchers()};
  int64_t bytes = 0;
  const auto fetch = [&](const Tensor& tensor) {
    call.count = static_cast<int64_t>(tensor.nbytes());
    matcher_->call(node_, call, tensor.view(-1).view(at::kByte), 0);
    return call.count;
  };
  for (const Tensor& tensor : state.replicated) bytes += fetch(tensor);
  for (const Tensor& tensor : state.unbilled) fetch(tensor);
  bill(call, Pattern::fetch, bytes, {});
}

void NodeChannel::bill(const Call& call, Pattern pattern, int64_t bytes, const Billing& billing) {
  const auto billed = billed_pattern(pattern, call.members, call.reaches_master());
  if (!billed) return;
  const bool has_source = call.operation == Operation::broadcast;
  const int leader = has_source ? call.source : call.members.front();
  log_->bill(node_, {stage_,
                     *billed,
                     billing.overlap,
                     leader,
                     call.members,
                     {has_source && leader != node_ ? 0 : bytes},
                     billing.during_backward});
}

}  // namespace skerry
