#pragma once

#include <string>
#include <vector>

#include "spec/stage_list.hpp"

namespace skerry {

/// Throws InputError if the list certainly cannot learn, or has a stage that certainly has no effect. A stage
/// that has not declared its Access may do anything, so it gives no cause.
void require_sound_stages(const std::vector<StageSpec>& stages);

/// For a model whose weights have a Scaling. Throws InputError if the stage that updates them would ignore
/// it.
void require_scaled_updates(const std::vector<StageSpec>& stages);

/// What is probably not meant in a run of `steps`, but may be: a short trial may end before its first sync.
std::vector<std::string> stage_warnings(const std::vector<StageSpec>& stages, int64_t first_step,
                                        int64_t steps);

}  // namespace skerry
