#pragma once

#include <string>

#include "models/model_runner.hpp"
#include "spec/run_spec.hpp"

namespace skerry {

/// What trial passes on a few examples show of a model. A built-in model needs none unless it has BatchNorm.
class Rehearsal {
 public:
  /// Throws InputError if the model keeps state that no node owns.
  Rehearsal(const RunSpec& spec, const ModelState& initial, at::Device device);

  /// The fewest examples that the model can train on: 1, or 2 as with a BatchNorm of vectors.
  int64_t least_examples() const { return lone_failure_.empty() ? 1 : 2; }

  /// Whether micro-batches change no more than the rounding and the dropout masks.
  bool may_split() const { return !uses_batch_statistics_ && parts_add_up_; }

  /// Why one rank must make all of a node's passes, such as "the model has BatchNorm"; "" if none must. Like
  /// the next, it makes further passes.
  std::string reason_to_stay_whole(const ModelState& initial, at::Device device) const;

  /// Why cutting a micro-batch of that size among ranks may change more than the rounding; "" if it cannot.
  std::string reason_not_to_cut(const ModelState& initial, at::Device device, int64_t micro_batch) const;

  /// Throws InputError unless the model can train on the run's batches, in micro-batches of this size.
  void require_trainable(int64_t micro_batch) const;

  /// Throws the InputError for a batch that must stay whole, of which only `fitting` examples fit in memory.
  [[noreturn]] void refuse_whole_batch(const std::string& shortage, int64_t fitting) const;

 private:
  void try_module(const ModelRunner& runner, const Replica& replica);

  const RunSpec* spec_;
  std::string lone_failure_;  // the error of a pass on one example, if it had one
  bool uses_batch_statistics_ = false;
  bool parts_add_up_ = true;
};

}  // namespace skerry
