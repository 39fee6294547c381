#include "spec/run_spec.hpp"

#include <algorithm>
#include <cmath>

#include "base/python_bridge.hpp"
#include "base/registry.hpp"
#include "base/strings.hpp"
#include "base/units.hpp"
#include "spec/catalogue.hpp"
#include "spec/conditions.hpp"
#include "spec/flops.hpp"
#include "spec/length.hpp"
#include "spec/pipelines.hpp"

namespace skerry {
namespace {

int count_nodes(const RunSettings& run, int default_nodes) {
  return static_cast<int>(run.section.resolve("nodes", run.nodes.value_or(default_nodes)));
}

double count_step_flops(const RunSpec& spec) {
  if (!spec.model.has_model())
    throw InputError("model.factory is not set; name a function, such as my.py:make");
  if (spec.model.module() == nullptr && !spec.batches.gives_pairs()) {
    throw InputError(
        "model.kind is ", spec.settings.model.kind,
        ", which needs examples that are pairs (input, target), with a language model's targets "
        "already shifted; return such pairs from data.factory or data.collate, or use a Python model");
  }
  if (spec.model.layout().size() == 0) throw InputError("the model has no weights to train");
  return count_node_flops(spec.model, spec.batches, spec.settings, spec.nodes);
}

// An edit to a factory's file, or another partition, does not make the data new, and starting over would
// replay it.
int64_t position_in(const Trunk& trunk, const BatchSource& batches, const Options& options) {
  const std::vector<std::string> before = split(trunk.input(examples_key), '-');
  const std::vector<std::string> now = split(probe_examples(batches), '-');
  const Option* files = options.find("data.train");
  const bool has_same_files =
      files != nullptr &&
      Input(files->files, whole_file_limit(files->files)).has_fingerprint(trunk.input("data.train"));
  const bool is_shared_anew = trunk.option("data.partition") != "iid" || batches.data().train.size() > 1;
  const bool has_same_examples =
      before.front() == now.front() && (before.back() == now.back() || (files == nullptr && is_shared_anew));
  return has_same_files || has_same_examples ? data_position(trunk.metrics()) : 0;
}

int count_clients(const RunSpec& spec) {
  const std::optional<ClientSettings>& clients = spec.settings.clients;
  const int64_t count = clients ? clients->count.value_or(spec.nodes) : spec.nodes;
  if (count < spec.nodes)
    clients->section.refuse(
        "count", concat("must be at least the ", spec.nodes, " that take part in a round, got ", count,
                        "; raise it, or lower run.nodes"));
  return static_cast<int>(clients ? clients->section.resolve("count", count) : count);
}

std::optional<Population> population_of(const RunSpec& spec) {
  if (!spec.has_clients()) return std::nullopt;
  return Population(*spec.settings.clients, spec.nodes, spec.key("clients"),
                    [&](int client) { return spec.batches.examples_of(client); });
}

BatchSource open_batches(const RunSpec& spec, Options& options) {
  const Settings& settings = spec.settings;
  has_twin_generators() = settings.run.has_twin_generators;  // before any of the user's code draws
  const Owners owners{spec.nodes, count_clients(spec), settings.cohort && settings.cohort->epochs};
  BatchSource batches(settings.data, options, owners, spec.key("order"),
                      settings.model.init.saved().metadata);
  if (settings.trunk) batches.start_after(spec.first_step, position_in(*settings.trunk, batches, options));
  return batches;
}

int64_t count_eval_examples(const RunSpec& spec) {
  const int64_t present = spec.batches.val_examples();
  const auto& wanted = spec.settings.eval.examples;
  if (present == 0 && wanted != 0) {
    throw InputError(
        "the validation data is too short for one example; give a longer data.val, raise data.val-fraction, "
        "or set eval.examples to 0");
  }
  if (wanted == 0 && spec.settings.run.stop_at_loss)
    throw InputError("run.stop-at-loss needs evaluations; set eval.examples above 0");
  return std::min(wanted.value_or(present), present);
}

StrategySpec rehearse_strategy(const RunSpec& spec) {
  StrategySpec strategy = spec.rehearse_stages(spec.steps);
  if (strategy.outer_schedule && !spec.settings.run.has_length())
    strategy.outer_schedule->require_no_length();
  spec.settings.schedule.require_no_leap(spec.steps);
  if (strategy.outer_schedule) strategy.outer_schedule->require_no_leap(spec.steps);
  for (const StageSpec& stage : strategy.stages) {
    if (stage.reads_length && !spec.settings.run.has_length())
      throw InputError("the stage ", stage.name,
                       " needs the run's length; set run.steps, run.epochs or run.tokens too");
  }
  if (spec.network.bits(1) != 8) require_scalable(strategy.unscalable_stage());
  // Only now has every component read its options.
  if (!spec.options().unread().empty()) require_known_options(spec.options());
  return strategy;
}

std::unique_ptr<const Protocol> fitting_protocol(const RunSpec& spec) {
  std::unique_ptr<const Protocol> protocol = Protocol::of(spec, spec.strategy);
  if (spec.batches.is_sampled() && !spec.batches.weights().are_equal())
    spec.settings.data.section.refuse(
        "batch", "differs between nodes, but any node may train any client; give one batch");
  require_pipeline_fit(spec);
  protocol->require_fit();
  return protocol;
}

// One plug-in often serves a whole study, and editing it must not make other runs of the arms that do not use
// it. A plug-in that adds no keyword, or that may have added the device, is there for what it does when it
// loads.
Options& with_plugins_effect(Options& options, const Settings& settings) {
  // Python code can reach whatever a plug-in has changed in the interpreter.
  const auto is_python = [](const Option& option) {
    return option.type == "file.py:function" && !option.files.empty();
  };
  const auto is_unused = [&](const fs::path& plugin) {
    const std::set<std::string>& keywords = plugin_keywords()[plugin];
    const auto is_its = [&](const std::string& word) { return keywords.contains(word); };
    return !keywords.empty() && std::ranges::none_of(settings.stage_names, is_its) &&
           std::ranges::none_of(options.declared(), is_its, &Option::value);
  };
  std::vector<fs::path> used = settings.startup.plugins;
  if (used.empty() || std::ranges::any_of(options.declared(), is_python) ||
      c10::is_privateuse1_backend_registered())
    return options;
  std::erase_if(used, is_unused);
  if (used.empty()) {
    options.set_effect("run.plugin", Effect::unused);
  } else {
    options.resolve("run.plugin", options.find("run.plugin")->value, used);
  }
  return options;
}

Inputs with_trunk(Inputs inputs, const std::optional<Trunk>& trunk) {
  if (trunk) inputs["run.from"].fingerprint = trunk->checkpoint().fingerprint();
  return inputs;
}

std::vector<IdleOption> idle_options_of(const RunSpec& spec) {
  declare_conditions(spec);
  return find_idle_options(spec.options());
}

std::vector<std::string> collect_warnings(const RunSpec& spec) {
  std::vector<std::string> warnings = spec.strategy.warnings;
  for (const auto* more : {&spec.batches.data().warnings, &spec.model.warnings()})
    warnings.insert(warnings.end(), more->begin(), more->end());
  for (const int64_t step : spec.settings.checkpoint.at) {
    if (step > spec.steps)
      warnings.push_back(
          concat("checkpoint.at names step ", step, ", but the run ends at step ", spec.steps));
  }
  return warnings;
}

}  // namespace

// The helpers that are given *this read only the members above their own.
RunSpec::RunSpec(const Config& config, int default_nodes)
    : options_(checked_options(config)),
      settings(options_),
      nodes(count_nodes(settings.run, default_nodes)),
      first_step(settings.trunk ? settings.trunk->step() : 0),
      batches(open_batches(*this, options_)),
      population(population_of(*this)),
      model(settings.model.kind, options_, batches.shape(), settings.model.init,
            run_key(settings.trunk ? settings.trunk->first_seed() : settings.run.seed, "weights")),
      step_flops(count_step_flops(*this)),
      outline(outline_of(*this)),
      cuts(cuts_of(*this)),
      chain(chain_of(*this)),
      network(settings.network, population ? population->count() : nodes,
              {step_flops, model.layout().size(), batches.weights(), nodes, example_tokens(),
               examples_per_step(), chain, node_batches_of(*this)},
              key("jitter")),
      corruption(settings.failures, network, batches),
      membership(membership_after(first_step)),
      steps(count_steps(*this)),
      eval_examples(count_eval_examples(*this)),
      strategy(rehearse_strategy(*this)),
      protocol(fitting_protocol(*this)),
      traits(protocol->traits()),
      branch(settings.trunk ? std::optional<Branch>(std::in_place, *this) : std::nullopt),
      inputs(with_trunk(find_inputs(with_plugins_effect(options_, settings), batches), settings.trunk)),
      warnings(collect_warnings(*this)),
      idle(idle_options_of(*this)) {
  // This checks that every client can reach the server.
  for (int client = 0; population && client < population->count(); ++client) {
    network.from_client(client);
    network.to_client(client);
  }
  if (traits.network_decides_losses) {
    for (const Option& option : options_.declared()) {
      if (is_network_key(option.key) && !is_price_key(option.key) && !option.unmet)
        options_.set_effect(option.key, Effect::training);
    }
  }
  if (strategy.reads_regions() || settings.failures.go_by_region()) {
    options_.set_effect("network.regions", Effect::training);
    if (!settings.network.pipeline.regions.empty()) options_.set_effect("pipeline.regions", Effect::training);
  }
  // A matrix names and numbers the regions.
  if (settings.failures.go_by_region() && !settings.network.matrix.empty())
    options_.set_effect("network.matrix", Effect::training);
  if (codes_messages()) fix_cuts(options_);
  options_.freeze();
}

Membership RunSpec::membership_after(int64_t step) const {
  Membership later(settings.failures, network, key("failures"));
  const Metrics* trunk = settings.trunk ? &settings.trunk->metrics() : nullptr;
  while (trunk != nullptr && Position(*trunk).step != step) trunk = trunk->trunk.get();
  later.start_at(step, trunk != nullptr && settings.failures.is_timed ? mean_time_spent(*trunk).now_ns() : 0);
  return later;
}

ModelState RunSpec::initial_state() const {
  return settings.trunk ? settings.trunk->checkpoint().model() : model.initial_state();
}

StrategySpec RunSpec::rehearse_stages(int64_t length) const {
  StageContext context = stage_context(at::empty({model.layout().size()}, at::kMeta), at::kMeta, length);
  StrategySpec rehearsed = rehearse(settings.stage_names, context);
  rehearsed.fragments = fragments_of(*this, rehearsed);
  return rehearsed;
}

StageContext RunSpec::stage_context(const Tensor& initial_params, at::Device master_device,
                                    int64_t length) const {
  StageContext context{
      settings.run.section, &model.layout(),           batches.shares(), length,
      initial_params,       NamedState(master_device), key("setup"),     model.module() != nullptr};
  context.first_step = first_step;
  context.has_corrupt_nodes = corruption.changes_messages();
  context.replaces_nodes = settings.failures.replaces;
  context.trunk = settings.trunk ? &*settings.trunk : nullptr;
  context.inner_lr = settings.lr;
  context.cohort = settings.cohort;
  context.batches = batches.weights();
  context.clients = population ? population->count() : 0;
  context.regions = network.placements();
  for (const auto& [name, description, entries] : model.declared_series())
    declare_series(context.series,
                   {"model", name, SeriesType::real, description, /*is_per_node=*/true, entries});
  return context;
}

}  // namespace skerry
