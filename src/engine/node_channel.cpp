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

int64_t billed_bytes(const Tensor& values, const Billing& billing) {
  if (billing.bytes.value_or(0) < 0 || billing.overlap < 0)
    throw RunError("a billing's bytes and overlap must be at least 0");
  return billing.bytes.value_or(values.nbytes());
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
  // An update that passes through two stages would be corrupted twice.
  const auto is_outer_step = [](const StageSpec& stage) { return stage.has_master && !stage.syncs.empty(); };
  const std::vector<StageSpec>& stages = spec_->strategy.stages;
  if (std::ranges::any_of(stages, is_outer_step) && !is_outer_step(stages.at(stage_))) return values;
  if (origin.defined() && origin.sizes() != values.sizes())
    throw RunError("a message's origin must have its shape, ", values.sizes(), ", got ", origin.sizes());
  const Tensor change = (origin.defined() ? values - origin : values.clone()).to(at::kFloat);
  spec_->corruption.tamper(node_,
                           spec_->stage_key(stage_, "corrupt", step_).fold(node_).fold(corrupted_++))(change);
  return (origin.defined() ? change.add_(origin) : change).to(values.scalar_type());
}

std::shared_ptr<Gathered> NodeChannel::call(Call call, const Tensor& values, const Billing& billing) {
  call.stage = stage_;
  int64_t bytes = billed_bytes(values, billing);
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
  if (const int64_t buffer_bytes = buffers_due(call, reply); buffer_bytes > 0) {
    share_buffers(call.members);
    bytes += buffer_bytes;
  }
  if (!reply.is_free) bill(call, pattern, bytes, billing);
  restore_generators();
  return std::move(reply.gathered);
}

std::shared_ptr<Gathered> NodeChannel::exchange(Call call, const Tensor& values,
                                                const std::vector<int>& targets, const Billing& billing) {
  if (billing.during_backward || billing.requantise)
    throw RunError(
        "an exchange is neither requantised nor sent during the backward pass; leave those out of its "
        "billing");
  call.stage = stage_;
  const int64_t bytes = billed_bytes(values, billing);
  const auto restore_generators = save_generators(*spec_);
  CallMatcher::Reply reply = matcher_->call(node_, call, values, bytes, {}, targets);
  const int64_t buffer_bytes = buffers_due(call, reply);
  if (buffer_bytes > 0) exchange_buffers(call.members, targets);
  if (!reply.is_free)
    log_->bill(node_, {.stage = stage_,
                       .pattern = Pattern::exchange,
                       .overlap = billing.overlap,
                       .leader = call.members.front(),
                       .members = call.members,
                       .bytes = {bytes + buffer_bytes},
                       .targets = {targets}});
  restore_generators();
  return std::move(reply.gathered);
}

// The bytes of the buffers, if they ride along with this call.
int64_t NodeChannel::buffers_due(const Call& call, const CallMatcher::Reply& reply) {
  const auto bytes = static_cast<int64_t>(model_.statistics.nbytes() + model_.counters.nbytes());
  return !reply.is_free && bytes > 0 && call.members.size() > 1 &&
                 shared_buffers_with_.insert(call.members).second
             ? bytes
             : 0;
}

// They take the same edges as the message.
void NodeChannel::exchange_buffers(const std::vector<int>& members, const std::vector<int>& targets) {
  const auto with_received = [&](const Tensor& flat) {
    const Call call{.stage = stage_,
                    .operation = Operation::exchange,
                    .type = "buffers",
                    .count = flat.numel(),
                    .members = members};
    return at::cat({flat.unsqueeze(0), matcher_->call(node_, call, flat, 0, {}, targets).gathered->table});
  };
  const Tensor statistics = with_received(model_.statistics);
  set_buffers_to_mean_of_rows(model_, statistics, with_received(model_.counters));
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
void NodeChannel::rejoin(const Membership::Fetch& fetch, const NodeState& state) {
  Call call{.stage = stage_,
            .operation = Operation::broadcast,
            .type = "byte",
            .source = fetch.source,
            .members = fetch.members};
  int64_t bytes = 0;
  const auto copy = [&](const Tensor& tensor) {
    call.count = static_cast<int64_t>(tensor.nbytes());
    matcher_->call(node_, call, tensor.view(-1).view(at::kByte), 0);
    return call.count;
  };
  for (const Tensor& tensor : state.replicated) bytes += copy(tensor);
  for (const Tensor& tensor : state.unbilled) copy(tensor);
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
