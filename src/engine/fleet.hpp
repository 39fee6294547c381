#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "comm/rounds.hpp"
#include "engine/local_node.hpp"
#include "launch/launch.hpp"

namespace skerry {

/// This rank's share of the nodes, and on rank 0 the master. All ranks make the same calls on it, and
/// those after step() need a meet() first.
class Fleet {
 public:
  Fleet(const RunSpec& spec, const Launch& launch, const ModelState& initial, const World& world);
  Fleet(const Fleet&) = delete;
  Fleet& operator=(const Fleet&) = delete;

  const std::deque<LocalNode>& nodes() const { return nodes_; }
  std::vector<Tensor> own_params() const;
  const NamedState& master() const { return context_.master; }
  Collectives& collectives() { return collectives_; }
  const ModelRunner& runner() const { return runner_; }

  const Membership& membership() const { return membership_; }

  /// After its state has been restored to that step.
  void resume_at(int64_t step) { membership_.advance_to(step); }

  /// One update of every live node. Waits for other ranks only if a stage communicates.
  void step(int64_t step, int64_t micro_batch);

  /// Waits for all ranks. Returns, by node and then by step, what all nodes measured since the last meeting.
  std::vector<std::vector<StepRecord>> meet();

  /// The attention backend of this rank's first training pass, once it has made one.
  const std::optional<std::string>& attention() const { return attention_; }

  /// The mean of the live nodes' weights and buffers.
  ModelState mean_model();

  /// The live nodes' model, if they all have the same one.
  std::optional<ModelState> common_model();

  ModelState model_of(int node);

  /// The first live node that has a NaN or an infinity among its weights.
  std::optional<int> broken_node() const;

 private:
  const World* world_;
  int stage_count_;
  Placement placement_;
  Membership membership_;
  ModelRunner runner_;
  Collectives collectives_;
  StageContext context_;
  std::deque<LocalNode> nodes_;
  std::optional<std::string> attention_;
  Rounds rounds_;  // last, because its fibers point into the nodes
};

}  // namespace skerry
