#include "skerry/optimizer.hpp"

namespace skerry {
namespace {

// torch.optim.SGD:  v = mu v + g;  weights -= lr v, or lr (g + mu v) with Nesterov
class Sgd final : public Optimizer {
 public:
  explicit Sgd(Setup& setup)
      : momentum_(setup.options().real("momentum", 0, "momentum", Range::below_one())),
        nesterov_(setup.options().flag("nesterov", false, "look ahead along the momentum")),
        decay_(setup.options(), setup.layout(), 0),
        velocity_(momentum_ == 0 ? Tensor() : setup.state("velocity")) {
    // To turn it off along with the momentum says only what is so.
    setup.options().used_only_if(
        {"nesterov"}, {momentum_ > 0 || !nesterov_, setup.options().key("momentum"), "is above 0"});
  }

  void step(const Tensor& params, const Tensor& raw_grads, double lr) override {
    const Tensor grads = decay_.added_to(raw_grads, params);
    for (const WeightDecay::Span& span : decay_.scaled_spans()) {
      // A step is in proportion to the gradient, so the rate makes up for the gradient's scale.
      const double rate = lr * (span.scaling.step / span.scaling.gradient);
      if (momentum_ == 0) {
        span.of(params).sub_(span.of(grads), rate);
        continue;
      }
      // The fused kernel writes to the gradient only when it is given a scale.
      at::_fused_sgd_({span.of(params)}, {span.of(grads)}, {span.of(velocity_)}, /*weight_decay=*/0,
                      momentum_, rate,
                      /*dampening=*/0, nesterov_, /*maximize=*/false, /*is_first_step=*/false);
    }
  }

  bool follows_scaling() const override { return true; }

 private:
  double momentum_;
  bool nesterov_;
  WeightDecay decay_;
  Tensor velocity_;
};

const RegisterOptimizer<Sgd> sgd_optimizer("sgd", "gradient descent, with optional momentum");

}  // namespace
}  // namespace skerry
