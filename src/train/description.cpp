#include "train/description.hpp"

#include <torch/version.h>

#include "base/slurm.hpp"
#include "base/strings.hpp"
#include "base/tokenizer_file.hpp"
#include "base/units.hpp"
#include "comm/mpi_session.hpp"
#include "skerry/version.hpp"

namespace skerry {
namespace {

constexpr const char* model_format_version = "1";

void describe_branch(const RunSpec& spec, Metrics& metrics) {
  std::vector<std::string> starts;
  for (const auto& [stage, step] : spec.branch->state_starts()) starts.push_back(concat(stage, "@", step));
  metrics.attributes.insert({{branch_step_attribute, concat(spec.first_step)},
                             {data_position_attribute, concat(spec.batches.first_position())},
                             {keeps_nodes_attribute, spec.branch->keeps_nodes() ? "true" : "false"},
                             {state_starts_attribute, join(starts)}});
  metrics.trunk = std::make_shared<Metrics>(spec.settings.trunk->metrics());
}

}  // namespace

std::map<std::string, std::string> describe_platform(const Hardware& hardware) {
  return {
      {"processor", hardware.processor}, {"skerry_version", version}, {"libtorch_version", TORCH_VERSION}};
}

Metrics describe_run(const RunSpec& spec, const Launch& launch, const World& world, const std::string& id) {
  const Options options = resolved_options(spec, launch);
  Metrics metrics;
  metrics.attributes = describe_platform(launch.hardware);
  metrics.attributes.insert({{run_id_attribute, id},
                             {"status", "running"},
                             {"mpi_version", mpi_version()},
                             {"stages", join(spec.strategy.names())},
                             {"step_flops", format_real(spec.step_flops)},
                             {"parameters", concat(spec.model.layout().size())},
                             {"frozen_parameters", concat(spec.model.frozen_size())},
                             {"slurm_job", slurm_job()}});
  metrics.attributes[layout_attribute] = spec.model.layout_checksum();
  if (spec.example_tokens() > 0) metrics.attributes[example_tokens_attribute] = concat(spec.example_tokens());
  metrics.attributes[stage_work_attribute] = format_work(spec.strategy.work);
  if (spec.settings.failures.is_timed) metrics.attributes[timed_failures_attribute] = "true";
  metrics.attributes.merge(spec.protocol->attributes());
  if (!spec.traits.has_even_steps && spec.settings.run.has_length())
    metrics.attributes[planned_steps_attribute] = concat(spec.steps);
  if (const std::string stage = spec.strategy.unscalable_stage(); !stage.empty())
    metrics.attributes[unscalable_attribute] = stage;
  if (spec.strategy.reads_regions()) metrics.attributes[regions_attribute] = join(spec.network.placements());
  if (spec.chain.blocks() > 1 && !spec.traits.has_server)
    metrics.attributes[chain_attribute] = format_chain(spec.chain, spec.strategy.fragments);
  if (spec.branch) describe_branch(spec, metrics);
  metrics.config = format_ini(options.resolved());
  metrics.effects = format_ini(options.effects());
  metrics.inputs = format_ini(fingerprints(spec.inputs));
  metrics.links = spec.settings.network.matrix_text;
  metrics.hosts = world.hosts();
  metrics.devices = launch.hardware.device_names;
  metrics.nodes = spec.nodes;
  return metrics;
}

Metadata describe_model(const RunSpec& spec) {
  Metadata metadata{{"format", "pt"}, {"format_version", model_format_version}};
  const Data& data = spec.batches.data();
  for (const auto* notes : {&data.notes, &data.derived_notes}) metadata.insert(notes->begin(), notes->end());
  // Where the data does not say what its tokens mean, they mean what they did to the starting weights.
  const Metadata& init = spec.settings.model.init.saved().metadata;
  const bool knows_tokens = metadata.contains("alphabet") || metadata.contains("tokenizer");
  for (const std::string key : {"alphabet", "tokenizer", "tokenizer_checksum", "hugging_face_config"}) {
    if (init.contains(key) && (!knows_tokens || key == "hugging_face_config"))
      metadata.insert(*init.find(key));
  }
  for (const auto& file : init) {
    if (file.first.starts_with(model_files_prefix) ||
        (!knows_tokens && file.first.starts_with(data_files_prefix)))
      metadata.insert(file);
  }
  for (const Option& option : spec.options().declared()) {
    if (option.key.starts_with("model.") && option.files.empty() && !option.value.empty())
      metadata[option.key] = option.value;
  }
  if (spec.cuts && !spec.cuts->subspace().empty()) metadata[subspace_note] = spec.cuts->subspace();
  return metadata;
}

}  // namespace skerry
