#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What Skerry asks of CUDA's own libraries. They are found at run time, so building needs no CUDA toolkit.

namespace skerry {

struct CudaInfo {
  std::string name;

  /// Tells GPUs apart even where the scheduler shows each task its own as number 0.
  std::string uuid;

  int capability = 0;  ///< such as 90 for compute capability 9.0
};

CudaInfo cuda_info(int index);

bool built_with_cuda();

/// The compute capabilities that a LibTorch has code for.
struct CudaTargets {
  /// Reads them from nvcc's flags, in the text that LibTorch gives of its build.
  explicit CudaTargets(std::string_view build_config);
  static CudaTargets of_this_build();

  /// Also true if the text named no target at all.
  bool can_run_on(int capability) const;

  /// Such as "sm_80, sm_90".
  std::string describe() const;

  std::vector<int> binary;  ///< each runs on later cards of the same major version
  std::vector<int> ptx;     ///< each runs on all later cards
};

/// Loads the NVRTC that lies beside LibTorch's CUDA runtime, as `import torch` does. cuDNN's attention
/// compiles kernels with it, and would find it by itself only on a host with a CUDA toolkit.
void preload_nvrtc();

/// Compiles a small kernel with the preloaded NVRTC, which needs no GPU, and returns the path of that
/// library. Throws RunError.
std::string try_nvrtc();

}  // namespace skerry
