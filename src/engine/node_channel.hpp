#pragma once

#include <set>
#include <vector>

#include "comm/call_matcher.hpp"
#include "comm/channel.hpp"
#include "engine/step_log.hpp"
#include "network/membership.hpp"
#include "spec/run_spec.hpp"
#include "state/replica.hpp"

namespace skerry {

/// Carries one node's collective calls to the matcher, and bills them.
class NodeChannel final : public Channel {
 public:
  /// The buffers of `model` ride along with a stage's first message to each group, so no stage need know of
  /// them.
  NodeChannel(int node, CallMatcher* matcher, StepLog& log, ModelState model, const RunSpec& spec);

  void begin_stage(int stage, int64_t step);
  std::shared_ptr<Gathered> call(Call call, const Tensor& values, const Billing& billing) override;
  std::shared_ptr<Gathered> exchange(Call call, const Tensor& values, const std::vector<int>& targets,
                                     const Billing& billing) override;
  Tensor corrupt(const Tensor& values, const Tensor& origin) override;
  double weight(const std::vector<int>& members, int node) const override {
    return spec_->batches.weights().among(members, node);
  }

  /// For the nodes that rejoin at this step and for their source: copies `state` from the source to the
  /// others.
  void rejoin(const Membership::Fetch& fetch, const NodeState& state);

 private:
  int64_t buffers_due(const Call& call, const CallMatcher::Reply& reply);
  void share_buffers(const std::vector<int>& members);
  void exchange_buffers(const std::vector<int>& members, const std::vector<int>& targets);
  void bill(const Call& call, Pattern pattern, int64_t bytes, const Billing& billing);

  int node_;
  CallMatcher* matcher_;
  StepLog* log_;
  ModelState model_;
  const RunSpec* spec_;
  int stage_ = 0;
  int64_t step_ = 0;
  int64_t corrupted_ = 0;                           // messages in this stage
  std::set<std::vector<int>> shared_buffers_with_;  // in this stage
};

}  // namespace skerry
