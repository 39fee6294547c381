#pragma once

#include <compare>
#include <map>
#include <vector>

#include "network/traffic.hpp"

namespace skerry {

/// Plays one step of the nodes' pipelines, with the activations and their gradients as flows. All times count
/// from the start of the step. A *host* is one stage of one node, as in Network::hosts().
class PipelinePlayer {
 public:
  /// What a host starts the step with.
  struct Load {
    int64_t whole_step_ns = 0;   ///< that its device would take for all the stages
    int64_t sync_ns = 0;         ///< for which an earlier sync would still be on its link
    double sync_bits_per_s = 0;  ///< that this would have there by itself

    auto operator<=>(const Load&) const = default;
  };

  /// How its step goes.
  struct Play {
    int64_t computing_ns = 0;
    int64_t bubble_ns = 0;  ///< for which it would be idle until its last pass, even on free links
    int64_t last_backward_ns = 0;
    int64_t end_ns = 0;
    int64_t drain_ns = 0;        ///< from then until its node's last pass would end, on free links
    int64_t links_drain_ns = 0;  ///< and what the links add to that
    int64_t sync_delay_ns = 0;   ///< by which the activations have put off that sync's end
  };

  /// `network` has a pipeline.
  explicit PipelinePlayer(const Network& network) : network_(&network) {}

  /// By host. Nodes that share an uplink contend as if they began at the same time.
  std::vector<Play> play(const std::vector<int>& live_nodes, const std::vector<Load>& loads);

  /// Adds the bytes of one node's step, by host.
  void add_traffic(int node, Traffic& traffic) const;

 private:
  const std::vector<Play>& play_together(const std::vector<int>& nodes, const std::vector<Load>& loads);

  const Network* network_;
  // Without jitter, most steps and most nodes are alike.
  std::map<std::pair<std::vector<int64_t>, std::vector<Load>>, std::vector<Play>> kept_;
};

}  // namespace skerry
