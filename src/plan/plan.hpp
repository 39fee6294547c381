#pragma once

#include <map>
#include <string>
#include <vector>

#include "comm/placement.hpp"
#include "comm/world.hpp"
#include "data/batch_source.hpp"
#include "models/model_spec.hpp"
#include "plan/hardware.hpp"
#include "plan/settings.hpp"
#include "plan/stage_list.hpp"

namespace skerry {

/// The entry of Plan::inputs that stands for the examples themselves.
inline constexpr const char* examples_key = "data.examples";

/// Everything about a run that can be known, and checked, before memory is taken or a file is written.
/// All ranks construct it together. Throws InputError.
struct Plan {
  Plan(const Config& config, const World& world);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  int nodes() const { return placement.nodes(); }
  int64_t examples_per_step() const { return batches.batch() * nodes(); }
  int64_t tokens_per_step() const { return examples_per_step() * batches.shape().tokens; }
  Key key(std::string_view purpose) const { return run_key(settings.run.seed, purpose); }

  /// The stages, and then the engine's own "rejoin".
  std::vector<std::string> stage_names() const;

  Options options;
  Settings settings;
  Placement placement;
  Hardware hardware;
  BatchSource batches;
  ModelSpec model_spec;

  double step_flops;  ///< of one node
  Network network;
  Membership membership;  ///< at step 0
  int64_t steps;
  int64_t eval_examples;

  std::vector<SeriesInfo> series;
  std::vector<std::pair<std::string, Forecast>> forecasts;
  double node_state_bytes = 0;  ///< beside weights and gradients
  double master_state_bytes = 0;
  std::map<std::string, std::string> inputs;  ///< a fingerprint for each option that names a file
  std::vector<std::string> warnings;

 private:
  void rehearse_stages();
  void fingerprint_inputs();
  void check_ranks_agree(const World& world) const;
};

}  // namespace skerry
