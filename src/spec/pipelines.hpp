// The parts of a RunSpec that cut its model into a pipeline. Each reads only the members before its own.
#pragma once

#include "spec/run_spec.hpp"

namespace skerry {

std::vector<int64_t> node_batches_of(const RunSpec& spec);
BlockOutline outline_of(const RunSpec& spec);
std::unique_ptr<const Cuts> cuts_of(const RunSpec& spec);
ModelChain chain_of(const RunSpec& spec);
std::vector<std::vector<Fragment>> fragments_of(const RunSpec& spec, const StrategySpec& strategy);

/// Throws InputError if the run has a pipeline and something that cannot go with one.
void require_pipeline_fit(const RunSpec& spec);

/// With a codec, the options that place the cuts change the losses.
void fix_cuts(Options& options);

}  // namespace skerry
