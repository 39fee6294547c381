#pragma once

#include "data/batch_source.hpp"
#include "launch/micro_batch.hpp"
#include "models/model_runner.hpp"
#include "spec/corruption.hpp"

namespace skerry {

/// Brings one node's batches to its device.
class BatchLoader {
 public:
  struct Loaded {
    MicroBatches micro_batches;
    int64_t examples = 0;
    int64_t tokens = 0;
  };

  BatchLoader(const BatchSource& source, int node, const ModelRunner& runner, const Corruption& corruption)
      : source_(&source), node_(node), runner_(&runner), corruption_(&corruption) {}

  /// Loads the step's batch unless it is already here. The upload does not make the host wait.
  /// In a turn, the batch is its client's.
  const Loaded& load(int64_t step, const std::optional<Turn>& turn, const MicroBatch& micro_batch) {
    if (step_ == step) return loaded_;
    const Batch host = turn ? source_->load(*turn, step) : source_->load(node_, step);
    // The example that is added to a lone one is not counted, so the totals stay those of the forecast.
    const bool is_too_small = turn && host.size() < micro_batch.least;
    const Batch trained = is_too_small ? source_->load(*turn, step, micro_batch.least) : host;
    loaded_ = {runner_->upload(trained, runner_->micro_batch_for(trained.size(), micro_batch.size),
                               micro_batch.least, micro_batch.share),
               host.size(), host.examples ? host.examples->tokens() : host.size() * source_->shape().tokens};
    for (MicroBatches::Part& part : loaded_.micro_batches.parts)
      part.batch.targets = corruption_->labels(turn ? turn->client : node_, part.batch.targets);
    step_ = step;
    return loaded_;
  }

 private:
  const BatchSource* source_;
  int node_;
  const ModelRunner* runner_;
  const Corruption* corruption_;
  int64_t step_ = 0;
  Loaded loaded_;
};

}  // namespace skerry
