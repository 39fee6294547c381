#include "measure/stored_network.hpp"

#include <numeric>

#include "base/units.hpp"
#include "io/former_defaults.hpp"
#include "spec/settings.hpp"
#include "spec/stage_list.hpp"

namespace skerry {

Network network_of(const Metrics& metrics, const NetworkSettings& settings) {
  const std::vector<int64_t> batches = metrics.batches();
  const Workload workload{parse_real(metrics.attribute("step_flops")).value_or(0),
                          parse_integer(metrics.attribute("parameters")).value_or(1),
                          NodeWeights(batches),
                          metrics.nodes,
                          parse_integer(metrics.attribute(example_tokens_attribute)).value_or(0),
                          std::reduce(batches.begin(), batches.end()),
                          parse_chain(settings.pipeline.stages > 1 ? metrics.attribute(chain_attribute) : ""),
                          batches};
  if (settings.pipeline.stages > 1 && metrics.attribute(chain_attribute).empty())
    throw InputError(
        "this run has not stored its model's blocks, which a pipeline needs; train it with pipeline.stages");
  if (settings.parameters && metrics.attribute("parameters").empty())
    throw InputError("this run does not state its model's size, which plan.parameters needs; train it again");
  if (settings.parameters && settings.parameters != workload.parameters)
    require_scalable(metrics.attribute(unscalable_attribute));
  return {settings, metrics.clients(), workload,
          run_key(parse_integer(metrics.option("run.seed")).value_or(0), "jitter")};
}

Network network_of(const Metrics& metrics) {
  Options options(stored_options(metrics));
  return network_of(metrics, NetworkSettings(options, metrics.links));
}

}  // namespace skerry
