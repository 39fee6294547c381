// The part of Network that tells users what their options have come to.

#include <algorithm>
#include <cmath>

#include "base/strings.hpp"
#include "base/units.hpp"
#include "network/links.hpp"
#include "network/network.hpp"

namespace skerry {
namespace {

std::string describe_links(const NetworkSettings& settings) {
  std::vector<std::string> parts{
      concat(settings.bits_per_s ? format_rate(*settings.bits_per_s) : "the matrix's bandwidths", " and ",
             settings.latency_s ? format_seconds(*settings.latency_s) : "the matrix's latencies")};
  const auto rate = [](double value) { return std::isinf(value) ? "no limit" : format_rate(value); };
  for (const auto& [region, value] : settings.uplinks)
    parts.push_back(concat(rate(value), " on ", region.empty() ? "each uplink" : "the uplink of " + region));
  if (!settings.client_bits_per_s.empty() || !settings.client_latency_s.empty())
    parts.emplace_back("except on the clients' own links");
  if (settings.host_bits_per_s) parts.push_back(concat(rate(*settings.host_bits_per_s), " at each host"));
  if (settings.server_bits_per_s)
    parts.push_back(concat(rate(*settings.server_bits_per_s), " at the server"));
  return join(parts);
}

std::string describe_stack(const NetworkSettings& settings) {
  const Stack& stack = settings.stack;
  std::vector<std::string> changes;
  for (const char* name :
       {"collective", "window", "streams", "sync-cost", "byte-cost", "codec-cost", "outer-step-cost"}) {
    if (const std::string value = settings.section.respell(name, std::identity()); !value.empty())
      changes.push_back(concat(name, " ", value));
  }
  return concat("the ", stack.name, " stack", changes.empty() ? "" : " with ", join(changes));
}

}  // namespace

std::string Network::describe(const NetworkSettings& settings) const {
  const auto seconds = [&](double factor) {
    return format_seconds(factor * static_cast<double>(step_time_ns_) / 1e9);
  };
  const auto [least, most] = std::ranges::minmax(slowdown_);
  std::string text =
      concat(describe_links(settings),
             assumes_local_links_ ? ", and within a region its fastest bandwidth and at most 0.33 ms" : "",
             "; ", describe_stack(settings), "; a step computes for ", seconds(least),
             least == most ? "" : " to " + seconds(most));
  if (pipeline_) text += concat(" on one device, and is cut into ", pipeline_->describe());
  if (scale_ != 1) {
    text += concat("; every message counts ", format_fixed(scale_, scale_ < 10 ? 3 : 0),
                   " times its size, as if the model had ", format_count(*settings.parameters), " weights");
  }
  return text;
}

void Network::declare_conditions(const NetworkSettings& settings, const NetworkUse& use) const {
  const Section& section = settings.section;
  const bool is_star = !use.has_collectives && use.servers == Servers::one;
  section.used_only_if({"regions"},
                       {!pipeline_ || settings.pipeline.regions.empty(), "pipeline.regions", "is left out"});
  section.used_only_if({"uplink"}, {regions() > 1, "network.regions", "names several regions"});
  section.used_only_if({"egress-price"}, {sites_.size() > 1, "network.regions", "names several regions"});
  section.used_only_if({"matrix"}, {!settings.bits_per_s || !settings.latency_s || settings.matrix.empty() ||
                                        regions() > 1 || use.stages_use_regions,
                                    "network.bandwidth", "or network.latency is left out"});
  section.used_only_if({"server-bandwidth", "server-region"}, {use.servers != Servers::none, "strategy.kind",
                                                               "has a server, as federated and fedbuff do"});
  section.used_only_if({"client-bandwidth", "client-latency"},
                       {is_star, "strategy.kind", "has one server, as federated and fedbuff do"});
  section.used_only_if({"latency"},
                       {!is_star || client_latency_s_.empty(), "network.client-latency", "is left out"});
  section.used_only_if({"bandwidth", "host-bandwidth"},
                       {!is_star || client_bits_per_s_.empty() || !settings.server_bits_per_s,
                        "network.client-bandwidth", "or network.server-bandwidth is left out"});
  section.used_only_if({"collective"},
                       {use.has_collectives, "strategy.kind", "runs in lockstep, as ddp and diloco do"});
  if (stack_.algorithm == Algorithm::hierarchical)
    section.used_only_if({"collective"}, {regions() > 1, "network.regions", "names several regions"});
  const auto has = [&](double StageWork::* kind) {
    return std::ranges::any_of(use.work, [&](const StageWork& work) { return work.*kind > 0; });
  };
  section.used_only_if({"codec-cost"}, {has(&StageWork::coded) || (pipeline_ && pipeline_->has_codec()),
                                        "strategy.kind", "has a stage with a codec"});
  section.used_only_if({"outer-step-cost"},
                       {has(&StageWork::stepped), "strategy.kind", "has an outer step or a server"});
}

}  // namespace skerry
