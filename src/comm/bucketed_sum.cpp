#include "comm/bucketed_sum.hpp"

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <optional>

#include "comm/communicator.hpp"

namespace skerry {

struct BucketedSum::Bucket {
  int64_t offset;
  Tensor values;
  Tensor on_host;
  std::optional<c10::Event> copied{};
  std::optional<Communicator::Request> sum{};
};

BucketedSum::BucketedSum(const World& world) : world_(&world) {}
BucketedSum::~BucketedSum() = default;

void BucketedSum::begin(const Tensor& flat) {
  constexpr int64_t usual_count = 16;
  const int64_t size = std::clamp(flat.numel() / usual_count, int64_t{1} << 14U, int64_t{1} << 22U);
  if (!flat.is_cpu() && !pinned_.defined())
    pinned_ = at::empty(flat.sizes(), at::dtype(at::kFloat).pinned_memory(true));
  buckets_.clear();
  released_ = started_ = 0;
  for (int64_t end = flat.numel(); end > 0; end -= size) {
    const int64_t offset = std::max<int64_t>(0, end - size);
    buckets_.push_back(
        {offset, flat.slice(0, offset, end), (flat.is_cpu() ? flat : pinned_).slice(0, offset, end)});
  }
}

void BucketedSum::release_from(int64_t offset) {
  for (; released_ < buckets_.size() && buckets_[released_].offset >= offset; ++released_) {
    Bucket& bucket = buckets_[released_];
    const at::Device device = bucket.values.device();
    if (device.is_cpu()) continue;
    bucket.on_host.copy_(bucket.values, /*non_blocking=*/true);
    bucket.copied.emplace(device.type()).record(c10::impl::VirtualGuardImpl(device.type()).getStream(device));
  }
  start_sums(/*waits_for_device=*/false);
}

// MPI moves on only while it is being called, so each wait for the device is followed by a look at the sums.
void BucketedSum::start_sums(bool waits_for_device) {
  for (; started_ < released_; ++started_) {
    Bucket& bucket = buckets_[started_];
    if (bucket.copied && !waits_for_device && !bucket.copied->query()) break;
    if (bucket.copied) bucket.copied->synchronize();
    bucket.sum = world_->communicator_->start_sum(bucket.on_host.mutable_data_ptr<float>(),
                                                  static_cast<int>(bucket.on_host.numel()));
    bucket.sum->advance();
  }
  for (size_t i = 0; i < started_; ++i) buckets_[i].sum->advance();
}

void BucketedSum::finish() {
  release_from(0);
  start_sums(/*waits_for_device=*/true);
  for (Bucket& bucket : buckets_) {
    bucket.sum->wait();
    if (bucket.copied && world_->is_root()) bucket.values.copy_(bucket.on_host, /*non_blocking=*/true);
  }
}

}  // namespace skerry
