#pragma once

#include "sweep/board.hpp"
#include "sweep/checks.hpp"

namespace skerry {

/// A run to train, followed by its twins, which differ from it only in their networks. These are places in
/// the sweep's list of runs.
using Job = std::vector<size_t>;

/// Jobs that can be trained side by side, in the order in which the lanes should take them.
struct Wave {
  int lane_size;  ///< 0 if each run is trained alone, on as many ranks as it has nodes
  std::vector<Job> jobs;
};

/// Arranges a sweep's runs one generation at a time: first those with no trunk in the sweep, then their
/// branches, and so on.
class JobPlanner {
 public:
  /// `outlines` are those of the checks beforehand. There is a `board` unless one rank or one run is alone.
  JobPlanner(const Numbered& runs, std::vector<RunOutline> outlines, TrainMode mode, Board* board,
             const World& world);

  /// All ranks call this, once the earlier generations have been trained. It is empty after the last one.
  std::vector<Wave> next_generation();

  const RunOutline& outline(size_t place) const { return outlines_[place]; }

 private:
  std::vector<size_t> take_generation();
  std::vector<Job> jobs_of(const std::vector<size_t>& places);
  std::vector<int> lane_sizes(const std::vector<Job>& jobs) const;
  std::vector<bool> fit_in_lanes(const std::vector<const StudyRun*>& runs, int size) const;

  const Numbered* runs_;
  std::vector<RunOutline> outlines_;
  TrainMode mode_;
  Board* board_;
  const World* world_;
  std::vector<bool> is_taken_;
  std::vector<std::string> statuses_;
};

}  // namespace skerry
