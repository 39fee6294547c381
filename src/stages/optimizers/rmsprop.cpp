#include "skerry/optimizer.hpp"

namespace skerry {
namespace {

// torch.optim.RMSprop:  s = alpha s + (1 - alpha) g^2;  v = mu v + g / (sqrt(s) + eps);  weights -= lr v
class RmsProp final : public Optimizer {
 public:
  explicit RmsProp(Setup& setup)
      : alpha_(setup.options().real("alpha", 0.99, "decay of the mean square", Range::below_one())),
        eps_(setup.options().real("eps", 1e-8, "added to the denominator", Range::positive())),
        momentum_(setup.options().real("momentum", 0, "momentum", Range::below_one())),
        decay_(setup.options(), setup.layout(), 0),
        squares_(setup.state("square_avg")),
        velocity_(momentum_ == 0 ? Tensor() : setup.state("velocity")) {}

  void step(const Tensor& params, const Tensor& raw_grads, double lr) override {
    const Tensor grads = decay_.added_to(raw_grads, params);
    const Tensor roots = squares_.mul_(alpha_).addcmul_(grads, grads, 1 - alpha_).sqrt();
    for (const WeightDecay::Span& span : decay_.scaled_spans()) {
      const Tensor denominator = span.of(roots).add_(eps_ * span.scaling.eps);
      const double rate = lr * span.scaling.step;
      if (momentum_ == 0) {
        span.of(params).addcdiv_(span.of(grads), denominator, -rate);
      } else {
        span.of(params).sub_(span.of(velocity_).mul_(momentum_).addcdiv_(span.of(grads), denominator), rate);
      }
    }
  }

  bool follows_scaling() const override { return true; }

 private:
  double alpha_;
  double eps_;
  double momentum_;
  WeightDecay decay_;
  Tensor squares_;
  Tensor velocity_;
};

const RegisterOptimizer<RmsProp> rmsprop_optimizer("rmsprop",
                                                   "steps scaled by a running mean of squared gradients");

}  // namespace
}  // namespace skerry
