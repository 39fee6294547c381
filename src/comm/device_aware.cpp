#include "comm/device_aware.hpp"

#include <dlfcn.h>

#include <algorithm>

#include "base/packet.hpp"
#include "comm/mpi_session.hpp"
#include "comm/transport.hpp"

namespace skerry {

// The query is an extension, which not every MPI library has.
bool mpi_claims_device_memory(const World& world) {
  void* query = ::dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support");
  const bool claims = query != nullptr && reinterpret_cast<int (*)()>(query)() != 0;
  return std::ranges::count(world.exchange(pack(claims)), pack(false)) == 0;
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
  world.exchange();
  Transport({.device_aware = true}).sum(&world.communicator(), {values}, world.size(), 1, values);
  if (!(values == world.size() * (world.size() + 1) / 2).all().item<bool>()) {
    throw InputError(
        mpi_version(),
        " says that it takes GPU memory, but its sum of some was wrong; set run.cuda-aware to false");
  }
}

}  // namespace skerry
