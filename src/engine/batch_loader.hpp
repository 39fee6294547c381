#pragma once

#include "data/batch_source.hpp"
#include "skerry/device.hpp"

namespace skerry {

/// Brings one node's batches to its device.
class BatchLoader {
 public:
  BatchLoader(const BatchSource& source, int node, at::Device device)
      : source_(&source), node_(node), device_(device) {}

  /// Loads the step's batch unless it is already here. The upload does not make the host wait.
  const Batch& load(int64_t step) {
    if (step_ == step) return batch_;
    const Batch host = source_->load(node_, step);
    batch_ = {upload(host.inputs, device_), upload(host.targets, device_)};
    step_ = step;
    return batch_;
  }

 private:
  const BatchSource* source_;
  int node_;
  at::Device device_;
  int64_t step_ = 0;
  Batch batch_;
};

}  // namespace skerry
