#pragma once

#include <cstdint>

#include "skerry/tensor.hpp"

// The stand-in's one stream. Kernels take effect at once, but a copy to or from pinned memory completes as
// late as it may: when the host waits for an event that was recorded after it, or for the whole stream.

namespace test_device {

/// `values` is what the device held when the copy was queued. Until it completes, `to` keeps its old
/// contents.
void queue_download(const at::Tensor& to, const at::Tensor& values);

/// Completing it throws if the host has changed `from` meanwhile.
void queue_upload(const at::Tensor& from);

/// The number of copies that have been queued so far, which is what an event records.
int64_t stream_position();

/// Makes the host wait until the copies before `position` are complete.
void wait_until(int64_t position);

int64_t waits_so_far();

}  // namespace test_device
