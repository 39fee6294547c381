#pragma once

#include <functional>

#include "engine/team.hpp"
#include "launch/launch.hpp"
#include "train/run_result.hpp"

namespace skerry {

/// The team is null if this rank has no helpers.
using Leading = std::function<RunResult(const World& leaders, Team* team)>;

/// Runs `lead` on the ranks that host nodes, in a world of their own, while the other ranks help them. All
/// ranks call this, and get the result or the SharedError. `initial` is the model's starting state.
RunResult in_teams(const RunSpec& spec, const Launch& launch, ModelState& initial, const World& world,
                   const Leading& lead);

}  // namespace skerry
