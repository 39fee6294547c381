#pragma once

#include <functional>
#include <string>
#include <vector>

#include "models/cuts.hpp"
#include "models/gradient_watch.hpp"
#include "models/module.hpp"
#include "models/pass_sums.hpp"
#include "skerry/model.hpp"
#include "state/replica.hpp"

namespace skerry {

/// Which share of each batch a rank takes, as one member of a team.
struct Share {
  int member = 0;
  int members = 1;
  bool cuts_micro_batches = false;  ///< otherwise they are dealt out whole
};

/// A rank's share of a batch on the device, cut into micro-batches.
struct MicroBatches {
  struct Part {
    Batch batch;
    int64_t start;  ///< its micro-batch's place in the batch
    Portion portion;
    double weight;  ///< see Model::loss_weight()
  };

  std::vector<Part> parts;
  int64_t count = 0;  ///< of all the members' parts, like the next
  double weight = 0;  ///< 0 if no target is scored
};

/// Runs the model forward and backward in the run's precision. Nothing here waits for the device.
class ModelRunner {
 public:
  /// `precision` is a value of run.precision. The fused kernels serve only a CPU. `cuts` must outlive this.
  ModelRunner(const Model& model, at::Device device, const std::string& precision, bool prefers_fused,
              const Cuts* cuts = nullptr);

  at::Device device() const { return device_; }
  const Kernels& kernels() const { return *kernels_; }
  bool is_fused() const;

  /// The micro-batch for a batch of that size: the pipeline's if a codec acts on those, or else `usual`.
  int64_t micro_batch_for(int64_t batch, int64_t usual) const {
    return cuts_ != nullptr ? cuts_->message_examples(batch).value_or(usual) : usual;
  }

  /// Null unless the model is Python's.
  const Module* module() const { return module_; }

  /// Starts a host batch on its way to the device, through pinned memory. The last micro-batch may be
  /// smaller. If it would have fewer examples than `least`, they join the one before.
  MicroBatches upload(const Batch& batch, int64_t micro_batch, int64_t least = 1,
                      const Share& share = {}) const;

  /// Sets the replica's gradients to those of the mean loss over the batch, and returns that loss. What the
  /// model records goes to `sink`.
  Tensor backward(const Replica& replica, const MicroBatches& batch, const Key& key,
                  SeriesSink* sink = nullptr) const;

  /// The same for one share of a batch, whose sums and gradients are still to be added to the others'.
  PassSums backward_parts(const Replica& replica, const MicroBatches& batch, const Key& key,
                          const OnFinalGradients& on_final) const;

  /// Whether a pass on this host batch, or collating it, draws random numbers other than through
  /// Pass::dropout(). Such draws would change if a micro-batch were cut.
  bool draws_by_itself(const Replica& replica, const Batch& batch) const;

  /// For a host batch with dropout off, four numbers in float64: the mean loss, its weight, the accuracy and
  /// its weight. The accuracy is NaN unless the model gives one.
  Tensor evaluate(const ModelTensors& tensors, const Batch& batch, const Key& key) const;

  /// Calls `work` in the run's precision.
  void with_pass(const ModelTensors& tensors, const std::function<void(Pass&)>& work) const;

 private:
  static Key generator_key(const Pass& pass);
  Batch to_device(const Batch& batch) const;
  Tensor forward(Pass& pass, const Batch& batch, bool weighs) const;

  const Model* model_;
  const Module* module_;
  const Kernels* kernels_;
  const Cuts* cuts_;
  at::Device device_;
  bool bf16_;
  bool tf32_;
};

}  // namespace skerry
