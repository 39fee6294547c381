#include "planner/caveats.hpp"

#include <algorithm>
#include <set>

#include "base/strings.hpp"
#include "base/units.hpp"

namespace skerry {
namespace {

bool has_equal_nodes(const Network& network) {
  std::set<double> speeds;
  for (int node = 0; node < network.nodes(); ++node) speeds.insert(network.slowdown(node));
  return std::ssize(speeds) < network.nodes();
}

}  // namespace

bool trains_one_model(const RunSpec& spec) {
  const auto recurs = [&](const Forecast& sync) {
    const int64_t last = std::min(sync.last_step, spec.steps);
    return sync.at.every() < int64_t{1} << 59U &&
           sync.at.count_until(last) > sync.at.count_until(spec.first_step) && sync.island_size != 1 &&
           (sync.is_between_groups || std::set(sync.groups.begin(), sync.groups.end()).size() < 2);
  };
  return spec.nodes == 1 || spec.traits.has_server ||
         std::ranges::any_of(spec.strategy.stages, [&](const StageSpec& stage) {
           return stage.is_unannounced() || std::ranges::any_of(stage.syncs, recurs);
         });
}

double least_memory_bytes(const RunSpec& spec) {
  return 4 * static_cast<double>(2 * spec.model.layout().size() + spec.model.frozen_size()) +
         spec.strategy.node_state_bytes + (spec.traits.has_server ? 0 : spec.strategy.master_state_bytes);
}

std::vector<double> stage_memory_bytes(const RunSpec& spec, const Pipeline& pipeline) {
  std::vector<HeldWeights> constants;
  constants.reserve(spec.outline.constants.size());
  for (const auto& [segments, count] : spec.outline.constants)
    constants.push_back({segments.first, segments.second, count});
  const double frozen_bytes = 4 * static_cast<double>(spec.model.frozen_size());
  std::vector<double> bytes =
      pipeline.shares_of(frozen_bytes > 0 && !constants.empty() ? constants : spec.chain.weights);
  for (int stage = 0; stage < pipeline.stages(); ++stage) {
    bytes[stage] = bytes[stage] * frozen_bytes +
                   pipeline.weight_shares()[stage] * (least_memory_bytes(spec) - frozen_bytes);
  }
  return bytes;
}

std::vector<std::string> notes_on(const RunSpec& spec, const PlanRow& row) {
  std::vector<std::string> notes;
  const NetworkSettings& network = spec.settings.network;
  if (!network.step_time_s && network.flops_per_s.empty() && network.gpus.empty())
    notes.emplace_back(concat("Each node is taken to sustain 100 TFLOP/s, with at least ",
                              format_seconds(network.least_step_time_s),
                              " for a step; network.gpu or network.flops sets the rate."));
  if (row.stack == "ideal")
    notes.emplace_back(
        "The ideal stack has no TCP window and no software costs; network.stack names a measured one.");
  if (row.fits || !row.stage_bytes.empty())
    notes.emplace_back(
        "The memory is that of the weights, the gradients and all state on the cards, with no activations "
        "and no offloading.");
  if (row.fits == false)
    notes.emplace_back(concat(
        "Warning: the model does not fit in a node's memory of ",
        format_bytes(spec.network.least_memory_bytes()),
        " where the table says so; raise network.gpus or pipeline.stages, or name a larger network.gpu."));
  if (const auto& trace = spec.settings.failures.trace;
      !trace.empty() && row.forecast.seconds > to_seconds(trace.back().time_ns))
    notes.emplace_back(
        concat("failures.trace ends after ", format_seconds(to_seconds(trace.back().time_ns)),
               ", and from then on the nodes stay as they are; for a longer run, failures.rate is the "
               "better guide."));
  if (network.step_time_s && network.parameters)
    notes.emplace_back(
        "network.step-time is taken as the step of the model with plan.parameters weights; it is not "
        "scaled.");
  if (spec.branch)
    notes.emplace_back(concat("The times start at the branch, after step ", spec.first_step, "."));
  if (!row.forecast.left_out.empty())
    notes.emplace_back(
        concat("The row of ", row.strategy, " leaves out ", join(row.forecast.left_out, " and "), "."));
  if (row.forecast.is_extrapolated && (network.jitter > 0 || spec.settings.failures.is_random()))
    notes.emplace_back(
        "A long run is scaled up from a sample of its jitter and failures, so another run.seed gives "
        "another time.");
  if (spec.traits.makes_up_for_absences && !spec.traits.model_is_mean && network.jitter == 0 &&
      has_equal_nodes(spec.network))
    notes.emplace_back(
        "With no jitter, equal nodes reach a server at the same moment in every round, which is the worst "
        "case for an asynchronous strategy; set network.jitter to let them drift apart.");
  if (const auto wanted = spec.settings.plan.utilisation) {
    notes.emplace_back(concat("The bandwidth needed is what the slowest link must have for ",
                              format_real(100 * *wanted),
                              "% of the time to be computing, if all other links grow in proportion."));
  }
  return notes;
}

}  // namespace skerry
