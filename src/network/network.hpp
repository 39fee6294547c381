#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/node_weights.hpp"
#include "network/flows.hpp"
#include "network/network_settings.hpp"
#include "skerry/key.hpp"

namespace skerry {

/// What the nodes have to compute.
struct Workload {
  double step_flops = 0;  ///< of a node with the mean batch
  int64_t parameters = 1;
  NodeWeights batches{};
  int seats = 0;               ///< if the network's nodes are clients, of which this many take part at a time
  int64_t example_tokens = 0;  ///< 0 unless the examples are tokens
  int64_t global_batch = 0;
  ModelChain chain{};  ///< these two are needed only for a pipeline
  std::vector<int64_t> node_batches{};
};

/// The servers that a run's nodes may send to.
enum class Servers : uint8_t { none, one, regional };

/// The one server of a run. A region's own server has the number of its region.
inline constexpr int global_server = -1;

/// What a run does on its network.
struct NetworkUse {
  Servers servers = Servers::none;
  bool has_collectives = true;  ///< or else all its messages go to servers or come from them
  bool stages_use_regions = false;
  std::vector<StageWork> work{};
};

/// The bits per second that all of a node's flows share.
struct HostLink {
  double out;
  double in;
};

/// How fast the nodes compute, and how fast the links between them are.
class Network {
 public:
  /// Throws InputError.
  Network(const NetworkSettings& settings, int nodes, const Workload& workload, const Key& key);

  /// Null unless each node is cut into stages.
  const Pipeline* pipeline() const { return pipeline_.get(); }

  /// The network of the stages' machines, each node's in turn. Without a pipeline it is this one. With one, a
  /// node has the region of its first stage, the speed of its slowest, and the price of them all.
  const Network& hosts() const { return hosts_ ? *hosts_ : *this; }

  int stages() const { return pipeline_ ? pipeline_->stages() : 1; }

  /// Whether some node has stages in several regions.
  bool spans_regions() const;

  /// A number for each node, which two nodes share if each of their stages is in the same region. It is the
  /// region's where no node spans several.
  std::vector<int> placements() const;

  /// These are all the clients, where some are sampled for the run's nodes.
  int nodes() const { return static_cast<int>(region_.size()); }
  int seats() const { return seats_; }
  int regions() const { return static_cast<int>(names_.size()); }
  int region_of(int node) const { return region_[node]; }
  const std::vector<int>& region_of_each() const { return region_; }
  int region_of_server(int server) const { return server == global_server ? server_region_ : server; }
  const std::string& name_of(int region) const { return names_[region]; }

  /// The regions that have a node or the server, ascending, and a region's place among those.
  const std::vector<int>& sites() const { return sites_; }
  int site_of(int region) const { return site_of_[region]; }

  /// From one region to another, or within one. Throws InputError if the matrix has no such link.
  Route route(int from, int to) const { return within_window(link(from, to)); }

  /// The same from a region to a server, and back. These cross the server's own link too.
  Route to_server(int region, int server) const { return within_window(link_to_server(region, server)); }
  Route from_server(int region, int server) const { return within_window(link_from_server(region, server)); }

  /// The same for one node and the global server, over that node's own link if it has one.
  Route from_client(int node) const {
    return own_route(node, link_to_server(region_of(node), global_server));
  }
  Route to_client(int node) const {
    return own_route(node, link_from_server(region_of(node), global_server));
  }

  /// Whether any node has a link of its own.
  bool has_client_links() const { return !client_bits_per_s_.empty() || !client_latency_s_.empty(); }

  /// The bits per second of each shared link that a route can name.
  const std::vector<double>& capacities() const { return capacities_; }
  bool has_uplinks() const { return has_uplinks_; }

  const HostLink& host_link(int region) const { return host_links_[region]; }

  const Stack& stack() const { return stack_; }

  /// What software adds to one message to a server or from it.
  double software_s(const Route& route, int64_t bytes, const StageWork& work = {}) const;

  /// Of a gigabyte that leaves the region.
  double egress_price(int region) const { return egress_prices_[region]; }
  double node_price_per_s(int node) const;
  bool has_prices() const { return has_prices_; }

  /// Of a node's machine for that stage, and of the node that has least there. They are infinite unless
  /// network.gpu names the cards.
  double memory_bytes(int node, int stage = 0) const { return memory_bytes_.at(node * stages() + stage); }
  double least_memory_bytes(int stage = 0) const;

  /// What a message of that size comes to at the size for which the model is timed.
  double bits(int64_t bytes) const { return 8 * scale_ * static_cast<double>(bytes); }

  /// How much longer a node's step takes than the usual one, leaving jitter aside.
  double slowdown(int node) const { return slowdown_[node]; }

  /// The same as a time.
  double usual_step_ns(int node) const { return static_cast<double>(step_time_ns_) * slowdown_[node]; }

  /// Of `count` steps, from `step` on.
  int64_t compute_ns(int node, int64_t step, int64_t count = 1) const;

  /// The bandwidth of the slowest link that is in use, before network.efficiency.
  double slowest_bits_per_s() const { return slowest_bits_per_s_; }

  /// The same network with every link, shared or not, that many times as fast.
  [[nodiscard]] Network sped_up(double factor) const;

  /// Says which of the settings do nothing on this network, in such a run.
  void declare_conditions(const NetworkSettings& settings, const NetworkUse& use) const;

  /// For a summary.
  const std::string& describe() const { return description_; }

 private:
  void set_speeds(const NetworkSettings& settings, const Workload& workload);
  void place_nodes(const NetworkSettings& settings);
  void join_stages();
  void lay_links(const NetworkSettings& settings);
  void link_hosts(const NetworkSettings& settings);
  double fastest_link_of(int server) const;
  void share_links(const NetworkSettings& settings);
  int find_region(const Section& section, const std::string& option, const std::string& name) const;
  std::vector<double> each_region(const Section& section, const std::string& option, const ByRegion& given,
                                  std::optional<double> otherwise) const;
  std::string describe(const NetworkSettings& settings) const;

  // These three leave the window aside.
  const Route& link(int from, int to) const;
  Route link_to_server(int region, int server) const;
  Route link_from_server(int region, int server) const;

  Route within_window(Route route) const;
  int link_into(int server) const { return 2 * regions() + 2 * (server - global_server); }
  Route across(Route route, int link) const;
  Route own_route(int node, Route route) const;

  /// One item for each node. A shorter list is dealt out in turn, but only among sampled clients.
  template <class Item>
  std::vector<Item> dealt(std::vector<Item> items) const {
    const size_t given = items.size();
    while (nodes() > seats_ && given > 0 && std::ssize(items) < nodes())
      items.push_back(items[items.size() - given]);
    return items;
  }

  std::shared_ptr<const Pipeline> pipeline_;
  std::shared_ptr<const Network> hosts_;
  int seats_;
  double scale_;
  std::vector<double> slowdown_;
  int64_t step_time_ns_ = 0;
  double jitter_;
  Key key_;
  std::vector<double> memory_bytes_;  // of each host
  Stack stack_;
  double efficiency_;
  std::vector<std::string> names_;  // of the regions
  std::vector<int> region_;         // of each node
  int server_region_ = 0;
  std::vector<int> sites_;
  std::vector<int> site_of_;
  std::vector<double> client_bits_per_s_;  // dealt out in turn, like the next
  std::vector<double> client_latency_s_;
  std::vector<std::optional<Route>> routes_;
  std::vector<double> capacities_;    // out of and into each region, and then into and out of each server
  std::vector<HostLink> host_links_;  // by region, like the prices
  std::vector<double> egress_prices_;
  std::vector<double> node_prices_;
  bool has_prices_;
  bool has_uplinks_ = false;
  bool assumes_local_links_ = false;
  double slowest_bits_per_s_ = 0;
  std::string description_;
};

}  // namespace skerry
