#include <algorithm>
#include <numeric>

#include "skerry/codec.hpp"
#include "skerry/device.hpp"
#include "skerry/stage.hpp"
#include "stages/gossip/graph.hpp"

namespace skerry {
namespace {

// Stochastic gradient push (Assran et al. 2019, arXiv 1811.10792). A node splits x and a mass m equally among
// itself and its targets, adds its updates to x, and trains on x / m. The node's weights here are that ratio.
// The masses follow from the graph alone, so every node keeps all of them.
class PushSum {
 public:
  explicit PushSum(Setup& setup)
      : masses_(setup.state("masses", Scope::replicated, at::ones({setup.nodes()}, at::kDouble))),
        before_(setup.state("before", Scope::replicated, setup.initial_params())) {}

  void scale_update(Node& node) const { node.params().sub_(before_).div_(masses_[node.id()]).add_(before_); }
  void end_step(Node& node) const { before_.copy_(node.params()); }

  // Moves the masses, and returns the shares that these senders have in what the receiver holds then.
  Tensor push(const std::vector<int>& live, const Targets& targets, const std::vector<int>& senders) const {
    const auto on_device = [&](const std::vector<int64_t>& numbers) {
      return upload(at::tensor(numbers, at::kLong), masses_.device());
    };
    std::vector<int64_t> parts(masses_.numel(), 1);
    std::vector<int64_t> from;
    std::vector<int64_t> to;
    for (size_t i = 0; i < live.size(); ++i) {
      parts[live[i]] += std::ssize(targets[i]);
      from.insert(from.end(), targets[i].size(), live[i]);
      to.insert(to.end(), targets[i].begin(), targets[i].end());
    }
    masses_.div_(on_device(parts));
    const Tensor shares = masses_.index_select(0, on_device({senders.begin(), senders.end()}));
    if (!to.empty()) masses_.index_add_(0, on_device(to), masses_.index_select(0, on_device(from)));
    return (shares / shares.sum()).to(at::kFloat);
  }

 private:
  Tensor masses_;
  Tensor before_;  // the weights at the end of the last step
};

// Each node takes a weighted mean of its own weights and those that it receives (Lian et al. 2017, arXiv
// 1705.09056). The weights are such that the mean over all nodes stays as it is.
class Gossip final : public Stage {
 public:
  explicit Gossip(Setup& setup)
      : period_(setup.options(), 1),
        graph_(setup.shared<PeerGraph>("graph", setup,
                                       std::vector<std::string>{"exponential", "ring", "random"},
                                       /*may_be_directed=*/true)),
        message_(setup),
        bytes_(4 * setup.layout().size() + (graph_->is_directed() ? 8 : 0)) {
    if (graph_->is_directed()) push_sum_.emplace(setup);
    std::vector<int> all(setup.nodes());
    std::iota(all.begin(), all.end(), 0);
    size_t edges = 0;
    for (const std::vector<int>& targets : graph_->targets(0, all)) edges += targets.size();
    setup.scratch({.held = bytes_ * static_cast<int64_t>((edges + all.size() - 1) / all.size())});
    setup.access({.writes_params = true});
    setup.forecast(
        {.at = period_,
         .billing = {.bytes = bytes_},
         .targets = [graph = graph_, period = period_](int64_t step, const std::vector<int>& live) {
           return graph->targets(period.syncs_before(step), live);
         }});
  }

  void step(Node& node) override {
    if (push_sum_) push_sum_->scale_update(node);
    if (period_.ends_at(node.step())) mix(node);
    if (push_sum_) push_sum_->end_step(node);
  }

 private:
  void mix(Node& node) const {
    const Group world = node.world();
    const auto graph = [&]() -> const Targets& {
      return graph_->targets(period_.syncs_before(node.step()), world.members());
    };
    Billing billing = message_.pack(node.params());
    billing.bytes = bytes_;
    auto [senders, rows] = world.exchange(node.params(), graph()[world.index()], billing);
    senders.push_back(node.id());
    const Tensor shares = push_sum_
                              ? push_sum_->push(world.members(), graph(), senders)
                              : upload(at::tensor(fixed_shares(world, graph(), senders)), rows.device());
    node.params().mul_(shares[-1]);
    for (int64_t i = 0; i < rows.size(0); ++i) node.params().addcmul_(rows[i], shares[i]);
    message_.unpack(node.params());
  }

  // The built-in graphs are regular, so equal shares do. A file's get Metropolis weights.
  std::vector<float> fixed_shares(const Group& world, const Targets& targets,
                                  const std::vector<int>& senders) const {
    const auto degree = [&](int node) {
      return targets[std::ranges::lower_bound(world.members(), node) - world.members().begin()].size();
    };
    std::vector<float> shares;
    double rest = 1;
    for (size_t i = 0; i + 1 < senders.size(); ++i) {
      const size_t others =
          graph_->word().empty() ? std::max(degree(senders[i]), degree(senders.back())) : senders.size() - 1;
      rest -= shares.emplace_back(1 / static_cast<float>(1 + others));
    }
    shares.push_back(static_cast<float>(rest));
    return shares;
  }

  Period period_;
  std::shared_ptr<PeerGraph> graph_;
  WeightMessage message_;
  int64_t bytes_;
  std::optional<PushSum> push_sum_;
};

const RegisterStage<Gossip> gossip_stage("gossip",
                                         "averages the weights with those of its neighbours in a graph");
const RegisterStrategy gossip_strategy("gossip", {"clip", "optimizer", "gossip"},
                                       "each node averages with a few peers, and no sync waits for all");

}  // namespace
}  // namespace skerry
