#include "skerry/merge.hpp"
#include "skerry/outer.hpp"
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
        rate_(setup, 0.7),
        momentum_(setup.options().real("momentum", 0.5, "outer momentum", Range::below_one())),
        island_size_(
            setup.options().integer("island-size", 2, "nodes in each group that syncs", Range::at_least(1))),
        slow_(setup.state("slow", Scope::replicated, setup.initial_params())),
        velocity_(setup.state("velocity", Scope::replicated)),
        islands_(setup.series("islands", SeriesType::integer, "each node's pair")),
        measures_(setup),
        merger_(setup, MergeChoice(setup)),
        billing_{.as_gather = merger_.choice().needs_rows()} {
    const bool is_island_smaller = island_size_ < setup.nodes();
    merger_.choice().allow_senders(setup.options(), is_island_smaller ? island_size_ : setup.nodes(),
                                   is_island_smaller ? setup.options().key("island-size") : "run.nodes");
    setup.access({.writes_params = true});
    setup.forecast({.at = period_, .billing = billing_, .island_size = island_size_});
  }

  void step(Node& node) override {
    if (!period_.ends_at(node.step())) return;
    measures_.record(node, measures_.wants_change() ? slow_ - node.params() : Tensor());
    const Island pair = draw_island(node, island_size_);
    node.record(islands_, static_cast<double>(pair.number));
    const Tensor change = merged_change(node, pair.group);
    velocity_.mul_(momentum_).add_(change, rate_.for_step(node.step(), change));
    node.params().copy_(slow_.add_(velocity_));
  }

 private:
  // The members' slow weights differ, so each measures all changes from its own.
  Tensor merged_change(Node& node, const Group& group) const {
    Billing billing = billing_;
    billing.origin = slow_;
    Tensor rows = node.params().unsqueeze(0);
    if (billing_.as_gather) {
      rows = group.gather(node.params(), billing);
    } else {
      group.mean(node.params(), billing);
    }
    if (!merger_.choice().rule) return node.params().sub_(slow_);
    std::vector<double> weights;
    for (const int member : group.members()) weights.push_back(group.weight(member));
    return merger_.merge(rows.neg_().add_(slow_), group.members(), weights, node.id()).neg_();
  }

  Period period_;
  OuterRate rate_;
  double momentum_;
  int64_t island_size_;
  Tensor slow_;
  Tensor velocity_;
  Series islands_;
  RoundMeasures measures_;
  Merger merger_;
  Billing billing_;
};

const RegisterStage<NoLoCo> noloco_stage("noloco", "takes outer steps in random pairs");
const RegisterStrategy noloco_strategy("noloco", {"clip", "optimizer", "noloco"},
                                       "local steps and gossip, with no all-reduce");

}  // namespace
}  // namespace skerry
