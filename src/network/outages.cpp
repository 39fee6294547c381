#include "network/outages.hpp"

#include <algorithm>
#include <cmath>

#include "base/strings.hpp"
#include "base/units.hpp"

namespace skerry {

std::vector<int> nodes_named(const std::string& who, const FailureSettings& settings,
                             const Network& network) {
  std::vector<int> nodes;
  std::vector<std::string> regions;
  if (!parse_integer(who) && network.spans_regions())
    settings.section.refuse(
        "script", concat("names the region ", who, ", but a node's stages are in several; name the nodes"));
  for (int node = 0; node < network.seats(); ++node) {
    const std::string& region = network.name_of(network.region_of(node));
    if (who == (parse_integer(who) ? concat(node) : region)) nodes.push_back(node);
    if (std::ranges::count(regions, region) == 0) regions.push_back(region);
  }
  if (nodes.empty())
    settings.section.refuse("script",
                            parse_integer(who)
                                ? concat("names node ", who, ", but the nodes are 0 to ", network.seats() - 1)
                                : concat("names the region ", who, ", but the nodes are in ", join(regions),
                                         "; see to network.regions"));
  return nodes;
}

void Outages::Process::draw_after(int64_t time_ns) {
  constexpr double far_ns = 0x1p60;
  const double later_ns = static_cast<double>(time_ns) - 1e9 * std::log1p(-key.uniform(count++)) / per_s;
  next_ns = later_ns < far_ns ? std::max<int64_t>(time_ns + 1, std::llround(later_ns)) : never_ns;
}

Outages::Outages(const std::shared_ptr<const FailureSettings>& settings, const Network& network,
                 const Key& key)
    : settings_(settings) {
  // A pipeline stops when any of its machines does.
  const int stages = network.stages();
  for (int node = 0; node < network.seats(); ++node) {
    const std::string& region = network.name_of(network.region_of(node));
    Future& future =
        futures_.emplace_back(0, Process{key.fold("node").fold(node), stages * settings->rate.per_s},
                              Process{key.fold("region").fold(region), settings->region_rate.per_s});
    for (Process* process : {&future.own, &future.region}) {
      if (process->per_s > 0) process->draw_after(0);
    }
  }
  const Network& hosts = network.hosts();
  std::vector<std::string> regions(hosts.seats());
  for (int host = 0; host < hosts.seats(); ++host) regions[host] = hosts.name_of(hosts.region_of(host));
  std::vector<std::vector<Outage>> listed(network.seats());
  for (int host = 0; const std::vector<Outage>& own : seat_instances(settings->trace, regions))
    std::ranges::copy(own, std::back_inserter(listed[host++ / stages]));
  for (const FailureSettings::Absence& absence : settings->script) {
    for (const int node :
         absence.is_timed ? nodes_named(absence.who, *settings, network) : std::vector<int>())
      listed[node].push_back({absence.first, absence.last + 1 == never_ns ? never_ns : absence.last});
  }
  for (std::vector<Outage>& own : listed) {
    std::erase_if(own, [](const Outage& outage) { return outage.up_ns == 0; });
    std::ranges::stable_sort(own, {}, &Outage::down_ns);
    for (Outage& outage : own) {
      outage = with_delays(outage);
      listed_end_ns_ = std::max(listed_end_ns_, outage.up_ns == never_ns ? outage.down_ns : outage.up_ns);
    }
    own.push_back({never_ns, never_ns});
  }
  listed_ = std::make_shared<const std::vector<std::vector<Outage>>>(std::move(listed));
}

// Nobody replaces a node before they have noticed that it has gone.
Outage Outages::with_delays(Outage outage) const {
  if (outage.up_ns == never_ns) return outage;
  const int64_t noticed_ns =
      outage.down_ns + std::max<int64_t>(1, outage.down_ns > 0 ? settings_->notice_ns : 0);
  outage.up_ns = std::max(outage.up_ns, noticed_ns) + settings_->recovery_ns;
  return outage;
}

Outage Outages::starting_at(int64_t time_ns) const {
  return with_delays({time_ns, time_ns + settings_->duration_ns, settings_->duration_steps > 0});
}

int64_t Outages::next_ns(int node) const {
  const Future& future = futures_[node];
  return std::min({(*listed_)[node][future.listed].down_ns, future.own.next_ns, future.region.next_ns});
}

Outage Outages::take(int node) {
  Future& future = futures_[node];
  const int64_t time_ns = next_ns(node);
  for (Process* process : {&future.own, &future.region}) {
    if (process->next_ns != time_ns) continue;
    const Outage outage = starting_at(time_ns);
    process->draw_after(outage.up_ns);
    return outage;
  }
  return (*listed_)[node][future.listed++];
}

}  // namespace skerry
