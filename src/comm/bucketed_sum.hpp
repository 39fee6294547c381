#pragma once

#include <memory>

#include "comm/world.hpp"
#include "skerry/tensor.hpp"

namespace skerry {

/// Sums a flat float32 tensor over the ranks, into rank 0's, while the tensor is still being filled in from
/// its end. It goes in buckets, last first, as the gradients of DDP do. The buckets are fixed, so when they
/// are released changes no bit.
///
/// It cannot hear of a failed rank, so every rank that has called begin() must also call finish().
class BucketedSum {
 public:
  explicit BucketedSum(const World& world);
  BucketedSum(const BucketedSum&) = delete;
  BucketedSum& operator=(const BucketedSum&) = delete;
  ~BucketedSum();

  void begin(const Tensor& flat);

  /// Says that the values from `offset` on are final, once the device has done the work that it has been
  /// given so far. This waits for neither the device nor the other ranks.
  void release_from(int64_t offset);

  /// Releases the rest, and waits.
  void finish();

 private:
  struct Bucket;

  void start_sums(bool waits_for_device);

  const World* world_;
  Tensor pinned_;  // a device's values pass through this
  std::vector<Bucket> buckets_;
  size_t released_ = 0;
  size_t started_ = 0;
};

}  // namespace skerry
