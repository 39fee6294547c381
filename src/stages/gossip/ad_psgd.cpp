#include <numeric>
#include <set>

#include "skerry/stage.hpp"
#include "stages/gossip/graph.hpp"

namespace skerry {
namespace {

// AD-PSGD (Lian et al. 2018, arXiv 1710.06952). A node adds its change to weights that others may have
// averaged with meanwhile. The protocol then averages those with a neighbour's.
class AddChange final : public AsyncServer {
 public:
  explicit AddChange(const Setup& /*setup*/) {}

  bool receive(const Tensor& weights, const Arrival& arrival) override {
    weights.sub_(arrival.values);
    return true;
  }
};

// A swap goes both ways, so a node's neighbours are all that it ever sends to or receives from.
Targets read_neighbours(const Setup& setup) {
  PeerGraph graph(setup, {"complete", "exponential", "ring"}, /*may_be_directed=*/false);
  if (graph.word() == "complete") return {};
  std::vector<int> all(setup.nodes());
  std::iota(all.begin(), all.end(), 0);
  std::vector<std::set<int>> sets(all.size());
  for (int64_t sync = 0; int64_t{1} << sync < setup.nodes(); ++sync) {
    for (const int node : all) {
      for (const int other : graph.targets(sync, all)[node]) {
        sets[node].insert(other);
        sets[other].insert(node);
      }
    }
  }
  Targets neighbours;
  neighbours.reserve(sets.size());
  for (const std::set<int>& own : sets) neighbours.emplace_back(own.begin(), own.end());
  return neighbours;
}

class AdPsgd final : public Stage {
 public:
  explicit AdPsgd(Setup& setup) {
    struct Neighbours {
      explicit Neighbours(const Setup& any) : of_each(read_neighbours(any)) {}
      Targets of_each;
    };
    setup.access({.syncs = false});
    setup.serve_rounds<AddChange>({.every = 1,
                                   .protocol = ProtocolKind::pairs,
                                   .neighbours = setup.shared<Neighbours>("graph", setup)->of_each});
  }

  void step(Node& /*node*/) override {}
};

const RegisterStage<AdPsgd> ad_psgd_stage("ad-psgd",
                                          "averages the weights with one random neighbour after each round");
const RegisterStrategy ad_psgd_strategy("ad-psgd", {"clip", "optimizer", "ad-psgd"},
                                        "asynchronous gossip, in which nodes pair up at their own pace");

}  // namespace
}  // namespace skerry
