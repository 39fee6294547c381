// Makes MPI take the stand-in device's pointers, as a CUDA-aware MPI takes a GPU's. Load it with LD_PRELOAD.
// With TEST_MPI_IS_WRONG set, it claims the same but leaves device memory as it is.

#include <mpi.h>

#include <bit>
#include <cstdint>
#include <cstdlib>

namespace {

constexpr uintptr_t device_bit = uintptr_t{1} << 62U;

void* on_host(void* pointer) {
  return std::bit_cast<char*>(reinterpret_cast<uintptr_t>(pointer) & ~device_bit);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are MPI's
extern "C" {

int MPIX_Query_cuda_support() { return 1; }

int MPI_Allreduce(const void* sendbuf, void* recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                  MPI_Comm comm) {
  if (on_host(recvbuf) != recvbuf && std::getenv("TEST_MPI_IS_WRONG") != nullptr) return MPI_SUCCESS;
  return PMPI_Allreduce(sendbuf, on_host(recvbuf), count, datatype, op, comm);
}

int MPI_Bcast(void* buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm) {
  return PMPI_Bcast(on_host(buffer), count, datatype, root, comm);
}
}
// NOLINTEND(readability-identifier-naming)
