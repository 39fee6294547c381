#pragma once

#include "skerry/kernels.hpp"

namespace skerry {

/// Every kernel in ordinary ATen operations, for any device and precision. A dropout mask depends on its
/// key alone, but is not the one that the fused kernels give.
const Kernels& plain_kernels();

/// Whether a GPU may round the inputs of float32 matrix products and convolutions to 10 bits.
void allow_tf32(bool is_allowed);

/// Puts the device's default generator in a state that depends on the key alone.
void seed_default_generator(at::Device device, const Key& key);

}  // namespace skerry
