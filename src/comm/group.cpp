#include "skerry/group.hpp"

#include <algorithm>

#include "base/strings.hpp"
#include "comm/channel.hpp"

namespace skerry {
namespace {

Call call_for(Operation operation, const Tensor& values, const std::vector<int>& members, int source = 0) {
  return {.operation = operation,
          .type = std::string(values.dtype().name()),
          .count = values.numel(),
          .source = source,
          .members = members};
}

void call_in_place(Channel& channel, Call call, const Tensor& values, const Billing& billing) {
  const Tensor packed = values.contiguous();
  channel.call(std::move(call), packed.view(-1), billing);
  if (!packed.is_same(values)) values.copy_(packed);
}

void require_float(const char* operation, const Tensor& values) {
  if (values.scalar_type() != at::kFloat) {
    throw RunError(operation, " needs a float32 tensor, got ", values.dtype(), "; convert it, or use gather");
  }
}

// `sent` may be the values themselves.
void prepare(const Tensor& values, const Tensor& sent, double weight = 1) {
  if (!sent.is_same(values)) values.copy_(sent);
  if (weight != 1) values.mul_(weight);
}

}  // namespace

Group::Group(Channel& channel, int self, std::vector<int> members)
    : channel_(&channel), self_(self), members_(std::move(members)) {
  std::ranges::sort(members_);
  if (!std::ranges::binary_search(members_, self) || std::ranges::adjacent_find(members_) != members_.end()) {
    throw RunError("a group must hold the calling node, and no node twice; got nodes ", join(members_, ","));
  }
}

int Group::index() const {
  return static_cast<int>(std::ranges::lower_bound(members_, self_) - members_.begin());
}

double Group::weight(int node) const { return channel_->weight(members_, node); }

// A lone node sends nothing, unless to the server.
Tensor Group::as_sent(const Tensor& values, const Billing& billing) const {
  return size() > 1 ? as_served(values, billing) : values;
}

Tensor Group::as_served(const Tensor& values, const Billing& billing) const {
  const bool is_spared = billing.stays_intact || billing.bytes == 0 || !values.is_floating_point();
  return is_spared ? values : channel_->corrupt(values, billing.origin);
}

void Group::sum(const Tensor& values, const Billing& billing) const {
  if (values.scalar_type() != at::kLong) require_float("sum, unless of int64,", values);
  prepare(values, as_sent(values, billing));
  call_in_place(*channel_, call_for(Operation::sum, values, members_), values, billing);
}

void Group::mean(const Tensor& values, const Billing& billing) const {
  require_float("mean", values);
  prepare(values, as_sent(values, billing), weight(self_));
  call_in_place(*channel_, call_for(Operation::mean, values, members_), values, billing);
}

void Group::mean_via_master(const Tensor& values, const Billing& billing) const {
  require_float("mean_via_master", values);
  prepare(values, as_served(values, billing), weight(self_));
  call_in_place(*channel_, call_for(Operation::mean_via_master, values, members_), values, billing);
}

void Group::gather_via_master(const Tensor& values, const Billing& billing) const {
  require_float("gather_via_master", values);
  prepare(values, as_served(values, billing));
  call_in_place(*channel_, call_for(Operation::gather_via_master, values, members_), values, billing);
}

void Group::broadcast(const Tensor& values, int source, const Billing& billing) const {
  if (!std::ranges::binary_search(members_, source)) {
    throw RunError("broadcast needs a source among nodes ", join(members_, ","), ", got ", source);
  }
  if (source == self_) prepare(values, as_sent(values, billing));
  call_in_place(*channel_, call_for(Operation::broadcast, values, members_, source), values, billing);
}

Received Group::exchange(const Tensor& values, std::vector<int> targets, const Billing& billing) const {
  std::erase(targets, self_);
  std::ranges::sort(targets);
  if (!std::ranges::includes(members_, targets))
    throw RunError("exchange needs targets among nodes ", join(members_, ","), ", and none twice; got ",
                   join(targets, ","));
  const std::shared_ptr<Gathered> got =
      channel_->exchange(call_for(Operation::exchange, values, members_),
                         as_sent(values, billing).contiguous().view(-1), targets, billing);
  std::vector<int64_t> shape = values.sizes().vec();
  shape.insert(shape.begin(), std::ssize(got->senders));
  return {std::move(got->senders), got->table.view(shape)};
}

Tensor Group::gather(const Tensor& values, const Billing& billing) const {
  return gather_and_combine(values, [](const Tensor& table) { return table; }, billing);
}

Tensor Group::gather_and_combine(const Tensor& values, const std::function<Tensor(const Tensor&)>& combine,
                                 const Billing& billing) const {
  std::vector<int64_t> shape = values.sizes().vec();
  shape.insert(shape.begin(), size());
  const Call call = call_for(Operation::gather, values, members_);
  const std::shared_ptr<Gathered> shared =
      channel_->call(call, as_sent(values, billing).contiguous().view(-1), billing);
  if (!shared->combined.defined()) shared->combined = combine(shared->table.view(shape));
  // A member may change its result, so all but the last to go on get a copy.
  return shared.use_count() == 1 ? shared->combined : shared->combined.clone();
}

}  // namespace skerry
