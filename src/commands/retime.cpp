#include "commands/retime.hpp"

#include <ranges>

#include "base/file_sets.hpp"
#include "base/strings.hpp"
#include "base/units.hpp"
#include "folder/run_folder.hpp"
#include "io/former_defaults.hpp"
#include "measure/stored_network.hpp"
#include "measure/summary.hpp"
#include "measure/timeline.hpp"
#include "network/failure_settings.hpp"
#include "spec/idle_options.hpp"
#include "spec/pipelines.hpp"

namespace skerry {
namespace {

constexpr const char* matrix_key = "network.matrix";

void require_network_keys(const Config& changes) {
  Options blank;
  const NetworkSettings settings(blank);
  std::vector<std::string> known{"run.out", "network.preset"};
  for (const Option& option : blank.declared()) known.push_back(option.key);
  for (const auto& [key, setting] : changes) {
    if (std::ranges::find(known, key) != known.end()) continue;
    throw InputError(place_prefix(&setting),
                     "retime takes the [network] options, those of [pipeline] but its codec, plan.parameters "
                     "and run.out, got ",
                     key, is_network_key(key) ? suggestion(key, known) : "; anything else needs a new run");
  }
}

// INI text with its [network] part replaced.
std::string with_network(const std::string& text, std::map<std::string, std::string> values) {
  for (const auto& [key, setting] : parse_saved_ini(text, metrics_file)) {
    if (!is_network_key(key)) values.try_emplace(key, setting.text);
  }
  return format_ini(values);
}

// The matrix's entry for the inputs of the retimed run. If the run has not stored the links, its
// file must be as it was.
std::map<std::string, std::string> matrix_fingerprint(const NetworkSettings& settings, const Metrics& metrics,
                                                      bool is_new) {
  if (settings.matrix.empty()) return {};
  const Config inputs = parse_saved_ini(metrics.inputs, metrics_file);
  if (!is_new && !metrics.links.empty()) return {{matrix_key, inputs.at(matrix_key).text}};
  const std::string print = fingerprint({settings.matrix}, whole_file_limit({settings.matrix}));
  if (!is_new && inputs.contains(matrix_key) && inputs.at(matrix_key).text != print) {
    throw InputError(
        settings.matrix.string(),
        " has changed since the run; restore it, or use it as it is now by giving it as --network.matrix");
  }
  return {{matrix_key, print}};
}

bool reaches_server(const Metrics& metrics) {
  return metrics.has_server() ||
         (metrics.columns.contains("trace/pattern") &&
          std::ranges::count(metrics.values("trace/pattern"), static_cast<double>(Pattern::round_trip)) > 0);
}

// Where the network had a say in the losses, only the prices may change.
void require_same_losses(const Metrics& metrics, const Config& changes) {
  const std::string effect = metrics.network_effect();
  const Config stored = stored_options(metrics);
  for (const char* key : {"pipeline.stages", "pipeline.micro-batches"}) {
    if (stored.contains("pipeline.codec") && changes.contains(key) &&
        changes.at(key).text != text_in(stored, key))
      throw InputError(
          key, " decides where the run's pipeline.codec acts, and so the losses; train it again with that");
  }
  const auto is_harmless = [&](const auto& change) {
    const auto& [key, setting] = change;
    return key == "run.out" || is_price_key(key) ||
           (setting.text == text_in(stored, key) && (key != matrix_key || setting.text.empty()));
  };
  if (effect.empty() ||
      (std::ranges::any_of(std::views::keys(changes), is_price_key) &&
       std::ranges::all_of(changes, is_harmless) && metrics.columns.contains("traffic/regions")))
    return;
  throw InputError(
      "the run cannot be retimed, since it or its trunk ", effect,
      ", and so the losses. Train it again on the other network, or use skerry plan for the time alone");
}

// The chance of a region's failure is drawn by its number, and a script goes by its name.
void require_same_failures(const Metrics& metrics, const Network& network) {
  Config stored = stored_options(metrics);
  stored.erase("failures.trace");
  Options options(stored);
  if (!FailureSettings(options).go_by_region()) return;
  const Network before = network_of(metrics, NetworkSettings(options, metrics.links));
  for (int node = 0; node < network.nodes(); ++node) {
    const int region = network.region_of(node);
    if (network.spans_regions() || region != before.region_of(node) ||
        network.name_of(region) != before.name_of(region))
      throw InputError(
          "the run's failures went by region, so other regions would give other losses. Keep each node in "
          "its region, or train the run again");
  }
}

// Gives the metrics the changed network's options and times, and returns that network in words. A trunk with
// another node count keeps its own lists of nodes.
std::string move_to_network(Metrics& metrics, const Config& changes, SharedOptions& shared) {
  require_same_losses(metrics, changes);
  if (metrics.trunk) {
    Metrics trunk = *metrics.trunk;
    Config fitting = changes;
    for (const char* key : {"network.slowdown", "network.regions", "network.flops", "network.gpu",
                            "network.gpus", "pipeline.regions"}) {
      const bool is_list =
          fitting.contains(key) && (metrics.nodes == 1 || split(fitting.at(key).text, ',').size() > 1);
      if (is_list && trunk.clients() != metrics.clients()) fitting.erase(key);
    }
    move_to_network(trunk, fitting, shared);
    metrics.trunk = std::make_shared<Metrics>(std::move(trunk));
  }
  Config config = stored_options(metrics);
  std::erase_if(config, [](const auto& entry) { return !is_network_key(entry.first); });
  // An earlier release's ring was no choice of the user's, so it gives way to a stack's own collective.
  if (changes.contains("network.stack") && text_in(config, "network.collective") == "stepped-ring")
    config.erase("network.collective");
  overlay(config, changes);
  config.erase("run.out");
  if (changes.contains("pipeline.regions") && !changes.contains("network.regions"))
    config.erase("network.regions");
  Options options(config);
  const bool has_new_matrix = changes.contains(matrix_key);
  const NetworkSettings settings(options, has_new_matrix ? "" : metrics.links);
  const Network network = network_of(metrics, settings);
  require_same_failures(metrics, network);
  const std::string regions = metrics.attribute(regions_attribute);
  if (!regions.empty() && regions != join(network.placements()))
    throw InputError(
        "the run's stages formed their groups from the regions, so other regions would give other "
        "losses. Keep each node in its region, or train the run again");
  network.declare_conditions(settings,
                             {reaches_server(metrics) ? Servers::one : Servers::none, !metrics.has_server(),
                              !regions.empty(), parse_work(metrics.attribute(stage_work_attribute))});
  // Repeating what the run had asks for nothing new.
  Config news = changes;
  std::erase_if(news, [&, stored = stored_options(metrics)](const auto& change) {
    const Option* option = options.find(change.first);
    return option != nullptr && stored.contains(change.first) &&
           (option->value == stored.at(change.first).text ||
            change.second.text == stored.at(change.first).text);
  });
  shared.add(news, only_among(find_idle_options(options), news));
  metrics.inputs = with_network(metrics.inputs, matrix_fingerprint(settings, metrics, has_new_matrix));
  metrics.config = with_network(metrics.config, options.resolved());
  if (network.pipeline() != nullptr && network.pipeline()->has_codec()) fix_cuts(options);
  if (!metrics.effects.empty()) metrics.effects = with_network(metrics.effects, options.effects());
  metrics.links = settings.matrix_text;
  forget_network(metrics);
  const std::unique_ptr<Timeline> timeline = Timeline::of(metrics, network);
  if (metrics.has_rounds_under_way() && network.has_prices()) timeline->price_stored_rows();
  return network.describe();
}

void save_copy(Metrics metrics, const fs::path& folder, const fs::path& out, bool overwrite, Log& log) {
  std::error_code absent;
  if (fs::equivalent(folder, out, absent)) throw InputError("run.out is the run itself; name a new folder");
  RunFolder target(out, log);
  if (fs::exists(out / metrics_file) && !overwrite) {
    throw InputError(out.string(), " holds a run; choose another run.out, or replace it with --overwrite");
  }
  target.clear();
  target.claim(metrics.attributes[run_id_attribute] = new_run_id(), metrics.config);
  if (fs::exists(folder / model_file))
    write_atomically(out / model_file, MappedFile(folder / model_file).bytes());
  target.publish(metrics);
  log.line(concat("  results          ", out.string()));
}

}  // namespace

void retime(const fs::path& folder, const Config& changes, bool overwrite, Log& log) {
  require_network_keys(changes);
  if (!fs::exists(folder / metrics_file))
    throw InputError(folder.string(), " has no ", metrics_file, "; name the run.out folder of a run");
  Metrics metrics = read_metrics(folder / metrics_file);
  if (metrics.values("train/step").empty())
    throw InputError("the run in ", folder.string(), " has made no step yet");

  SharedOptions shared;  // by the run and its trunks
  const std::string network = move_to_network(metrics, changes, shared);
  shared.require_effect();
  // The time is this command's result, so scripts get all its digits.
  log.line(concat(format_count(std::llround(metrics.values("train/step").back())), " steps of ",
                  folder.string(), " (", metrics.attributes.at("status"), ") with ", network, "\n",
                  simulated_summary(metrics, [](double seconds) { return format_real(seconds) + " s"; })));

  if (!changes.contains("run.out")) return;
  const Config config = parse_saved_ini(metrics.config, metrics_file);
  std::map<std::string, std::string> values{{"run.out", changes.at("run.out").text}};
  for (const auto& [key, setting] : config) values.try_emplace(key, setting.text);
  metrics.config = format_ini(values);
  save_copy(std::move(metrics), folder, expand_home(values["run.out"]), overwrite, log);
}

}  // namespace skerry
