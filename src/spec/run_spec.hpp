#pragma once

#include <map>
#include <string>
#include <vector>

#include "data/batch_source.hpp"
#include "models/cuts.hpp"
#include "models/model_spec.hpp"
#include "spec/branch.hpp"
#include "spec/corruption.hpp"
#include "spec/idle_options.hpp"
#include "spec/inputs.hpp"
#include "spec/protocols/protocol.hpp"
#include "spec/settings.hpp"
#include "spec/stage_list.hpp"

namespace skerry {

/// What a run is, wherever it runs: its checked options and all that follows from them and from its input
/// files. Making one needs no MPI, allocates no weights and writes nothing. Nothing changes it afterwards.
class RunSpec {
  Options options_;  // first, because all the others read it

 public:
  /// `default_nodes` is what run.nodes = auto comes to. Throws InputError.
  RunSpec(const Config& config, int default_nodes);
  RunSpec(const RunSpec&) = delete;
  RunSpec& operator=(const RunSpec&) = delete;

  /// The options that depend on the launch, such as run.device, may still be "auto" here.
  const Options& options() const { return options_; }

  int64_t examples_per_step() const { return batches.global_batch(); }
  int64_t tokens_per_step() const { return examples_per_step() * batches.shape().tokens; }

  /// 0 unless the examples are tokens.
  int64_t example_tokens() const { return batches.shape().context > 0 ? batches.shape().tokens : 0; }

  Key key(std::string_view purpose) const { return run_key(settings.run.seed, purpose); }

  /// The randomness that all nodes share in one stage and step.
  Key stage_key(int stage, std::string_view purpose, int64_t step) const {
    return key("stages").fold(settings.stage_names[stage]).fold(purpose).fold(step);
  }

  /// Whether the nodes are seats, in which each round's client starts afresh.
  bool has_clients() const { return settings.cohort || batches.is_sampled(); }

  /// Whether a pipeline puts its messages through a codec.
  bool codes_messages() const { return !chain.coded_bytes.empty(); }

  bool has_plugins() const { return !settings.startup.plugins.empty(); }

  /// Who is live after the step at which this run, or one of its trunks, began.
  Membership membership_after(int64_t step) const;

  /// What all nodes start from, on the CPU. A branch may then give each its own.
  ModelState initial_state() const;

  /// What this rank's stages are built from, with their master state on `master_device`.
  StageContext stage_context(const Tensor& initial_params, at::Device master_device, int64_t length) const;

  /// Builds the stages on tensors that have no memory. It can be called before the run's length is known.
  StrategySpec rehearse_stages(int64_t length) const;

  const Settings settings;
  const int nodes;
  const int64_t first_step;  ///< the one that it starts after: 0, or where it branches
  const BatchSource batches;
  const std::optional<Population> population;  ///< if it has clients
  const ModelSpec model;
  const double step_flops;  ///< of one node
  const BlockOutline
      outline;  ///< with all the weights' uses; it has no blocks where it is not needed and costs time
  const std::unique_ptr<const Cuts> cuts;  ///< null unless something happens between the blocks
  const ModelChain chain;
  const Network network;
  const Corruption corruption;
  const Membership membership;  ///< at the first step
  const int64_t steps;  ///< the last, unless it ends at a loss or a time; very many if nothing else ends it
  const int64_t eval_examples;
  const StrategySpec strategy;
  const std::unique_ptr<const Protocol> protocol;
  const Protocol::Traits traits;
  const std::optional<Branch> branch;
  const Inputs inputs;
  const std::vector<std::string> warnings;
  const std::vector<IdleOption> idle;  ///< each command decides which of these it refuses
};

}  // namespace skerry
