#pragma once

#include <string>

#include "comm/placement.hpp"
#include "comm/teams.hpp"
#include "launch/hardware.hpp"
#include "spec/run_spec.hpp"

namespace skerry {

/// What a run will ask of the memory that this rank draws on, together with the ranks that share it.
struct MemoryEstimate {
  double node_bytes = 0;        ///< weights, gradients and the stages' state
  double state_bytes = 0;       ///< those, and all else but the activations
  double activation_bytes = 0;  ///< for the micro-batch, or else the smallest that the options allow
  double available_bytes = 0;
  std::string refusal{};  ///< why the run cannot fit, with the figures and a remedy; empty if it can

  double total_bytes() const { return state_bytes + activation_bytes; }
};

/// All ranks call this, before any of them allocates.
MemoryEstimate estimate_memory(const RunSpec& spec, const Teams& teams, const Placement& placement,
                               const Hardware& hardware, const World& world);

}  // namespace skerry
