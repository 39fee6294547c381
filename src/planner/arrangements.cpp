#include "planner/arrangements.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/strings.hpp"
#include "base/units.hpp"
#include "planner/caveats.hpp"

namespace skerry {
namespace {

bool fits_in_stages(const RunSpec& uncut, int stages) {
  Options options({{"pipeline.stages", {concat(stages)}}});
  const Pipeline pipeline(PipelineSettings(options), uncut.chain, {1});
  return least_memory_bytes(uncut) * std::ranges::max(pipeline.weight_shares()) <=
         uncut.network.least_memory_bytes();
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
  const double least = least_memory_bytes(uncut) / uncut.network.least_memory_bytes();
  for (int stages = std::max(2, static_cast<int>(std::min(least, 1e6))); stages <= uncut.chain.blocks();
       ++stages) {
    if (fits_in_stages(uncut, stages)) return stages;
  }
  return std::nullopt;
}

std::vector<SiteArrangement> arrangements_of(const Config& config, const RunSpec& uncut) {
  std::vector<SiteArrangement> all;
  const std::optional<int> fewest = fewest_stages(uncut);
  if (!fewest) return all;
  const auto region = [&](int site) { return uncut.network.region_of(site); };
  std::vector<int> by_region(uncut.nodes);
  std::iota(by_region.begin(), by_region.end(), 0);
  std::ranges::stable_sort(by_region, {}, region);
  for (int stages = *fewest; stages <= std::min(uncut.nodes, uncut.chain.blocks()); ++stages) {
    if (stages > *fewest && (uncut.nodes % stages != 0 || !fits_in_stages(uncut, stages))) continue;
    const int nodes = uncut.nodes / stages;
    // Neighbours in a region are either the stages of one node, or the same stage of different nodes.
    const std::vector<int> along(by_region.begin(), by_region.begin() + int64_t{nodes} * stages);
    std::vector<int> across(along.size());
    for (int host = 0; host < nodes * stages; ++host)
      across[host] = along[host % stages * nodes + host / stages];
    const int idle = uncut.nodes % stages;
    const std::string name =
        concat(nodes, " x ", stages, " stages", idle > 0 ? concat(", ", idle, " idle") : "");
    const bool are_alike = std::ranges::equal(along, across, {}, region, region);
    all.push_back({are_alike ? name : name + ", stages together", arranged(config, uncut, along, stages)});
    if (!are_alike) all.push_back({name + ", replicas together", arranged(config, uncut, across, stages)});
  }
  return all;
}

}  // namespace skerry
