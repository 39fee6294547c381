#include "comm/staging.hpp"

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace skerry {
namespace {

c10::Stream current_stream(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

}  // namespace

void Staging::pass(const Tensor& flat, Flow flow, const Transfer& transfer) {
  if (flat.numel() == 0) return;
  const std::vector<Tensor> chunks = flat.split(chunk_bytes / flat.element_size());
  if (!flat.is_cpu() && !device_aware_) {
    pass_through_pinned(chunks, flow, transfer);
    return;
  }
  if (!flat.is_cpu()) current_stream(flat.device()).synchronize();  // MPI knows nothing of streams
  for (const Tensor& chunk : chunks) transfer(chunk.data_ptr(), chunk.numel());
}

// All copies go on one stream. So when a chunk's event has passed, its buffer holds that chunk, and the
// upload that last used the buffer is over.
void Staging::pass_through_pinned(const std::vector<Tensor>& chunks, Flow flow, const Transfer& transfer) {
  const at::Device device = chunks.front().device();
  for (Tensor& buffer : pinned_) {
    if (!buffer.defined()) buffer = at::empty({chunk_bytes}, at::dtype(at::kByte).pinned_memory(true));
  }
  const auto host = [&](size_t i) {
    return pinned_[i % 2].view(chunks[i].scalar_type()).narrow(0, 0, chunks[i].numel());
  };
  std::array events{c10::Event(device.type()), c10::Event(device.type())};
  const auto fetch = [&](size_t i) {
    if (flow != Flow::receive) host(i).copy_(chunks[i], /*non_blocking=*/true);
    events[i % 2].record(current_stream(device));
  };

  fetch(0);
  for (size_t i = 0; i < chunks.size(); ++i) {
    if (i + 1 < chunks.size()) fetch(i + 1);
    events[i % 2].synchronize();
    transfer(host(i).data_ptr(), chunks[i].numel());
    if (flow != Flow::send) chunks[i].copy_(host(i), /*non_blocking=*/true);
  }
}

}  // namespace skerry
