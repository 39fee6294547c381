#pragma once

#include <optional>
#include <string>

#include "sweep/study_file.hpp"
#include "train/train.hpp"

namespace skerry {

/// A line for each run, with its number, what its folder holds and its name. `only` is a run's number as the
/// user gave it. Throws InputError.
std::string list_study(const StudyFile& study, const std::optional<std::string>& only);

struct SweepFlags {
  std::optional<std::string> only;
  TrainMode mode;
  bool is_verbose;                 ///< otherwise a sweep of all runs prints one line for each
  const Hardware* lane = nullptr;  ///< with `only`: the hardware of the world, where that is a lane
};

/// Checks the study's runs, and then trains them, side by side where that is sooner done. All ranks call
/// this. Returns finished or stopped. If any run diverged, throws that at the end.
RunResult sweep(const StudyFile& study, const SweepFlags& flags, const World& world, Log& log);

}  // namespace skerry
