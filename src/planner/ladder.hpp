#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/config.hpp"

namespace skerry {

/// What a ladder needs to know of a plan's row.
struct LadderQuestion {
  std::string label;  ///< for the notes
  std::string name;   ///< of a study's run
  int64_t parameters;
  double tokens;
  std::map<std::string, std::string> options;  ///< those that shape its training
  std::vector<std::string>
      changed{};  ///< the keys of those that the user has given another value than the default
};

/// Each array holds a value, and the two ends of its interval.
struct PredictedLoss {
  std::string method;
  std::array<double, 3> loss;
  std::optional<std::array<double, 3>> gap_percent;
};

struct LadderAnswer {
  /// A method of the ladder that no row stands for.
  struct Unplanned {
    std::string name;
    Config options;
  };

  std::vector<std::optional<PredictedLoss>> losses;  ///< for each question
  std::vector<std::string> notes;
  std::vector<Unplanned> unplanned;
  std::optional<double> tokens_per_weight;  ///< if all its rungs had one number of them
};

/// What plan.ladder names, or an empty path. Throws InputError if that is not there.
std::filesystem::path ladder_path(const Config& config);

/// The Python package does the fitting, so that a plan agrees with skerry-results extrapolate. Throws
/// InputError.
LadderAnswer ask_ladder(const std::filesystem::path& ladder, const std::vector<LadderQuestion>& questions);

}  // namespace skerry
