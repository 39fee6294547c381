#include "skerry/optimizer.hpp"

namespace skerry {
namespace {

// torch.optim.Adagrad:  s += g^2;  weights -= lr g / (sqrt(s) + eps)
class Adagrad final : public Optimizer {
 public:
  explicit Adagrad(Setup& setup)
      : eps_(setup.options().real("eps", 1e-10, "added to the denominator", Range::positive())),
        decay_(setup.options(), setup.layout(), 0),
        squares_(setup.state("square_sum")) {}

  void step(const Tensor& params, const Tensor& raw_grads, double lr) override {
    const Tensor grads = decay_.added_to(raw_grads, params);
    const Tensor roots = squares_.addcmul_(grads, grads).sqrt();
    for (const WeightDecay::Span& span : decay_.scaled_spans())
      span.of(params).addcdiv_(span.of(grads), span.of(roots).add_(eps_ * span.scaling.eps),
                               -lr * span.scaling.step);
  }

  bool follows_scaling() const override { return true; }

 private:
  double eps_;
  WeightDecay decay_;
  Tensor squares_;
};

const RegisterOptimizer<Adagrad> adagrad_optimizer("adagrad",
                                                   "steps scaled by the sum of all squared gradients");

}  // namespace
}  // namespace skerry
