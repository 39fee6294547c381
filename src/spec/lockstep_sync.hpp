#pragma once

#include <memory>

#include "base/node_weights.hpp"
#include "skerry/codec.hpp"
#include "skerry/outer.hpp"
#include "skerry/stage.hpp"

namespace skerry {

/// Ends a server's rounds in lockstep: the nodes average their weights with an all-reduce, the rule takes the
/// mean, and all nodes go on from the server's weights. It uses only what any stage can.
class LockstepSync final : public Stage {
 public:
  LockstepSync(Setup& setup, const AsyncRounds& rounds, const Setup::AsyncServerFactory& make_rule,
               const MergeChoice& merge, const NodeWeights& batches);

  void step(Node& node) override;

 private:
  Tensor master_weights(Node& node) const;

  Period period_;
  bool gathers_;  // for the merge rule
  bool has_corrupt_nodes_;
  Compressor compressor_;
  Tensor anchor_;  // each node's copy of the server's weights, which only a codec needs
  RoundMeasures measures_;
};

}  // namespace skerry
