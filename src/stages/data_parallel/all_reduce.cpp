#include "skerry/codec.hpp"
#include "skerry/stage.hpp"

namespace skerry {
namespace {

// As in PyTorch's hooks for DDP, a codec has no error feedback unless it is asked for.
template <bool PerSite>
class AllReduce final : public Stage {
 public:
  explicit AllReduce(Setup& setup)
      : compressor_(setup, /*feeds_back_by_default=*/false),
        billing_(compressor_.billing()),
        sites_(PerSite ? setup.regions() : std::vector<int>()) {
    billing_.during_backward =
        setup.options().flag("overlap", false, "send the gradients during the backward pass");
    setup.access({.reads_grads = true, .writes_grads = true});
    setup.forecast({.billing = billing_, .groups = sites_});
    setup.replicate_gradients(sites_);
  }

  void step(Node& node) override {
    compressor_.apply(node.grads());
    (PerSite ? fixed_group(node, sites_) : node.world()).mean(node.grads(), billing_);
  }

 private:
  Compressor compressor_;
  Billing billing_;
  std::vector<int> sites_;
};

const RegisterStage<AllReduce<true>> site_all_reduce_stage("site-all-reduce",
                                                           "averages the gradients within each region");
const RegisterStage<AllReduce<false>> all_reduce_stage("all-reduce", "averages the gradients over all nodes");
const RegisterStrategy ddp("ddp", {"all-reduce", "clip", "optimizer"},
                           "data parallel: one model, synced at every step");

}  // namespace
}  // namespace skerry
