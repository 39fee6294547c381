#pragma once

#include <string>

#include "skerry/model.hpp"
#include "state/replica.hpp"

namespace skerry {

/// Runs the model forward and backward in the run's precision. Nothing here waits for the device.
class ModelRunner {
 public:
  /// `precision` is a value of run.precision. The fused kernels serve only fp32 on a CPU.
  ModelRunner(const Model& model, at::Device device, const std::string& precision, bool prefers_fused);

  at::Device device() const { return device_; }
  const Kernels& kernels() const { return *kernels_; }
  bool is_fused() const;

  /// Starts a host batch on its way to the device, through pinned memory.
  Batch upload(const Batch& batch) const;

  /// Sets the replica's gradients to those of the mean loss over the batch, and returns that loss.
  /// Micro-batches count by their size, so the last may be smaller.
  Tensor backward(const Replica& replica, const Batch& batch, int64_t micro_batch, const Key& key) const;

  /// The mean loss with dropout off, and the accuracy, which is NaN unless the model gives one.
  Tensor evaluate(const ModelTensors& tensors, const Batch& batch, const Key& key) const;

 private:
  Tensor forward(Pass& pass, const Batch& batch) const;

  const Model* model_;
  const Kernels* kernels_;
  at::Device device_;
  bool bf16_;
  bool tf32_;
};

}  // namespace skerry
