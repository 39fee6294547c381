#include "skerry/stage.hpp"

namespace skerry {
namespace {

// NoLoCo (Kolehmainen et al. 2025, arXiv 2506.10911). In random pairs, with each node's own slow weights:
//   v = momentum v + lr (mean - slow);  slow += v;  weights = slow
// The slow weights and v belong with the weights, so a rejoining node fetches them too.
class NoLoCo final : public Stage {
 public:
  explicit NoLoCo(Setup& setup)
      : period_(setup.options(), 50),
        lr_(setup.options().real("lr", 0.7, "outer learning rate", Range::at_least(0))),
        momentum_(setup.options().real("momentum", 0.5, "outer momentum", Range::below_one())),
        island_size_(setup.options().integer("island-size", 2, "nodes that meet", Range::at_least(1))),
        slow_(setup.state("slow", Scope::replicated, setup.initial_params())),
        velocity_(setup.state("velocity", Scope::replicated)),
        islands_(setup.series("islands", SeriesType::integer, "each node's pair")) {
    setup.access({.writes_params = true});
    setup.forecast({.at = period_, .island_size = island_size_});
  }

  void step(Node& node) override {
    if (!period_.ends_at(node.step())) return;
    const Island pair = draw_island(node, island_size_);
    node.record(islands_, static_cast<double>(pair.number));
    pair.group.mean(node.params());
    velocity_.mul_(momentum_).add_(node.params().sub_(slow_), lr_);
    node.params().copy_(slow_.add_(velocity_));
  }

 private:
  Period period_;
  double lr_;
  double momentum_;
  int64_t island_size_;
  Tensor slow_;
  Tensor velocity_;
  Series islands_;
};

const RegisterStage<NoLoCo> stage("noloco", "takes outer steps in random pairs");
const RegisterStrategy strategy("noloco", {"clip", "optimizer", "noloco"},
                                "local steps and gossip, with no all-reduce");

}  // namespace
}  // namespace skerry
