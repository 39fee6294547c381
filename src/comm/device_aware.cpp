#include "comm/device_aware.hpp"

#include <dlfcn.h>

#include "comm/collectives.hpp"
#include "comm/mpi_session.hpp"

namespace skerry {

// The query is an extension, which not every MPI library has.
bool mpi_claims_device_memory(const World& world) {
  void* query = ::dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support");
  return world.all(query != nullptr && reinterpret_cast<int (*)()>(query)() != 0);
}

void require_device_aware_mpi(const World& world, at::Device device) {
  // An MPI that does not know device memory crashes on it, so it is asked first.
  if (!mpi_claims_device_memory(world)) {
    throw InputError("run.cuda-aware is true, but ", mpi_version(),
                     " says that it does not take GPU memory; set run.cuda-aware to false, or turn its CUDA "
                     "support on. For conda's Open MPI, export OMPI_MCA_opal_cuda_support=true");
  }
  constexpr int64_t count = 1 << 16;  // beyond the size that MPI sends along with a message's header
  const Tensor values = at::full({count}, world.rank() + 1, at::dtype(at::kFloat).device(device));
  Collectives(world, {.device_aware = true}).sum({values}, world.size(), 1, values);
  if (!(values == world.size() * (world.size() + 1) / 2).all().item<bool>()) {
    throw InputError(
        mpi_version(),
        " says that it takes GPU memory, but its sum of some was wrong; set run.cuda-aware to false");
  }
}

}  // namespace skerry
