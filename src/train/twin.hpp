// Two runs are twins if they differ only in networks that have no say in their losses.
#pragma once

#include <optional>
#include <string>

#include "folder/run_folder.hpp"
#include "launch/launch.hpp"
#include "train/run_result.hpp"

namespace skerry {

/// Twins have the same key, and so do branches that would be twins if their trunks were. It is empty for a
/// run that can have no twin.
std::string training_key(const Metrics& description);

/// Fills `folder` with all that training there would have left, from the twin in `source`: its checkpoints,
/// its weights and its metrics, on this run's network. Returns those metrics. It returns nothing, and changes
/// nothing, if `source` is no twin that this build has trained at least as far, or is too large to hold.
/// Only rank 0 calls this. `is_new` unless the folder holds an earlier start of the run `id`.
std::optional<Metrics> copy_twin(const fs::path& source, const RunSpec& spec, Launch launch,
                                 const World& world, RunFolder& folder, const std::string& id, bool is_new);

}  // namespace skerry
