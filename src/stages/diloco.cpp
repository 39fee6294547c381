#include "skerry/codec.hpp"
#include "skerry/stage.hpp"

namespace skerry {
namespace {

// DiLoCo (Douillard et al. 2023, arXiv 2311.08105). With the default outer optimizer:
//   delta = master - mean;  v = mu v + delta;  master -= lr (delta + mu v);  weights = master
class Master final : public Server {
 public:
  Master(Setup& setup, bool receives_deltas)
      : receives_deltas_(receives_deltas),
        lr_(setup.options().real("lr", 0.7, "outer learning rate", Range::at_least(0))),
        weights_(setup.state("master", Scope::master, setup.initial_params())),
        outer_(setup.optimizer(Scope::master,
                               {{"optimizer", "sgd"}, {"momentum", "0.9"}, {"nesterov", "true"}})) {}

  void receive(const Message& message) override {
    Tensor delta = message.mean;  // in the same memory
    if (!receives_deltas_) at::sub_out(delta, weights_, message.mean);
    outer_->step(weights_, delta, lr_);
    message.mean.copy_(weights_);
  }

 private:
  bool receives_deltas_;
  double lr_;
  Tensor weights_;
  std::unique_ptr<Optimizer> outer_;
};

// A codec works on each node's own delta, for which the nodes keep a copy of the master.
class DiLoCo final : public Stage {
 public:
  explicit DiLoCo(Setup& setup)
      : period_(setup.options(), 100),
        compressor_(setup),
        anchor_(compressor_.is_on() ? setup.state("anchor", Scope::replicated, setup.initial_params())
                                    : Tensor()) {
    setup.serve<Master>(compressor_.is_on());
    setup.access({.writes_params = true});
    setup.forecast({.at = period_, .billing = compressor_.billing(), .via_master = true});
  }

  void step(Node& node) override {
    if (!period_.ends_at(node.step())) return;
    const Tensor& message = node.params();
    if (compressor_.is_on()) compressor_.apply(message.neg_().add_(anchor_));
    node.world().mean_via_master(message, compressor_.billing());
    if (compressor_.is_on()) anchor_.copy_(message);
  }

 private:
  Period period_;
  Compressor compressor_;
  Tensor anchor_;
};

const RegisterStage<DiLoCo> stage("diloco", "takes an outer optimizer step on the nodes' mean change");
const RegisterStrategy diloco("diloco", {"clip", "optimizer", "diloco"},
                              "local steps, then an outer step on a master copy");
const RegisterStrategy muloco("muloco", {"clip", "muon", "diloco"},
                              "DiLoCo with Muon as the inner optimizer");

}  // namespace
}  // namespace skerry
