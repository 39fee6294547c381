#include <algorithm>
#include <set>

#include "skerry/codec.hpp"
#include "skerry/outer.hpp"
#include "skerry/stage.hpp"

namespace skerry {
namespace {

std::vector<int> read_sites(const Setup& setup) {
  if (setup.gradient_groups().empty())
    throw InputError(
        "the stage site-diloco lets one node speak for each site, so a site's nodes must share their "
        "gradients; put "
        "site-all-reduce before it in strategy.stages");
  return setup.gradient_groups();
}

// DiLoCo between sites whose nodes hold the same weights, as in OpenDiLoCo (Jaghouar et al. 2024, arXiv
// 2407.07852). Each site's first live node merges its change with the other sites', and hands the result to
// its own site. Every node then takes the outer step, so any of them can take over from the first.
class SiteDiLoCo final : public Stage {
 public:
  explicit SiteDiLoCo(Setup& setup)
      : period_(setup.options(), 100),
        rate_(setup, 0.7),
        merger_(setup, MergeChoice(setup)),
        compressor_(setup, merger_.choice()),
        master_(setup.state("master", Scope::replicated, setup.initial_params())),
        outer_(setup.optimizer(Scope::replicated,
                               {{"optimizer", "sgd"}, {"momentum", "0.9"}, {"nesterov", "true"}})),
        sites_(read_sites(setup)),
        has_corrupt_nodes_(setup.has_corrupt_nodes()) {
    const auto count = std::ssize(std::set(sites_.begin(), sites_.end()));
    merger_.choice().allow_senders(setup.options(), count, "the number of regions in network.regions");
    if (count == 1 && setup.nodes() > 1)
      setup.warn(
          "site-diloco has only one site, which makes it DDP with an outer step; set network.regions, or for "
          "pipelines place the nodes differently in pipeline.regions");
    setup.master(Scope::replicated, [this] { return master_; });
    setup.access({.writes_params = true});
    setup.forecast(
        {.at = period_, .billing = compressor_.billing(), .groups = sites_, .is_between_groups = true});
  }

  void step(Node& node) override {
    if (!period_.ends_at(node.step())) return;
    const Tensor& change = node.params().neg_().add_(master_);
    compressor_.apply(change);

    const Group world = node.world();
    std::vector<int> leaders;
    std::vector<double> weights;
    for (const std::vector<int>& site : cut_groups(world.members(), sites_)) {
      leaders.push_back(site.front());
      weights.push_back(0);
      for (const int member : site) weights.back() += world.weight(member);
    }
    const Group site = fixed_group(node, sites_);
    // A corrupt node spoils its own share of its site's change, whichever node sends that.
    if (has_corrupt_nodes_) site.mean(change.copy_(world.as_sent(change)), Billing::measuring());
    Billing billing = compressor_.billing();
    billing.stays_intact = true;
    if (leaders.size() == 1) leaders = {node.id()};  // each node already has all that there is to merge
    if (std::ranges::binary_search(leaders, node.id()))
      merger_.merge(node.group(leaders), change, billing, weights);
    if (leaders.size() > 1) site.broadcast(change, site.members().front(), {.stays_intact = true});
    merger_.remember(change);

    outer_->step(master_, change, rate_.for_step(node.step(), change));
    node.params().copy_(master_);
  }

 private:
  Period period_;
  OuterRate rate_;
  Merger merger_;
  Compressor compressor_;
  Tensor master_;
  std::unique_ptr<Optimizer> outer_;
  std::vector<int> sites_;
  bool has_corrupt_nodes_;
};

const RegisterStage<SiteDiLoCo> site_diloco_stage("site-diloco", "takes outer steps between the regions");
const RegisterStrategy site_diloco_strategy("site-diloco",
                                            {"site-all-reduce", "clip", "optimizer", "site-diloco"},
                                            "DDP within each region, and DiLoCo between the regions");

}  // namespace
}  // namespace skerry
