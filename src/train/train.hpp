#pragma once

#include "base/config.hpp"
#include "base/log.hpp"
#include "comm/world.hpp"
#include "launch/hardware.hpp"
#include "spec/idle_options.hpp"
#include "train/run_outline.hpp"
#include "train/run_result.hpp"

namespace skerry {

enum class TrainMode : uint8_t { resume, overwrite, dry_run };

/// What a sweep has settled for one of its runs.
struct Arrangement {
  const Hardware* hardware = nullptr;  ///< of a lane, whose first ranks the world is
  std::filesystem::path twin{};        ///< a run to retime in place of training, if it is still a twin
};

/// One run, from its options to its results. All ranks call this. Returns finished or stopped, and throws
/// SharedError for any other end. Only a run that is retimed from a twin returns diverged.
/// Nothing on disk is changed until all input has been checked.
RunResult train(const Config& config, TrainMode mode, const World& world, Log& log,
                const Arrangement& arrangement = {});

/// Throws the SharedError that train would for bad options, a lack of memory or other files in run.out. It
/// allocates no model and changes nothing. The outline has no forecast.
RunOutline check_run(const Config& config, TrainMode mode, const World& world);

/// Whether this rank of a lane has the memory for the run.
bool fits(const Config& config, const World& lane, const Hardware& hardware);

/// The options that do nothing in the run. Throws SharedError for those that it cannot share with others.
std::vector<IdleOption> idle_options(const Config& config, const World& world);

/// Checks what a dry run checks, and prints nothing.
RunOutline outline_run(const Config& config, const World& world);

}  // namespace skerry
