#pragma once

#include "comm/world.hpp"
#include "skerry/tensor.hpp"

namespace skerry {

/// Whether the MPI library of every rank says that it takes a GPU's memory. All ranks call this.
bool mpi_claims_device_memory(const World& world);

/// Throws InputError unless MPI says that it takes the device's memory, and then sums some of it rightly.
/// All ranks call this.
void require_device_aware_mpi(const World& world, at::Device device);

}  // namespace skerry
