#include "launch/hardware.hpp"

#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <c10/core/AutogradState.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <sched.h>

#include <algorithm>
#include <cstdlib>

#include "base/host_memory.hpp"
#include "base/python_bridge.hpp"
#include "base/units.hpp"
#include "comm/device_aware.hpp"
#include "kernels/device_state.hpp"
#include "launch/cpu_allocator.hpp"
#include "launch/cuda_info.hpp"

namespace skerry {
namespace {

int64_t device_count(at::DeviceType type) {
  if (type == at::kCUDA && !built_with_cuda()) return 0;
  return c10::impl::VirtualGuardImpl(type).deviceCount();
}

std::string why_no_gpu() { return built_with_cuda() ? "no GPU is visible" : "this build has no CUDA"; }

// By host name, since MPI_Comm_split_type has shipped broken.
int64_t local_rank(const World& world) {
  return std::count(world.hosts().begin(), world.hosts().begin() + world.rank(), world.hosts()[world.rank()]);
}

at::Device choose_device(const RunSettings& run, const World& world) {
  if (run.device == "cpu" || (run.device == "auto" && device_count(at::kCUDA) == 0)) return at::kCPU;
  const at::DeviceType type = run.device == "auto" || run.device == "cuda" ? at::kCUDA : at::kPrivateUse1;
  const int64_t count = device_count(type);
  if (count == 0) {
    run.section.refuse(
        "device", concat("is ", run.device, ", but ", why_no_gpu(), "; ",
                         built_with_cuda() ? "ask the scheduler for one" : "build with SKERRY_VARIANT=cuda",
                         ", or set run.device to cpu"));
  }
  for (const int64_t number : run.devices) {
    if (number >= count) {
      run.section.refuse("devices",
                         concat("names device ", number, ", but this host has only 0 to ", count - 1));
    }
  }
  const int64_t turn = local_rank(world);
  return {type, static_cast<c10::DeviceIndex>(
                    run.devices.empty() ? turn % count : run.devices[turn % std::ssize(run.devices)])};
}

// LibTorch would say "no kernel image is available", and only in the first step.
void require_supported(const CudaInfo& card, const RunSettings& run) {
  const CudaTargets targets = CudaTargets::of_this_build();
  if (targets.can_run_on(card.capability)) return;
  run.section.refuse("device",
                     concat("is ", run.device, ", but this LibTorch has code for ", targets.describe(),
                            " and the ", card.name, " is sm_", card.capability,
                            "; use another GPU, or build against a PyTorch that supports this one"));
}

std::vector<int> allowed_cores() {
  cpu_set_t mask;
  if (::sched_getaffinity(0, sizeof mask, &mask) != 0) return {0};
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &mask)) cores.push_back(core);
  }
  return cores;
}

int64_t spare_threads(const World& world) {
  const std::vector<int> own = allowed_cores();
  const std::vector<std::vector<int>> all = world.all_gather(own);
  int64_t ranks_on_these_cores = 0;
  for (int rank = 0; rank < world.size(); ++rank) {
    const bool overlaps = std::ranges::find_first_of(own, all[rank]) != own.end();
    if (overlaps && world.hosts()[rank] == world.hosts()[world.rank()]) ++ranks_on_these_cores;
  }
  int64_t threads = std::ssize(own) / ranks_on_these_cores;
  if (const char* limit = std::getenv("OMP_NUM_THREADS"))
    threads = std::min(threads, parse_integer(limit).value_or(threads));
  return std::max<int64_t>(std::ranges::min(world.all_gather(threads)), 1);
}

}  // namespace

Hardware choose_hardware(const RunSettings& run, const World& world) {
  Hardware hardware;
  const at::Device device = hardware.device = choose_device(run, world);
  if (run.device == "auto")
    hardware.reason = device.is_cpu() ? "auto: " + why_no_gpu() : "auto: a GPU is visible";

  const CudaInfo info = device.is_cuda() ? cuda_info(device.index()) : CudaInfo{"", device.str()};
  if (device.is_cuda()) require_supported(info, run);
  hardware.emulates_bf16 = device.is_cuda() && info.capability < 80;
  hardware.processor = device.is_cuda() ? info.name : at::get_cpu_capability();
  const std::string memory = world.hosts()[world.rank()] + info.uuid;
  const std::string name = device.str() + (info.name.empty() ? "" : " " + info.name);
  const std::vector<at::DeviceType> types = world.all_gather(device.type());
  const std::vector<std::string> memories = world.all_gather(memory);
  hardware.device_names = world.all_gather(name);
  for (int rank = 0; rank < world.size(); ++rank) {
    if (types[rank] != device.type()) {
      run.section.refuse("device",
                         concat("is auto, and only one of ", world.hosts()[world.rank()], " and ",
                                world.hosts()[rank], " has a GPU; set it to cpu, or use other hosts"));
    }
    if (memories[rank] == memory) hardware.sharers.push_back(rank);
  }
  hardware.spare_threads = spare_threads(world);
  return hardware;
}

Hardware Hardware::among(const std::vector<int>& ranks) const {
  Hardware part = *this;
  part.device_names.clear();
  part.sharers.clear();
  for (const int rank : ranks) {
    if (std::ranges::binary_search(sharers, rank))
      part.sharers.push_back(static_cast<int>(part.device_names.size()));
    part.device_names.push_back(device_names[rank]);
  }
  return part;
}

Hardware share_hardware(const RunSettings& run, const World& world, const std::vector<int>& lane) {
  const Hardware whole = choose_hardware(run, world);
  activate(whole, run, /*threads=*/1, world);
  release_cached_memory(whole.device);
  world.barrier();
  Hardware part = whole.among(lane);
  part.memory_limit = available_bytes(whole.device) * static_cast<double>(part.sharers.size()) /
                      static_cast<double>(whole.sharers.size());
  return part;
}

void release_cached_memory(at::Device device) {
  release_freed_memory();
  if (!device.is_cpu()) c10::getDeviceAllocator(device.type())->emptyCache();
}

double available_bytes(at::Device device) {
  if (device.is_cpu()) return available_host_bytes();
  return static_cast<double>(c10::getDeviceAllocator(device.type())->getMemoryInfo(device.index()).first);
}

void activate(const Hardware& hardware, const RunSettings& run, int64_t threads, const World& world) {
  at::set_num_threads(static_cast<int>(threads));
  at::Context& context = at::globalContext();
  context.setDeterministicAlgorithms(run.deterministic && !hardware.device.is_cpu(), /*warn_only=*/false);
  set_compute_device(hardware.device);
  if (hardware.device.is_cpu()) {
    keep_freed_memory();
    use_own_cpu_allocator();
    return;
  }
  if (run.deterministic) ::setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
  context.setDeterministicFillUninitializedMemory(false);
  // Autograd's threads for devices cannot be started again once Python has brought its own engine.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  allow_tf32(false);
  if (hardware.device.is_cuda()) preload_nvrtc();
  context.lazyInitDevice(hardware.device.type());
  c10::impl::VirtualGuardImpl(hardware.device.type()).setDevice(hardware.device);
  // A GPU makes its context, which takes memory, only when it first computes.
  at::zeros({1}, hardware.device).item();
  if (is_python_started()) python_bridge().start_device(hardware.device.str());
  if (run.cuda_aware && world.size() > 1) require_device_aware_mpi(world, hardware.device);
}

}  // namespace skerry
