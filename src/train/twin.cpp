#include "train/twin.hpp"

#include <algorithm>
#include <ranges>

#include "base/host_memory.hpp"
#include "base/strings.hpp"
#include "base/units.hpp"
#include "io/checkpoint_store.hpp"
#include "io/former_defaults.hpp"
#include "measure/timeline.hpp"
#include "train/description.hpp"

namespace skerry {
namespace {

// The rows of the twin, under this run's description and with this run's times.
Metrics retimed(Metrics own, Metrics twin, const Network& network) {
  own.attributes.erase("status");
  twin.attributes.erase(chain_attribute);
  own.attributes.merge(twin.attributes);
  own.hosts = std::move(twin.hosts);
  own.devices = std::move(twin.devices);
  own.columns = std::move(twin.columns);
  forget_network(own);
  Timeline::of(own, network);
  return own;
}

// Retiming holds all the rows a few times over, where training would have moved them to the history.
bool fits_in_memory(const Metrics& last_rows) {
  double bytes = 0;
  for (const auto& [path, column] : last_rows.columns) {
    if (!path.starts_with("correlation/"))
      bytes += 8 * last_rows.last("train/step").value_or(0) * static_cast<double>(last_rows.row_size(column));
  }
  return 16 * bytes < available_host_bytes();
}

// Those that the run has already stay, since a branch may have begun from one.
void copy_checkpoints(const CheckpointStore& from, const Metrics& description, const RunSpec& spec) {
  const CheckpointStore to(spec.settings.run.out / checkpoints_folder);
  const std::vector<int64_t> own = to.steps();
  const std::vector<int64_t> steps = from.steps();
  for (const int64_t step : std::views::reverse(steps)) {
    if (!own.empty() && step <= own.front()) continue;
    to.begin(step);
    CheckpointStore::Checksums sums = from.manifest(step);
    std::erase_if(sums,
                  [](const auto& file) { return fs::path(file.first).parent_path() == history_folder; });
    for (const auto& [name, sum] : sums) {
      if (name != metrics_file) link_or_copy(from.folder(step) / name, to.draft(step) / name);
    }
    const Metrics rows = read_checked_metrics(from.folder(step) / metrics_file, Keep::all);
    sums[metrics_file] = write_atomically(to.draft(step) / metrics_file,
                                          encode_metrics(retimed(description, rows, spec.network)));
    to.commit(step, sums, spec.settings.checkpoint.keep, from.kind(step));
  }
}

// Someone may have deleted checkpoints that training would leave.
bool is_whole(const CheckpointStore& store, const Metrics& twin, const RunSpec& spec) {
  const auto last_step = static_cast<int64_t>(twin.last("train/step").value_or(0));
  const std::string status = twin.attribute("status");
  const std::vector<int64_t> steps = store.steps();
  std::vector<int64_t> due = spec.settings.checkpoint.at;
  std::erase_if(due, [&](int64_t step) { return step <= spec.first_step || step >= last_step; });
  if (status == "stopped" || (status == "finished" && (spec.settings.checkpoint.keeps_final ||
                                                       spec.settings.checkpoint.is_kept_at(last_step))))
    due.push_back(last_step);
  if (std::ranges::any_of(due, [&](int64_t step) { return std::ranges::count(steps, step) == 0; }))
    return false;
  try {
    for (const int64_t step : steps) {
      const CheckpointStore::Checksums sums = store.manifest(step);
      for (const auto& [name, sum] : sums) store.verify(step, sums, name);
    }
    return true;
  } catch (const RunError&) {
    return false;
  }
}

}  // namespace

std::string training_key(const Metrics& description) {
  if (!description.network_effect().empty() ||
      parse_seconds(description.option("run.stop-at-time")).value_or(0) > 0)
    return "";
  const Config effects = parse_saved_ini(description.effects, metrics_file);
  Key key(0);
  for (const std::string* text : {&description.config, &description.inputs}) {
    for (const auto& [name, setting] : parse_saved_ini(*text, metrics_file)) {
      const bool is_unused = text_in(effects, name) == effect_name(Effect::unused);
      const bool is_timing = is_network_key(name) && text_in(effects, name) != effect_name(Effect::training);
      if (!is_timing && !is_unused && name != "run.out" && name != "run.from")
        key = key.fold(name).fold(setting.text);
    }
  }
  for (const char* name : {regions_attribute, branch_step_attribute, former_defaults_attribute, "processor",
                           "skerry_version", "libtorch_version"})
    key = key.fold(description.attribute(name));
  return concat(std::hex, key.bits());
}

std::optional<Metrics> copy_twin(const fs::path& source, const RunSpec& spec, Launch launch,
                                 const World& world, RunFolder& folder, const std::string& id, bool is_new) {
  const Metrics twin = read_metrics(source / metrics_file, Keep::last);
  launch.threads = parse_integer(twin.option("run.threads")).value_or(0);
  launch.micro_batch.size = parse_integer(twin.option("data.micro-batch")).value_or(0);
  Metrics description = describe_run(spec, launch, world, id);
  const fs::path& out = spec.settings.run.out;
  const CheckpointStore checkpoints(source / checkpoints_folder);
  const std::vector<int64_t> own = CheckpointStore(out / checkpoints_folder).steps();
  const std::string status = twin.attribute("status");
  const auto last_step = static_cast<int64_t>(twin.last("train/step").value_or(0));
  if (training_key(description).empty() || training_key(description) != training_key(twin) ||
      (!is_new && !own.empty() && own.front() > last_step) || !fits_in_memory(twin) ||
      !is_whole(checkpoints, twin, spec) || (status == "finished" && !fs::exists(source / model_file)))
    return std::nullopt;

  // The copy has all its rows in itself, so it must not refer to its trunk's history.
  if (!description.history_files().empty()) {
    description.trunk = std::make_shared<Metrics>(
        read_checked_metrics(spec.settings.trunk->checkpoint().folder() / metrics_file, Keep::all));
  }
  Metrics metrics = retimed(description, read_metrics(source / metrics_file), spec.network);
  if (is_new) folder.clear();
  folder.claim(id, description.config);
  if (spec.settings.trunk) spec.settings.trunk->checkpoint().pin();
  // As in training, a run that is cut short here has a status that lets it go on.
  metrics.attributes["status"] = "running";
  folder.publish(metrics);
  folder.remove_model();
  copy_checkpoints(checkpoints, description, spec);
  if (status != "stopped") CheckpointStore(out / checkpoints_folder).remove_interim();
  // Users edit their weights, so two runs must not share the file.
  if (status == "finished") write_atomically(out / model_file, MappedFile(source / model_file).bytes());
  metrics.attributes["status"] = status;
  folder.publish(metrics);
  return metrics;
}

}  // namespace skerry
