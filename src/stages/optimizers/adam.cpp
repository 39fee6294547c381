#include <cmath>
#include <map>
#include <tuple>

#include "skerry/optimizer.hpp"

namespace skerry {
namespace {

enum class Form : uint8_t { coupled, decoupled, quasi_hyperbolic };

// torch.optim.Adam and AdamW, through the kernels that their `fused=True` uses. The quasi-hyperbolic form (Ma
// and Yarats 2019) steps along  ((1 - omega) g + omega m) / (sqrt(v) + eps),  with Adam's corrected moments m
// and v.
template <Form Kind>
class Adam final : public Optimizer {
  static constexpr bool mixes = Kind == Form::quasi_hyperbolic;

 public:
  explicit Adam(Setup& setup)
      : beta1_(setup.options().real("beta1", mixes ? 0.999 : 0.9, "decay of the first moment",
                                    Range::below_one())),
        beta2_(setup.options().real("beta2", mixes ? 0.9999 : 0.999, "decay of the second moment",
                                    Range::below_one())),
        eps_(setup.options().real("eps", 1e-8, "added to the denominator", Range::positive())),
        omega_(mixes ? setup.options().real("omega", 0.9,
                                            "share of the first moment in a step; the rest is the gradient",
                                            Range::between(0, 1))
                     : 1),
        decay_(setup.options(), setup.layout(), Kind == Form::coupled ? 0 : 0.01),
        first_(setup.state("exp_avg")),
        second_(setup.state("exp_avg_sq")),
        steps_(setup.state("step", Scope::local, at::zeros({}))),
        layout_(&setup.layout()) {}

  void step(const Tensor& params, const Tensor& grads, double lr) override {
    struct Lists {
      std::vector<Tensor> params, grads, first, second, steps;
    };
    std::map<std::tuple<double, double, double>, Lists> by_settings;
    const auto add = [&](const WeightDecay::Span& span, const Tensor& steps) {
      // The kernel multiplies a decoupled decay by the scaled rate, which this undoes.
      const double decay = Kind == Form::coupled ? span.coupled_rate() : span.rate / span.scaling.step;
      Lists& lists = by_settings[{decay, lr * span.scaling.step, eps_ * span.scaling.eps}];
      lists.params.push_back(span.of(params));
      lists.grads.push_back(span.of(grads));
      lists.first.push_back(span.of(first_));
      lists.second.push_back(span.of(second_));
      lists.steps.push_back(steps);
    };
    steps_.add_(1);
    if (missed_.empty()) {
      for (const auto& span : decay_.spans()) add(span, steps_);
    } else {
      auto span = decay_.spans().begin();
      for (const Slot& slot : layout_->slots()) {
        while (slot.offset + slot.size > span->offset + span->size) ++span;
        add({slot.offset, slot.size, span->rate, span->scaling},
            missed_.contains(slot.name) ? (steps_ - missed_.at(slot.name)).clamp_min_(1) : steps_);
      }
    }
    if (mixes) decay_.shrink(params, lr);
    for (const auto& [settings, lists] : by_settings) {
      const auto [decay, rate, eps] = settings;
      using Kernel =
          std::conditional_t<Kind == Form::coupled, at::_ops::_fused_adam_, at::_ops::_fused_adamw_>;
      Kernel::call(lists.params, lists.grads, lists.first, lists.second, {}, lists.steps, rate * omega_,
                   beta1_, beta2_, mixes ? 0 : decay, eps, /*amsgrad=*/false, /*maximize=*/false, {}, {});
      for (size_t i = 0; mixes && i < lists.params.size(); ++i) {
        // In fp32, 1 - beta2^steps would lose half of its digits.
        const Tensor correction = -at::expm1(lists.steps[i] * std::log(beta2_));
        lists.params[i].addcdiv_(lists.grads[i], (lists.second[i] / correction).sqrt_().add_(eps),
                                 rate * (omega_ - 1));
      }
    }
  }

  void set_missed_steps(const std::map<std::string, int64_t>& by_name) override { missed_ = by_name; }

  bool follows_scaling() const override { return true; }

 private:
  double beta1_;
  double beta2_;
  double eps_;
  double omega_;
  WeightDecay decay_;
  Tensor first_;
  Tensor second_;
  Tensor steps_;
  const Layout* layout_;
  std::map<std::string, int64_t> missed_;
};

const RegisterOptimizer<Adam<Form::decoupled>> adamw("adamw", "Adam with decoupled weight decay");
const RegisterOptimizer<Adam<Form::coupled>> adam("adam", "Adam, with weight decay added to the gradient");
const RegisterOptimizer<Adam<Form::quasi_hyperbolic>> qhadamw(
    "qhadamw", "AdamW that mixes the gradient into a slow momentum");

}  // namespace
}  // namespace skerry
