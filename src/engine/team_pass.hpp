// A node's forward and backward pass on a team, in which each member takes a share of the batch.
#pragma once

#include <functional>
#include <optional>

#include "engine/batch_loader.hpp"
#include "engine/team.hpp"
#include "spec/run_spec.hpp"

namespace skerry {

/// All that a member needs to know of a pass, apart from the weights.
struct PassOrder {
  int node = 0;
  int64_t step = 0;
  std::optional<Turn> turn;
  int64_t data_step = 0;  ///< these two are what the node's BatchSource starts after
  int64_t data_position = 0;
  bool loads_next = false;

  Key key(const RunSpec& spec) const {
    return spec.key("forward").fold(step).fold(turn ? turn->client : node);
  }

  static auto fields(auto& self) {
    return std::tie(self.node, self.step, self.turn, self.data_step, self.data_position, self.loads_next);
  }
};

/// The leader's side, which does what ModelRunner::backward() does for a whole batch. `share` is its own.
Tensor lead_pass(Team& team, const PassOrder& order, const RunSpec& spec, const ModelRunner& runner,
                 const Replica& replica, const MicroBatches& share, SeriesSink& sink);

/// A helper's side.
class PassHelper {
 public:
  PassHelper(Team& team, int node, const RunSpec& spec, const ModelRunner& runner, const Replica& replica,
             MicroBatch micro_batch);

  /// `require_sound` comes last, and may throw.
  void help(const PassOrder& order, const std::function<void()>& require_sound);

 private:
  Team* team_;
  const RunSpec* spec_;
  const ModelRunner* runner_;
  const Replica* replica_;
  MicroBatch micro_batch_;
  BatchSource source_;
  BatchLoader batches_;
};

}  // namespace skerry
