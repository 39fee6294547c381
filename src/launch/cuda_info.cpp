#include "launch/cuda_info.hpp"

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <regex>

#include "base/file_sets.hpp"
#include "base/files.hpp"
#include "base/strings.hpp"

namespace skerry {
namespace {

// Returns the function's status, or -1 if the library does not have it.
template <class... Arguments>
int call(void* library, const char* function, Arguments... arguments) {
  void* address = ::dlsym(library, function);
  return address == nullptr ? -1 : reinterpret_cast<int (*)(Arguments...)>(address)(arguments...);
}

template <class... Arguments>
void call_driver(const char* function, Arguments... arguments) {
  static void* const driver = ::dlopen("libcuda.so.1", RTLD_NOW);
  if (const int status = call(driver, function, arguments...); status != 0)
    throw RunError("the CUDA driver's ", function, " failed with ", status, "; check nvidia-smi");
}

// The loaded library that has this function, or an empty path.
fs::path library_with(const char* function) {
  Dl_info info{};
  return ::dladdr(::dlsym(RTLD_DEFAULT, function), &info) == 0 ? fs::path() : info.dli_fname;
}

}  // namespace

CudaInfo cuda_info(int index) {
  constexpr int major_attribute = 75;
  constexpr int minor_attribute = 76;
  int device = 0;
  int major = 0;
  int minor = 0;
  std::array<char, 256> name{};
  std::array<char, 16> uuid{};
  call_driver("cuInit", 0U);
  call_driver("cuDeviceGet", &device, index);
  call_driver("cuDeviceGetName", name.data(), static_cast<int>(name.size() - 1), device);
  call_driver("cuDeviceGetUuid_v2", uuid.data(), device);
  call_driver("cuDeviceGetAttribute", &major, major_attribute, device);
  call_driver("cuDeviceGetAttribute", &minor, minor_attribute, device);
  return {name.data(), std::string(uuid.data(), uuid.size()), 10 * major + minor};
}

bool built_with_cuda() { return c10::impl::hasDeviceGuardImpl(at::kCUDA); }

CudaTargets::CudaTargets(std::string_view build_config) {
  const std::regex target(R"(code=(sm|compute)_(\d+))");
  for (std::cregex_iterator match(build_config.begin(), build_config.end(), target), end; match != end;
       ++match)
    ((*match)[1] == "sm" ? binary : ptx).push_back(std::stoi((*match)[2]));
}

CudaTargets CudaTargets::of_this_build() { return CudaTargets(at::detail::getCUDAHooks().showConfig()); }

bool CudaTargets::can_run_on(int capability) const {
  const auto is_older = [&](int target) { return target <= capability; };
  const auto is_older_of_same_major = [&](int target) {
    return is_older(target) && target / 10 == capability / 10;
  };
  return (binary.empty() && ptx.empty()) || std::ranges::any_of(binary, is_older_of_same_major) ||
         std::ranges::any_of(ptx, is_older);
}

std::string CudaTargets::describe() const {
  std::vector<std::string> names;
  names.reserve(binary.size() + ptx.size());
  for (const int target : binary) names.push_back(concat("sm_", target));
  for (const int target : ptx) names.push_back(concat("compute_", target));
  return join(names);
}

void preload_nvrtc() {
  const fs::path runtime_folder = library_with("cudaRuntimeGetVersion").parent_path();
  if (runtime_folder.empty()) return;
  // PyPI's packages for CUDA 13 share one folder, and those for CUDA 12 have one each.
  for (const fs::path& folder : {runtime_folder, runtime_folder / "../../cuda_nvrtc/lib"}) {
    for (const char* pattern : {"libnvrtc.so.*", "libnvrtc-builtins.so.*"}) {
      for (const fs::path& library : files_at(folder / pattern))
        ::dlopen(library.c_str(), RTLD_NOW | RTLD_GLOBAL);
    }
  }
}

std::string try_nvrtc() {
  preload_nvrtc();
  void* program = nullptr;
  const char* const* const none = nullptr;
  if (call(RTLD_DEFAULT, "nvrtcCreateProgram", &program, "__global__ void nothing() {}", "probe.cu", 0, none,
           none) != 0) {
    throw RunError("there is no libnvrtc beside ", library_with("cudaRuntimeGetVersion"));
  }
  const int status = call(RTLD_DEFAULT, "nvrtcCompileProgram", program, 0, none);
  call(RTLD_DEFAULT, "nvrtcDestroyProgram", &program);
  const fs::path library = library_with("nvrtcCompileProgram").lexically_normal();
  if (status != 0) throw RunError("nvrtcCompileProgram of ", library, " failed with ", status);
  return library;
}

}  // namespace skerry
