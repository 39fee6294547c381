#pragma once

#include "base/log.hpp"
#include "engine/fleet.hpp"
#include "io/checkpoint_store.hpp"
#include "measure/recorder.hpp"

namespace skerry {

/// Saves and restores a fleet and its metrics. Each rank handles the files of its own nodes, one per node,
/// so a run can resume on any number of ranks. All ranks make these calls together.
class Checkpoints {
 public:
  Checkpoints(const RunSpec& spec, const World& world, const Fleet& fleet, Recorder& recorder);

  void save(int64_t step) const;

  /// Loads the newest checkpoint that is whole, and returns its step, or 0 if there is none.
  int64_t restore(Log& log) const;

 private:
  /// The state that this rank holds, by file name.
  std::map<std::string, const NamedState*> own_files() const;

  /// What any rank finds wrong with a checkpoint; empty if nothing.
  std::string damage(int64_t step) const;

  const World* world_;
  const Fleet* fleet_;
  Recorder* recorder_;
  CheckpointStore store_;
  int64_t keep_;
};

}  // namespace skerry
