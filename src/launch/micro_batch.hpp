#pragma once

#include "launch/memory.hpp"
#include "launch/rehearsal.hpp"

namespace skerry {

/// The share of some memory that a pass's tensors can fill. The rest goes to fragmentation, and to what
/// libraries allocate by themselves.
inline constexpr double usable_share = 0.85;

struct MicroBatch {
  int64_t size;        ///< 0 while an automatic one is open; it may exceed the batch
  std::string origin;  ///< how it was found, for the summary
  double bytes = 0;    ///< that a pass on it takes
  int64_t least = 1;   ///< the fewest examples that the model can train on
  Share share{};       ///< this rank's
};

/// The micro-batch that is set, or else `earlier` unless that is 0, or else the best that fits on every rank,
/// from trial passes on a copy of `initial` or from their cache. The best is the whole batch where splitting
/// it would change the results. Throws InputError for one that does not fit. All ranks call this, before they
/// allocate their nodes. `kept_bytes` is what the model has taken since the estimate.
MicroBatch choose_micro_batch(const RunSpec& spec, const Rehearsal& rehearsal, const ModelState& initial,
                              const Hardware& hardware, const MemoryEstimate& memory, double kept_bytes,
                              const World& world, int64_t earlier);

}  // namespace skerry
