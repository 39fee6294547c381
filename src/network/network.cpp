#include "network/network.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/strings.hpp"

namespace skerry {
namespace {

// What one host of a cloud measures to another in its zone (Erben et al. 2023, arXiv 2306.03163).
constexpr double assumed_local_latency_s = 0.33e-3;

bool places_stages(const NetworkSettings& settings) {
  return settings.pipeline.stages > 1 && !settings.pipeline.regions.empty();
}

// With no matrix, the options name the regions, and all links are alike.
std::vector<std::string> region_names(const NetworkSettings& settings) {
  if (!settings.matrix.empty()) return settings.table.names;
  std::vector<std::string> given = places_stages(settings) ? settings.pipeline.regions : settings.regions;
  if (given.empty()) given = {"all"};
  if (!settings.server_region.empty()) given.push_back(settings.server_region);
  std::vector<std::string> names;
  for (const std::string& name : given) {
    if (std::ranges::count(names, keyword(name)) == 0) names.push_back(keyword(name));
  }
  return names;
}

// A region that has no link to itself is taken to be at least as good within as toward any other.
std::optional<double> value_of(std::optional<double> given, const RegionTable::Values& values,
                               const std::string& from, const std::string& to, bool is_latency) {
  if (given) return given;
  if (const auto found = values.find({from, to}); found != values.end()) return found->second;
  if (from != to) return std::nullopt;
  std::optional<double> best = is_latency ? std::optional(assumed_local_latency_s) : std::nullopt;
  for (auto link = values.lower_bound({from, ""}); link != values.end() && link->first.first == from; ++link)
    best = is_latency ? std::min(*best, link->second) : std::max(best.value_or(0), link->second);
  return best;
}

bool lacks_local_link(const NetworkSettings& settings, const std::string& region) {
  return (!settings.bits_per_s && !settings.table.bits_per_s.contains({region, region})) ||
         (!settings.latency_s && !settings.table.latency_s.contains({region, region}));
}

}  // namespace

Network::Network(const NetworkSettings& settings, int nodes, const Workload& workload, const Key& key)
    : pipeline_(settings.pipeline.stages > 1
                    ? std::make_shared<Pipeline>(settings.pipeline, workload.chain, workload.node_batches)
                    : nullptr),
      seats_(stages() * (workload.seats > 0 ? workload.seats : nodes)),
      scale_(settings.parameters
                 ? static_cast<double>(*settings.parameters) / static_cast<double>(workload.parameters)
                 : 1),
      jitter_(std::sqrt(std::log1p(settings.jitter * settings.jitter))),
      key_(key),
      stack_(settings.stack),
      efficiency_(settings.efficiency * stack_.efficiency),
      region_(static_cast<size_t>(stages()) * nodes),
      client_bits_per_s_(settings.client_bits_per_s),
      client_latency_s_(settings.client_latency_s),
      has_prices_(!settings.egress_prices.empty() || !settings.node_prices.empty()) {
  for (double& rate : client_bits_per_s_) rate *= efficiency_;
  set_speeds(settings, workload);
  place_nodes(settings);
  lay_links(settings);
  link_hosts(settings);
  share_links(settings);
  for (const double rate : settings.client_bits_per_s)
    slowest_bits_per_s_ = std::min(slowest_bits_per_s_, rate);
  egress_prices_ = each_region(settings.section, "egress-price", settings.egress_prices, std::nullopt);
  node_prices_ = each_region(settings.section, "node-price", settings.node_prices, std::nullopt);
  description_ = describe(settings);
  if (!pipeline_) return;
  if (scale_ != 1) {
    settings.pipeline.section.refuse("stages",
                                     "cannot go with plan.parameters here, since a larger model has other "
                                     "blocks; use skerry plan for its time");
  }
  join_stages();
}

// Up to here, each stage's host has counted as a node.
void Network::join_stages() {
  auto hosts = std::make_shared<Network>(*this);
  hosts->pipeline_.reset();
  hosts_ = hosts;
  seats_ /= stages();
  region_.resize(seats_);
  slowdown_.assign(seats_, 0);
  for (int host = 0; host < hosts->nodes(); ++host) {
    if (host % stages() == 0) region_[host / stages()] = hosts->region_of(host);
    slowdown_[host / stages()] = std::max(slowdown_[host / stages()], hosts->slowdown(host));
  }
}

bool Network::spans_regions() const {
  for (int host = 0; hosts_ && host < hosts_->nodes(); ++host) {
    if (hosts_->region_of(host) != region_of(host / stages())) return true;
  }
  return false;
}

std::vector<int> Network::placements() const {
  if (!spans_regions()) return region_;
  std::map<std::vector<int>, int> numbers;
  std::vector<int> placements;
  for (auto first = hosts_->region_.begin(); first != hosts_->region_.end(); first += stages())
    placements.push_back(numbers.try_emplace({first, first + stages()}, numbers.size()).first->second);
  return placements;
}

double Network::least_memory_bytes(int stage) const {
  double least = INFINITY;
  for (int node = 0; node < nodes(); ++node) least = std::min(least, memory_bytes(node, stage));
  return least;
}

double Network::node_price_per_s(int node) const {
  double per_hour = 0;
  for (int stage = 0; stage < stages(); ++stage)
    per_hour += node_prices_[hosts().region_of(node * stages() + stage)];
  return per_hour / 3600;
}

int Network::find_region(const Section& section, const std::string& option, const std::string& name) const {
  const auto found = std::ranges::find(names_, keyword(name));
  if (found == names_.end()) section.refuse(option, concat("may name ", join(names_), "; got '", name, "'"));
  return static_cast<int>(found - names_.begin());
}

void Network::place_nodes(const NetworkSettings& settings) {
  const Section& section = settings.section;
  names_ = region_names(settings);
  const std::vector<std::string> named = dealt(settings.regions);
  const std::vector<std::string>& of_stages = settings.pipeline.regions;
  const int count = nodes() / stages();
  if (places_stages(settings) && std::ssize(of_stages) != stages() && of_stages.size() != region_.size()) {
    settings.pipeline.section.refuse(
        "regions", concat("must name a region for each of the ", stages(), " stages",
                          count > 1 ? concat(", or ", nodes(), " for all nodes' stages in turn") : "",
                          ", got ", of_stages.size()));
  }
  if (!places_stages(settings) && !named.empty() && std::ssize(named) != count) {
    section.refuse("regions",
                   concat("must name a region for each of the ", count, " nodes, got ",
                          settings.regions.size(), pipeline_ ? "; pipeline.regions places the stages" : ""));
  }
  for (int host = 0; host < nodes(); ++host) {
    const int node = host / stages();
    region_[host] = places_stages(settings)   ? find_region(settings.pipeline.section, "regions",
                                                            of_stages[host % of_stages.size()])
                    : !named.empty()          ? find_region(section, "regions", named[node])
                    : settings.matrix.empty() ? 0
                                              : node % regions();
  }
  server_region_ = settings.server_region.empty()
                       ? region_[0]
                       : find_region(section, "server-region", settings.server_region);
  site_of_.assign(regions(), -1);
  for (int region = 0; region < regions(); ++region) {
    if (region != server_region_ && std::ranges::find(region_, region) == region_.end()) continue;
    site_of_[region] = static_cast<int>(sites_.size());
    sites_.push_back(region);
  }
}

// Without `otherwise`, a list that names regions must cover all that are in use.
std::vector<double> Network::each_region(const Section& section, const std::string& option,
                                         const ByRegion& given, std::optional<double> otherwise) const {
  for (const auto& [name, value] : given) {
    if (!name.empty()) find_region(section, option, name);
  }
  std::vector<double> values;
  for (int region = 0; region < regions(); ++region) {
    const auto found = given.find(given.contains(names_[region]) ? names_[region] : "");
    const bool is_needed = std::ranges::count(option == "node-price" ? region_ : sites_, region) > 0;
    if (found == given.end() && !given.empty() && !otherwise && is_needed)
      section.refuse(option, concat("has no value for ", names_[region],
                                    "; add one, or one with no name for all others"));
    values.push_back(found == given.end() ? otherwise.value_or(0) : found->second);
  }
  return values;
}

void Network::lay_links(const NetworkSettings& settings) {
  const RegionTable& table = settings.table;
  std::vector<int> members(regions());
  for (const int region : region_) ++members[region];
  slowest_bits_per_s_ = settings.bits_per_s.value_or(INFINITY);
  for (int from = 0; from < regions(); ++from) {
    assumes_local_links_ |= members[from] > 1 && lacks_local_link(settings, names_[from]);
    for (int to = 0; to < regions(); ++to) {
      const auto bits_per_s =
          value_of(settings.bits_per_s, table.bits_per_s, names_[from], names_[to], /*is_latency=*/false);
      const auto latency_s =
          value_of(settings.latency_s, table.latency_s, names_[from], names_[to], /*is_latency=*/true);
      const bool is_used = members[from] > (from == to ? 1 : 0) && members[to] > 0;
      if (!bits_per_s || !latency_s) {
        routes_.emplace_back();
        if (is_used)
          settings.section.refuse("matrix",
                                  concat("has no link from ", names_[from], " to ", names_[to], "; add its ",
                                         bits_per_s ? "latency" : "bandwidth", " to ", settings.matrix));
        continue;
      }
      routes_.emplace_back(Route{efficiency_ * *bits_per_s, *latency_s});
      if (is_used) slowest_bits_per_s_ = std::min(slowest_bits_per_s_, *bits_per_s);
    }
  }
}

void Network::link_hosts(const NetworkSettings& settings) {
  const double given = efficiency_ * settings.host_bits_per_s.value_or(0);
  host_links_.assign(regions(), {given, given});
  for (int from = 0; from < regions(); ++from) {
    for (int to = 0; to < regions(); ++to) {
      std::optional<Route>& way = routes_[from * regions() + to];
      if (!way) continue;
      if (settings.host_bits_per_s) way->bits_per_s = std::min(way->bits_per_s, given);
      host_links_[from].out = std::max(host_links_[from].out, way->bits_per_s);
      host_links_[to].in = std::max(host_links_[to].in, way->bits_per_s);
    }
  }
  slowest_bits_per_s_ = std::min(slowest_bits_per_s_, settings.host_bits_per_s.value_or(INFINITY));
}

double Network::fastest_link_of(int server) const {
  double fastest = 0;
  for (int region = 0; region < regions(); ++region) {
    if (server == global_server ? std::ranges::find(region_, region) == region_.end() : region != server)
      continue;
    for (const auto& [from, to] :
         {std::pair(region, region_of_server(server)), {region_of_server(server), region}}) {
      if (const auto& way = routes_[from * regions() + to]) fastest = std::max(fastest, way->bits_per_s);
    }
  }
  return fastest;
}

void Network::share_links(const NetworkSettings& settings) {
  for (const double rate : each_region(settings.section, "uplink", settings.uplinks, INFINITY)) {
    capacities_.insert(capacities_.end(), 2, efficiency_ * rate);
    if (regions() > 1) slowest_bits_per_s_ = std::min(slowest_bits_per_s_, rate);
  }
  // By default a server's link is as fast as the fastest link between it and one of its nodes.
  for (int server = global_server; server < regions(); ++server) {
    capacities_.insert(
        capacities_.end(), 2,
        settings.server_bits_per_s ? efficiency_ * *settings.server_bits_per_s : fastest_link_of(server));
  }
  for (int from = 0; from < regions(); ++from) {
    for (int to = 0; to < regions(); ++to) {
      std::optional<Route>& way = routes_[from * regions() + to];
      if (!way || from == to) continue;
      way = across(across(*way, 2 * from), 2 * to + 1);
      has_uplinks_ = has_uplinks_ || !way->links.empty();
    }
  }
}

Route Network::across(Route route, int link) const {
  if (std::isinf(capacities_[link])) return route;
  route.links.push_back(link);
  route.bits_per_s = std::min(route.bits_per_s, capacities_[link]);
  return route;
}

Route Network::within_window(Route route) const {
  route.bits_per_s =
      std::min(route.bits_per_s, stack_.streams * 8 * stack_.window_bytes / (2 * route.latency_s));
  return route;
}

Route Network::own_route(int node, Route route) const {
  if (!client_latency_s_.empty()) route.latency_s = client_latency_s_[node % client_latency_s_.size()];
  if (!client_bits_per_s_.empty()) {
    route.bits_per_s = client_bits_per_s_[node % client_bits_per_s_.size()];
    for (const int link : route.links) route.bits_per_s = std::min(route.bits_per_s, capacities_[link]);
  }
  return within_window(route);
}

const Route& Network::link(int from, int to) const {
  const std::optional<Route>& way = routes_[from * regions() + to];
  if (!way)
    throw InputError("network.matrix has no link from ", names_[from], " to ", names_[to],
                     ", which a server needs; add that row, or set network.server-region");
  return *way;
}

Route Network::link_to_server(int region, int server) const {
  return across(link(region, region_of_server(server)), link_into(server));
}

Route Network::link_from_server(int region, int server) const {
  return across(link(region_of_server(server), region), link_into(server) + 1);
}

// A message is half of a sync between two parties.
double Network::software_s(const Route& route, int64_t bytes, const StageWork& work) const {
  const double size = bits(bytes) / 8;
  return stack_.restart_s(route, bits(bytes)) + stack_.work_s(work, size) +
         stack_.software_s(2, 2 * route.latency_s, size, 2 * bits(bytes) / route.bits_per_s) / 2;
}

Network Network::sped_up(double factor) const {
  Network faster = *this;
  for (std::optional<Route>& way : faster.routes_) {
    if (way) way->bits_per_s *= factor;
  }
  for (double& capacity : faster.capacities_) capacity *= factor;
  for (HostLink& host : faster.host_links_) host = {factor * host.out, factor * host.in};
  for (double& rate : faster.client_bits_per_s_) rate *= factor;
  faster.slowest_bits_per_s_ *= factor;
  if (hosts_) faster.hosts_ = std::make_shared<Network>(hosts_->sped_up(factor));
  return faster;
}

}  // namespace skerry
