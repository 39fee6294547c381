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
  bool is_verbose;  ///< otherwise a sweep of all runs prints one line for each
};

/// Checks the study's runs, and then trains them one after another, each on as many of the ranks as it has
/// nodes. All ranks call this. Returns finished or stopped. If any run diverged, throws that at the end.
RunResult sweep(const StudyFile& study, const SweepFlags& flags, const World& world, Log& log);

}  // namespace skerry
