// What a sweep checks before it trains anything.
#pragma once

#include "sweep/study.hpp"
#include "train/train.hpp"

namespace skerry {

/// The runs that a sweep has been asked for, each with its number in the study.
using Numbered = std::vector<std::pair<size_t, StudyRun>>;

RunSettings settings_of(const StudyRun& run);

/// Does `work` on the first `ranks` ranks, and gives all ranks its result, or its error with the run's name.
template <class Work>
auto on_ranks(const StudyRun& run, int64_t ranks, const World& world, const Work& work) {
  try {
    return world.on_first(static_cast<int>(std::min<int64_t>(ranks, world.size())), work);
  } catch (const SharedError& error) {
    throw SharedError(error.code(), run.name, ": ", error.what());
  }
}

/// Likewise on the ranks that the run has nodes for.
template <class Work>
auto on_ranks_of(const StudyRun& run, const World& world, const Work& work) {
  return on_ranks(run, settings_of(run).nodes.value_or(world.size()), world, work);
}

bool lacks_trunk(const StudyRun& run, const World& world);

/// All that can be checked of a branch whose trunk is still to be trained.
StudyRun without_trunk(StudyRun run);

/// Throws what training the run would. `is_alone` if the sweep trains no other.
RunOutline check_beforehand(const StudyRun& run, bool is_alone, TrainMode mode, const World& world);

/// Throws unless each option that the study's runs share does something in one of them.
void require_shared_effect(const StudyFile& study, const Numbered& chosen, bool is_all, const World& world,
                           Log& log);

}  // namespace skerry
