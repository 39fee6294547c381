#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "skerry/registry.hpp"
#include "skerry/setup.hpp"

namespace skerry {

/// An update rule on flat buffers. Any optimizer serves as the inner one and as DiLoCo's outer one.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// Changes `params` in place and leaves `grads` as it is.
  virtual void step(const Tensor& params, const Tensor& grads, double lr) = 0;

  /// A weight of a Python model may get its first gradient late. This says how many steps each such weight
  /// has missed, for a rule that counts steps.
  virtual void set_missed_steps(const std::map<std::string, int64_t>& /*by_name*/) {}

  /// Whether step() applies each Slot's Scaling. A model that has any is refused otherwise.
  virtual bool follows_scaling() const { return false; }
};

using OptimizerFactory = std::function<std::unique_ptr<Optimizer>(Setup&)>;
Registry<OptimizerFactory>& optimizers();

/// Define one at namespace scope to make T, constructed from a Setup, a value of optim.kind.
template <class T>
struct RegisterOptimizer {
  RegisterOptimizer(const std::string& name, const std::string& summary) {
    optimizers().add(name, summary, [](Setup& setup) { return std::make_unique<T>(setup); });
  }
};

/// The options `weight-decay` and `decay`, which all optimizers share.
class WeightDecay {
 public:
  /// A stretch of the flat buffer that decays at one rate, and has one Scaling.
  struct Span {
    int64_t offset;
    int64_t size;
    double rate;
    Scaling scaling{};

    Tensor of(const Tensor& flat) const { return flat.narrow(0, offset, size); }

    /// The factor on the weights that is added to their gradient. Under SGD, a step then takes the same share
    /// off the weights at any Scaling.
    double coupled_rate() const { return rate * scaling.gradient / scaling.step; }
  };

  WeightDecay(const Section& options, const Layout& layout, double default_rate);

  /// Together these cover the buffer.
  const std::vector<Span>& spans() const { return spans_; }

  /// The same stretches, joined where only their decay differs. With no Scaling, that is the whole buffer.
  const std::vector<Span>& scaled_spans() const { return scaled_spans_; }

  /// grads + rate * params, which is `grads` itself where nothing decays.
  Tensor added_to(const Tensor& grads, const Tensor& params) const;

  /// params *= 1 - lr * rate
  void shrink(const Tensor& params, double lr) const;

 private:
  std::vector<Span> spans_;
  std::vector<Span> scaled_spans_;
};

}  // namespace skerry
