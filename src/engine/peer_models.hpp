#pragma once

#include <vector>

#include "state/named_state.hpp"
#include "state/replica.hpp"

namespace skerry {

/// Where nodes pair up: the model that each of them offers to the others. A node computes on a copy of that,
/// which goes stale when another node averages with it, and adds its change when its round ends.
class PeerModels {
 public:
  PeerModels(NamedState& state, const ModelState& initial, int nodes);

  /// It lies in this object's memory.
  ModelState of(int node) const;

  /// Both get their mean.
  void average(int node, int partner);

  /// Says that the node has started a round from its model, which is therefore up to date.
  void note_start(int node);

  /// Sets `mean` to that of the live nodes' models.
  void take_mean(const std::vector<bool>& live, const ModelState& mean);

 private:
  ModelState rows_;
  Tensor is_current_;  // on the CPU; false from a node's absence until it has a model again
};

}  // namespace skerry
