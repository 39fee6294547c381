#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "comm/world.hpp"
#include "skerry/tensor.hpp"
#include "spec/settings.hpp"

namespace skerry {

/// What this rank computes on.
struct Hardware {
  at::Device device = at::kCPU;
  std::string processor;                  ///< the kind of it, as far as that decides the bits
  std::string reason;                     ///< why, if the choice was automatic
  std::vector<std::string> device_names;  ///< of every rank
  std::vector<int> sharers;               ///< the ranks that draw on the same memory, this one among them
  bool emulates_bf16 = false;             ///< a GPU that has no bf16 instructions
  int64_t spare_threads = 1;              ///< what every rank can have without crowding the others
  double memory_limit = INFINITY;         ///< for the sharers together, while other runs are beside this one

  /// For a world of only these ranks, which are ascending.
  Hardware among(const std::vector<int>& ranks) const;
};

/// All ranks call this. Throws InputError if the device that was asked for is not there.
Hardware choose_hardware(const RunSettings& run, const World& world);

/// The hardware of a lane of these ranks, beside the world's other ranks. It has their share of the memory
/// that is free now. All ranks call this, while none of them trains.
Hardware share_hardware(const RunSettings& run, const World& world, const std::vector<int>& lane);

/// In a sweep, the allocators still hold what the run before has freed.
void release_cached_memory(at::Device device);

double available_bytes(at::Device device);

/// Makes the device current and ready, and sets LibTorch's threads and determinism for the process. All ranks
/// call this. Throws InputError if run.cuda-aware cannot work.
void activate(const Hardware& hardware, const RunSettings& run, int64_t threads, const World& world);

}  // namespace skerry
