#include "planner/arrangements.hpp"

#include <algorithm>
#include <cmath>

#include "base/strings.hpp"
#include "base/units.hpp"
#include "planner/caveats.hpp"

namespace skerry {
namespace {

// The uncut run's nodes that could hold any one of that many stages, in the order of their regions.
std::vector<int> usable_sites(const RunSpec& uncut, int stages) {
  Options options({{"pipeline.stages", {concat(stages)}}});
  const double need =
      std::ranges::max(stage_memory_bytes(uncut, Pipeline(PipelineSettings(options), uncut.chain, {1})));
  std::vector<int> sites;
  for (int site = 0; site < uncut.nodes; ++site) {
    if (need <= uncut.network.memory_bytes(site)) sites.push_back(site);
  }
  std::ranges::stable_sort(sites, {}, [&](int site) { return uncut.network.region_of(site); });
  return sites;
}

// `sites` are the uncut run's nodes, in the order of the new nodes' stages.
Config arranged(Config config, const RunSpec& uncut, const std::vector<int>& sites, int stages) {
  const auto nodes = std::ssize(sites) / stages;
  const int64_t share = (uncut.examples_per_step() + nodes - 1) / nodes;
  const int64_t unit =
      uncut.settings.network.pipeline.micro_batches.value_or(std::min(share, usual_micro_batches * stages));
  config["run.nodes"] = {concat(nodes)};
  config["pipeline.stages"] = {concat(stages)};
  config["data.batch"] = {concat((share + unit - 1) / unit * unit)};
  for (const char* key : {"data.global-batch", "data.micro-batch", "network.regions"}) config.erase(key);
  if (const double chance = uncut.settings.failures.rate.per_step; chance > 0)
    config["failures.rate"].text = format_real(1 - std::pow(1 - chance, stages));
  const auto by_site = [&](const std::function<std::string(int)>& item) {
    std::vector<std::string> items(sites.size());
    std::ranges::transform(sites, items.begin(), item);
    return join(items, ",");
  };
  if (uncut.network.regions() > 1 || uncut.options().given("network.regions") != nullptr)
    config["pipeline.regions"] = {
        by_site([&](int site) { return uncut.network.name_of(uncut.network.region_of(site)); })};
  for (const char* key : {"network.gpu", "network.gpus", "network.slowdown"}) {
    const std::vector<std::string> items = split(text_in(config, key), ',');
    if (items.size() > 1) config[key].text = by_site([&](int site) { return items[site]; });
  }
  return config;
}

}  // namespace

std::optional<int> fewest_stages(const RunSpec& uncut) {
  for (int stages = 2; stages <= uncut.chain.blocks(); ++stages) {
    if (std::ssize(usable_sites(uncut, stages)) >= std::min(stages, uncut.nodes)) return stages;
  }
  return std::nullopt;
}

std::vector<SiteArrangement> arrangements_of(const Config& config, const RunSpec& uncut) {
  std::vector<SiteArrangement> all;
  const auto region = [&](int site) { return uncut.network.region_of(site); };
  for (int stages = 2; stages <= std::min(uncut.nodes, uncut.chain.blocks()); ++stages) {
    const std::vector<int> by_region = usable_sites(uncut, stages);
    const auto usable = static_cast<int>(by_region.size());
    if (usable < stages || (!all.empty() && usable % stages != 0)) continue;
    const int nodes = usable / stages;
    // Neighbours in a region are either the stages of one node, or the same stage of different nodes.
    const std::vector<int> along(by_region.begin(), by_region.begin() + int64_t{nodes} * stages);
    std::vector<int> across(along.size());
    for (int host = 0; host < nodes * stages; ++host)
      across[host] = along[host % stages * nodes + host / stages];
    const int idle = uncut.nodes - nodes * stages;
    const std::string name =
        concat(nodes, " x ", stages, " stages", idle > 0 ? concat(", ", idle, " idle") : "");
    const bool are_alike = std::ranges::equal(along, across, {}, region, region);
    all.push_back({are_alike ? name : name + ", stages together", arranged(config, uncut, along, stages)});
    if (!are_alike) all.push_back({name + ", replicas together", arranged(config, uncut, across, stages)});
  }
  return all;
}

}  // namespace skerry
