#include "spec/conditions.hpp"

#include <algorithm>

#include "spec/run_spec.hpp"

namespace skerry {
namespace {

// Asking for no evaluations is always honoured.
void declare_measurements(const Settings& settings) {
  const Section& eval = settings.eval.section;
  const Condition evaluates{settings.eval.examples != 0, "eval.examples", "is above 0"};
  if (settings.eval.every.steps > 0) {
    eval.used_only_if({"every"}, evaluates);
    eval.used_only_if({"every"},
                      {!settings.cohort || !settings.cohort->eval_rounds, "eval.rounds", "is none"});
  }
  eval.used_only_if({"rounds"}, evaluates);
  if (settings.eval.keeps_matrices) {
    eval.sibling("correlation")
        .used_only_if({"matrices"},
                      {settings.eval.correlation_every.steps > 0, "correlation.every", "is above 0"});
  }
  if (!settings.clients) return;
  if (settings.clients->evaluated != 0) eval.used_only_if({"clients"}, evaluates);
  eval.used_only_if({"client-examples"}, {settings.clients->evaluated != 0, "eval.clients", "is above 0"});
}

void declare_clients(const RunSpec& spec) {
  const ClientSettings& clients = *spec.settings.clients;
  clients.section.used_only_if({"stragglers"}, {clients.deadline_s > 0, "clients.deadline", "is set"});
  clients.section.used_only_if({"sampling"},
                               {spec.batches.is_sampled(), "clients.count", "is above run.nodes"});
}

}  // namespace

void declare_conditions(const RunSpec& spec) {
  const Settings& settings = spec.settings;
  spec.network.declare_conditions(settings.network, {spec.traits.servers, !spec.traits.has_server,
                                                     spec.strategy.reads_regions(), spec.strategy.work});
  settings.failures.section.used_only_if(
      {"region-rate"}, {spec.network.regions() > 1, "network.regions", "names several regions"});
  const bool may_send = spec.strategy.server ||
                        (spec.nodes > 1 && !std::ranges::all_of(spec.strategy.stages, &StageSpec::is_silent));
  settings.failures.section.used_only_if({"corrupt"}, {may_send || !spec.corruption.changes_messages(),
                                                       "strategy.kind", "has the nodes send something"});
  declare_measurements(settings);
  if (settings.clients) declare_clients(spec);
  settings.run.section.used_only_if({"devices", "cuda-aware", "deterministic"},
                                    {settings.run.device != "cpu", "run.device", "is a GPU"});
  if (settings.run.precision == "tf32")
    settings.run.section.used_only_if({"precision"},
                                      {settings.run.device != "cpu", "run.device", "is a GPU"});
  settings.run.section.used_only_if({"kernels"},
                                    {spec.model.module() == nullptr, "model.kind", "is a built-in model"});
  const auto is_python = [](const Option& option) {
    return option.type == "file.py:function" && !option.files.empty();
  };
  settings.run.section.used_only_if(
      {"twin-generators"}, {spec.has_plugins() || std::ranges::any_of(spec.options().declared(), is_python),
                            "data.factory", "or other Python code is given"});
  settings.plan.section.used_only_if({"utilisation", "rows", "ladder"},
                                     {false, "the command", "is skerry plan"});
}

}  // namespace skerry
