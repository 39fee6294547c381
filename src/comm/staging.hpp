#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include "skerry/tensor.hpp"

namespace skerry {

/// Gets a tensor's memory to where MPI can use it, and back.
class Staging {
 public:
  enum class Flow : uint8_t { send, receive, both };
  using Transfer = std::function<void(void* data, int64_t count)>;

  static constexpr int64_t chunk_bytes = int64_t{16} << 20U;

  /// With `device_aware`, MPI is trusted with device pointers.
  explicit Staging(bool device_aware) : device_aware_(device_aware) {}

  /// Calls `transfer` on consecutive chunks of a flat tensor. Device memory passes through two reused
  /// pinned buffers, so that one chunk is copied while MPI works on the other.
  void pass(const Tensor& flat, Flow flow, const Transfer& transfer);

 private:
  void pass_through_pinned(const std::vector<Tensor>& chunks, Flow flow, const Transfer& transfer);

  bool device_aware_;
  std::array<Tensor, 2> pinned_;
};

}  // namespace skerry
