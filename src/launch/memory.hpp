#pragma once

#include <functional>

#include "comm/placement.hpp"
#include "launch/hardware.hpp"
#include "plan/run_spec.hpp"

namespace skerry {

/// What a run will ask of the memory that this rank draws on, together with the ranks that share it.
struct MemoryEstimate {
  double state_bytes = 0;       ///< weights, gradients, the stages' state and room for evaluation
  double activation_bytes = 0;  ///< for the smallest micro-batch that the options allow
  double available_bytes = 0;

  double total_bytes() const { return state_bytes + activation_bytes; }
};

/// All ranks call this, before any of them allocates.
MemoryEstimate estimate_memory(const RunSpec& spec, const Placement& placement, const Hardware& hardware,
                               const World& world);

/// Throws InputError, with the figures, if the run cannot fit.
void require_fit(const MemoryEstimate& memory, int64_t parameters, at::Device device);

/// Measures what tensors on a device take, beyond what they took when it was made. So what one measured piece
/// of work allocates for good, such as a model's frozen weights, counts in the later ones too.
class MemoryMeter {
 public:
  explicit MemoryMeter(at::Device device);

  /// The most that they took at one time during `work`.
  double peak_of(const std::function<void()>& work) const;

 private:
  at::Device device_;
  int64_t baseline_;
};

}  // namespace skerry
