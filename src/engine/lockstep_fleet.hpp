#pragma once

#include <deque>

#include "comm/call_matcher.hpp"
#include "engine/fleet.hpp"

namespace skerry {

/// A fleet in which every node that takes part makes one update in each step.
class LockstepFleet : public Fleet {
 public:
  LockstepFleet(const RunSpec& spec, const Launch& launch, const ModelState& initial,
                Collectives& collectives, Team* team);

  std::vector<ModelState> models() const final;
  Tensor master_weights(int node) const override;
  States states() override;
  void resume_at(int64_t step) override;
  void step(const BeforeSync& before_sync) final;
  std::vector<StepEvent> meet() override;

 protected:
  std::deque<LocalNode> nodes_;

 private:
  /// Starts the step on each node, and says whether that node takes part.
  virtual void begin_step();

  /// Comes after all of this rank's nodes have run their stages.
  virtual void end_step(const BeforeSync& /*before_sync*/) {}

  void run_stages(int first, int end, bool computes_first);

  std::map<int64_t, Hold> holds_;                            // by step, since the last meeting
  std::map<int, std::function<void()>> restore_generators_;  // by node, while a step is paused

  // There is none where the nodes talk only to a server. It comes last, because its fibers point into the
  // nodes.
  std::optional<CallMatcher> matcher_;
};

}  // namespace skerry
