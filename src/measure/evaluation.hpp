#pragma once

#include <functional>
#include <optional>

#include "engine/fleet.hpp"

namespace skerry {

struct Score {
  double loss = 0;
  double accuracy = 0;  ///< NaN unless the model gives one
};

struct Evaluation {
  Score global;                ///< of the mean of the live nodes' models
  std::optional<Score> local;  ///< of node 0's, if it is live
};

/// All ranks call this, share the examples and get the result, which does not depend on how many they are.
/// There is none if `give_up`, which is asked between batches, says so on any rank.
std::optional<Evaluation> evaluate(const RunSpec& spec, const World& world, Fleet& fleet, int64_t micro_batch,
                                   const std::function<bool()>& give_up);

}  // namespace skerry
