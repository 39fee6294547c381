#include "skerry/codec.hpp"
#include "skerry/stage.hpp"

namespace skerry {
namespace {

// PyTorch's names for them, under Adam, RMSprop and Adagrad.
bool is_second_moment(const std::string& name) {
  return name.ends_with("exp_avg_sq") || name.ends_with("square_avg") || name.ends_with("square_sum");
}

// The optimizer's first or second moment, which travels as one message however many tensors hold it.
class Moment {
 public:
  Moment(Setup& setup, const std::string& which, int64_t factor, const Period& weights) {
    const Section& options = setup.options();
    const std::string option = which + "-every";
    const std::optional<int64_t> every =
        options.integer_or(option, "auto",
                           concat("steps from one mean of the optimizer's ", which,
                                  " moment to the next; auto is ", factor, " times every"),
                           Range::at_least(1));
    period_ = Period(every.value_or(factor * weights.every()), weights.offset());
    for (const auto& [name, tensor] : setup.optimizer_state()) {
      const bool is_counter = tensor.numel() == 1 || !tensor.is_floating_point();
      if (is_counter || is_second_moment(name) != (which == "second")) continue;
      pieces_.push_back(tensor.view(-1));
      sizes_.push_back(tensor.numel());
      bytes_ += 4 * tensor.numel();
    }
    options.used_only_if({option}, {bytes_ > 0, "optim.kind", concat("keeps a ", which, " moment")});
    if (bytes_ == 0) return;
    if (!is_in_place()) setup.scratch({.held = bytes_});
    setup.forecast({.at = period_, .billing = {.bytes = bytes_}, .leaves_weights = true});
  }

  void sync(Node& node) const {
    if (pieces_.empty() || !period_.ends_at(node.step())) return;
    if (is_in_place()) {
      node.world().mean(pieces_.front(), {.stays_intact = true});
      return;
    }
    const Tensor message = at::cat(pieces_).to(at::kFloat);
    node.world().mean(message, {.stays_intact = true});
    at::_foreach_copy_(pieces_, message.split_with_sizes(sizes_));
  }

 private:
  bool is_in_place() const { return pieces_.size() == 1 && pieces_.front().scalar_type() == at::kFloat; }

  Period period_;
  std::vector<Tensor> pieces_;
  std::vector<int64_t> sizes_;
  int64_t bytes_ = 0;
};

// DES-LOC (Iacob et al. 2025, arXiv 2505.22549): the weights and the optimizer's two moments are averaged,
// each at a period of its own. A codec gets each node's change of the weights since their last sync.
class DesLoc final : public Stage {
 public:
  explicit DesLoc(Setup& setup) : period_(setup.options(), 32), message_(setup, Compressor(setup)) {
    setup.access({.writes_params = true});
    setup.replicate_optimizer_state();
    setup.forecast({.at = period_, .billing = message_.billing()});
    moments_.emplace_back(setup, "first", 3, period_);
    moments_.emplace_back(setup, "second", 6, period_);
  }

  void step(Node& node) override {
    if (period_.ends_at(node.step())) {
      node.world().mean(node.params(), message_.pack(node.params()));
      message_.unpack(node.params());
    }
    for (const Moment& moment : moments_) moment.sync(node);
  }

 private:
  Period period_;
  WeightMessage message_;
  std::vector<Moment> moments_;
};

const RegisterStage<DesLoc> des_loc_stage("des-loc",
                                          "averages the weights, and the optimizer's moments less often");
const RegisterStrategy des_loc(
    "des-loc", {"clip", "optimizer", "des-loc"},
    "local steps, with means of the weights and rarer ones of the optimizer's moments");

// MT-DAO (Iacob et al. 2025, arXiv 2510.05361) differs only in its optimizer.
const RegisterStage<DesLoc> mt_dao_stage("mt-dao", "the same as des-loc, with options of its own");
const RegisterStrategy mt_dao("mt-dao", {"clip", "qhadamw", "mt-dao"},
                              "DES-LOC with a slow momentum that lasts between syncs");

}  // namespace
}  // namespace skerry
