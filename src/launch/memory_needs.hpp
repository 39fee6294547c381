#pragma once

#include <string>
#include <vector>

#include "spec/run_spec.hpp"

namespace skerry {

/// One thing that a run needs memory for.
struct MemoryNeed {
  std::string purpose;  ///< for a message, like the next
  std::string remedy;
  double bytes = 0;
  bool is_on_host = false;  ///< even if the run has a GPU
};

/// One of a run's ranks.
struct RankShare {
  int nodes;  ///< 0 on a team's helper
  int ranks;
  bool is_root;
  bool is_on_cpu;
  bool is_in_team = false;
};

/// All that a rank has yet to allocate. The first is the nodes' state, and the last the activations.
std::vector<MemoryNeed> memory_needs(const RunSpec& spec, const RankShare& rank);

/// Of one pass over this many examples, by the model's own estimate.
double activation_bytes(const RunSpec& spec, int64_t examples, bool is_on_cpu);

}  // namespace skerry
