#include "skerry/codec.hpp"
#include "skerry/outer.hpp"
#include "skerry/stage.hpp"

namespace skerry {
namespace {

// DiLoCo whose all-reduce has a whole round to finish. With d = master - weights, the outer gradient is
//   eager (Kale et al. 2025, arXiv 2502.12996):  the last round's mean d + (own d - own last d) / K
//   late:                                        the last round's mean d
// Each node has its own master, which belongs with its weights, so a rejoining node fetches it too.
class EagerDiLoCo final : public Stage {
 public:
  explicit EagerDiLoCo(Setup& setup)
      : period_(setup.options(), 100),
        is_late_(setup.options().flag("late", false,
                                      "step on the last round's mean alone; lr is then 0.1 by default")),
        rate_(setup, is_late_ ? 0.1 : 0.4),  // momentum on an old mean oscillates at DiLoCo's rate
        merger_(setup),
        compressor_(setup, merger_.choice()),
        billing_(compressor_.billing()),
        first_sync_(period_.next_after(setup.state_start())),
        master_(setup.state("master", Scope::replicated, setup.initial_params())),
        awaited_(setup.state("awaited", Scope::replicated)),
        outer_(setup.optimizer(Scope::replicated,
                               {{"optimizer", "sgd"}, {"momentum", "0.9"}, {"nesterov", "true"}})),
        measures_(setup) {
    billing_.overlap = period_.every();
    if (is_late_) setup.master(Scope::replicated, [this] { return master_; });
    setup.state_depends_on({"every", "offset", "late"});
    setup.access({.writes_params = true});
    setup.scratch({.held = 4 * setup.layout().size()});
    setup.forecast({.at = period_, .billing = billing_});
  }

  void step(Node& node) override {
    if (!period_.ends_at(node.step())) return;
    const Tensor delta = master_ - node.params();
    measures_.record(node, delta);
    compressor_.apply(delta);
    const Group world = node.world();
    const double own_share = is_late_ ? 0 : world.weight(node.id()) / world.size();
    if (!is_late_ || node.step() > first_sync_) {
      awaited_.add_(delta, own_share);
      outer_->step(master_, awaited_, rate_.for_step(node.step(), awaited_));
    }
    node.params().copy_(master_);
    merger_.merge(world, awaited_.copy_(delta), billing_);
    awaited_.sub_(delta, own_share);
  }

 private:
  Period period_;
  bool is_late_;
  OuterRate rate_;
  Merger merger_;
  Compressor compressor_;
  Billing billing_;
  int64_t first_sync_;
  Tensor master_;
  Tensor awaited_;  // the mean that is on its way, less the part that this node has already applied
  std::unique_ptr<Optimizer> outer_;
  RoundMeasures measures_;
};

const RegisterStage<EagerDiLoCo> eager_diloco_stage(
    "eager-diloco", "takes outer steps without waiting for this round's mean");
const RegisterStrategy eager_diloco_strategy("eager-diloco", {"clip", "optimizer", "eager-diloco"},
                                             "DiLoCo whose all-reduce runs during the next round");

}  // namespace
}  // namespace skerry
