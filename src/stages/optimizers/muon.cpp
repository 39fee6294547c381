#include <algorithm>
#include <cmath>

#include "skerry/optimizer.hpp"

namespace skerry {
namespace {

bool is_hidden_matrix(const Slot& slot) { return slot.block != Slot::no_block && slot.shape.size() == 2; }

// Five Newton-Schulz steps in bf16, with Keller Jordan's coefficients, bring the singular values near 1.
Tensor orthogonalise(const Tensor& matrix) {
  const bool is_tall = matrix.size(0) > matrix.size(1);
  Tensor x = (is_tall ? matrix.t() : matrix).to(at::kBFloat16);
  x.div_(at::linalg_vector_norm(x).clamp_min(1e-7));
  // Most CPUs emulate bf16 products at a twentieth of the speed, so there they are made in fp32 and rounded.
  const at::ScalarType working = x.is_cpu() ? at::kFloat : at::kBFloat16;
  const auto rounded = [&](const Tensor& values) { return values.to(at::kBFloat16).to(working); };
  x = rounded(x);
  for (int round = 0; round < 5; ++round) {
    const Tensor gram = rounded(x.mm(x.t()));
    x = rounded(at::addmm(x, rounded(at::addmm(gram, gram, gram, -4.7750, 2.0315)), x, 3.4445));
  }
  return is_tall ? x.t() : x;
}

// torch.optim.Muon on the matrices of the model's blocks, and AdamW on all else.
class Muon final : public Optimizer {
 public:
  explicit Muon(Setup& setup)
      : momentum_(setup.options().real("momentum", 0.95, "momentum", Range::below_one())),
        nesterov_(setup.options().flag("nesterov", true, "look ahead along the momentum")),
        matches_adamw_(setup.options().choice("adjust-lr", "original", {"original", "match-rms-adamw"},
                                              "how a matrix's shape scales its rate") != "original"),
        adamw_scale_(setup.options().real("adamw-lr-scale", 1,
                                          "a factor on the rate of the weights that AdamW updates",
                                          Range::at_least(0))),
        decay_(setup.options().real("weight-decay", 0.1, "weight decay", Range::at_least(0))),
        rest_(setup.layout(), std::not_fn(is_hidden_matrix)),
        adamw_(optimizers().at("adamw")(
            *setup.part("adamw", rest_.layout(), {{"weight-decay", concat(decay_)}}))) {
    for (const Slot& slot : setup.layout().slots()) {
      if (is_hidden_matrix(slot))
        matrices_.emplace_back(slot, setup.state(slot.name, Scope::local, at::zeros({}).expand(slot.shape)));
    }
    const Section& options = setup.options();
    options.used_only_if({"nesterov"}, {momentum_ > 0 || !nesterov_, options.key("momentum"), "is above 0"});
    options.used_only_if({"beta1", "beta2", "eps", "decay"},
                         {adamw_scale_ > 0, options.key("adamw-lr-scale"), "is above 0"});
    if (!matrices_.empty()) return;
    if (options.key("kind") == "optim.kind")
      throw InputError(
          "the model's blocks have no matrices for Muon, so AdamW would update all weights; set optim.kind "
          "to adamw, and use diloco in place of muloco");
    // An outer optimizer may be given only a fragment of the model.
    setup.warn(
        concat(options.key("optimizer"),
               " is muon, but some of its steps get no matrix of the model's blocks, so AdamW makes those"));
  }

  void step(const Tensor& params, const Tensor& grads, double lr) override {
    for (const auto& [slot, average] : matrices_) {
      const Tensor grad = slot.view(grads);
      average.lerp_(grad, 1 - momentum_);
      const auto rows = static_cast<double>(slot.shape[0]);
      const auto columns = static_cast<double>(slot.shape[1]);
      // An orthogonal step changes a layer's outputs equally at any width, so it needs no Scaling. The factor
      // that matches AdamW grows with the root of the width, and is taken back to that of the base model.
      const double scale = matches_adamw_ ? 0.2 * std::sqrt(std::max(rows, columns) * slot.scaling.step)
                                          : std::sqrt(std::max(1.0, rows / columns));
      slot.view(params)
          .mul_(1 - lr * decay_)
          .sub_(orthogonalise(nesterov_ ? grad.lerp(average, momentum_) : average), lr * scale);
    }
    if (rest_.layout().size() == 0) return;
    const Tensor rest = rest_.gather(params);
    adamw_->step(rest, rest_.gather(grads), lr * adamw_scale_);
    rest_.scatter(rest, params);
  }

  void set_missed_steps(const std::map<std::string, int64_t>& by_name) override {
    adamw_->set_missed_steps(by_name);
  }

  bool follows_scaling() const override { return true; }

 private:
  double momentum_;
  bool nesterov_;
  bool matches_adamw_;
  double adamw_scale_;
  double decay_;
  Selection rest_;
  std::unique_ptr<Optimizer> adamw_;
  std::vector<std::pair<Slot, Tensor>> matrices_;
};

const RegisterOptimizer<Muon> muon_optimizer(
    "muon", "orthogonalised momentum for the blocks' matrices, and AdamW for the rest");

}  // namespace
}  // namespace skerry
