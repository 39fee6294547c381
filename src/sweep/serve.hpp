#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "sweep/side_by_side.hpp"

namespace skerry {

/// Carries out one command line on a lane, and may throw.
using Answer = std::function<ExitCode(const std::vector<std::string>& words, const Lane& lane)>;

/// `skerry serve`, with which the tuner trains on lanes of this size and starts the program only once.
///
/// Lane I awaits the file I.request in `folder`, which holds the words of a command line, each with a zero
/// byte after it. It appends its events to I.events, the last of which is `answered`. The lanes end on a
/// signal, or once the process that holds a lock on the file `lock` has let go. All ranks call this.
void serve(const fs::path& folder, int lane_size, const RunSettings& run, const World& world,
           const Answer& answer);

}  // namespace skerry
