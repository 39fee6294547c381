#include "skerry/stage.hpp"

namespace skerry {
namespace {

class AllReduce final : public Stage {
 public:
  explicit AllReduce(Setup& setup) {
    setup.access({.reads_grads = true, .writes_grads = true});
    setup.forecast({});
    setup.replicate_gradients();
  }

  void step(Node& node) override { node.world().mean(node.grads()); }
};

const RegisterStage<AllReduce> stage("all-reduce", "averages the gradients over all nodes");
const RegisterStrategy ddp("ddp", {"all-reduce", "clip", "optimizer"},
                           "data parallel: one model, synced at every step");

}  // namespace
}  // namespace skerry
