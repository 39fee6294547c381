#pragma once

#include "skerry/tensor.hpp"

namespace skerry {

/// A CPU tensor's values on `device`. Unlike Tensor::to, this does not make the host wait for a GPU. On the
/// CPU it returns `host` itself.
inline Tensor upload(const Tensor& host, at::Device device) {
  if (device.is_cpu()) return host;
  return host.pin_memory().to(device, host.scalar_type(), /*non_blocking=*/true);
}

}  // namespace skerry
