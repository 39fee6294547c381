#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>
#include <future>

#include "skerry/device.hpp"
#include "skerry/sparse.hpp"
#include "skerry/stage.hpp"

namespace skerry {
namespace {

// A random order of the `size` weights is cut into sets of `count`, and the last set is what is left.
struct SetSizes {
  // How many sets are taken from one order.
  int64_t parts() const { return selector == "random" ? 1 : (size + count - 1) / count; }
  int64_t first_of(int64_t round) const { return round % parts() * count; }
  int64_t of(int64_t round) const { return std::min(count, size - first_of(round)); }

  std::string selector;
  int64_t size;
  int64_t count;
};

// The set of indices of each round. A set is a stretch of a random order, which is never stored.
class IndexSets {
 public:
  IndexSets(SetSizes sizes, const Key& key) : sizes_(std::move(sizes)), key_(key) {}

  const SetSizes& sizes() const { return sizes_; }

  const Tensor& of(int64_t round, at::Device device) {
    if (round == round_) return indices_;
    indices_ = upload(round == round_ + 1 && next_.valid() ? next_.get() : draw(round), device);
    round_ = round;
    // A GPU would idle while the host draws, so another thread draws the next set during the next step.
    if (!device.is_cpu()) next_ = std::async(std::launch::async, &IndexSets::draw, this, round + 1);
    return indices_;
  }

 private:
  Tensor draw(int64_t round) const {
    const Key order = key_.fold(sizes_.selector == "cycle" ? 0 : round / sizes_.parts());
    const int64_t first = sizes_.first_of(round);
    Tensor indices = at::empty({sizes_.of(round)}, at::kLong);
    auto* chosen = indices.mutable_data_ptr<int64_t>();
    at::parallel_for(0, indices.numel(), 4096, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) chosen[i] = order.permuted(first + i, sizes_.size);
    });
    return indices;
  }

  SetSizes sizes_;
  Key key_;
  int64_t round_ = -1;
  Tensor indices_;
  std::future<Tensor> next_;  // last, because its thread reads the others
};

// SPARTA (Beton et al. 2025): averages the weights at a small set of indices. All nodes draw the same set,
// so only values are sent. The mean replaces those weights `delay` steps later, and the nodes train
// meanwhile.
class Sparta final : public Stage {
 public:
  explicit Sparta(Setup& setup) : period_(setup.options(), 1) {
    const std::string selector =
        setup.options().choice("selector", "random", {"random", "cycle", "partition"},
                               "how each set is chosen: random draws it afresh, cycle goes through one "
                               "shuffled order, and partition shuffles again after each pass");
    const double fraction = setup.options().real("fraction", 0.005, "the share of the weights in a set",
                                                 {.low = 0, .high = 1, .excludes_low = true});
    const int64_t size = setup.layout().size();
    const int64_t count = std::max<int64_t>(1, std::llround(fraction * static_cast<double>(size)));
    setup.options().used_only_if({"selector"}, {count < size, setup.options().key("fraction"), "is below 1"});
    sets_ = setup.shared<IndexSets>("sets", SetSizes{selector, size, count}, setup.key("order"));
    delay_ = setup.options().integer(
        "delay", 1, "steps that a mean has to arrive; 0 makes the nodes wait for it", Range::between(0, 1e6));
    if (setup.nodes() == 1) delay_ = 0;  // it has nothing to wait for
    if (delay_ > 0) {
      const int64_t in_flight = (delay_ - 1) / period_.every() + 1;
      awaited_ = {
          setup.state("indices", Scope::replicated, at::zeros({}, at::kLong).expand({in_flight, count})),
          setup.state("means", Scope::replicated, at::zeros({}).expand({in_flight, count}))};
      setup.state_depends_on({"every", "offset", "delay", "selector"});
    }
    if (setup.has_corrupt_nodes()) shared_ = setup.state("shared", Scope::replicated, setup.initial_params());
    start_ = setup.state_start();
    setup.access({.writes_params = true});
    setup.scratch({.working = 16 * count, .held = 4 * count});
    Forecast sync{.at = period_, .billing = {.bytes = 4 * count, .overlap = delay_}};
    if (selector != "random") {
      sync.bytes_at = [period = period_, sizes = sets_->sizes()](int64_t step) {
        return 4 * sizes.of(period.syncs_before(step));
      };
    }
    setup.forecast(sync);
  }

  void step(Node& node) override {
    const Tensor& params = node.params();
    Sparse sent;
    if (period_.ends_at(node.step())) {
      sent.indices = sets_->of(period_.syncs_before(node.step()), params.device());
      sent.values = params.index_select(0, sent.indices);
      node.world().mean(sent.values,
                        {.overlap = delay_,
                         .origin = shared_.defined() ? shared_.index_select(0, sent.indices) : Tensor()});
    }
    if (const int64_t sent_at = node.step() - delay_; period_.ends_at(sent_at) && sent_at > start_) {
      const Sparse due = delay_ == 0 ? sent : awaited(sent_at);
      params.index_copy_(0, due.indices, due.values);
      if (shared_.defined()) shared_.index_copy_(0, due.indices, due.values);
    }
    if (delay_ > 0 && sent.values.defined()) {
      const Sparse room = awaited(node.step());
      room.indices.copy_(sent.indices);
      room.values.copy_(sent.values);
    }
  }

 private:
  // Where the mean that was sent at a step waits.
  Sparse awaited(int64_t step) const {
    const int64_t round = period_.syncs_before(step);
    const auto row_of = [&](const Tensor& rows) {
      return rows[round % rows.size(0)].narrow(0, 0, sets_->sizes().of(round));
    };
    return {row_of(awaited_.indices), row_of(awaited_.values)};
  }

  Period period_;
  std::shared_ptr<IndexSets> sets_;
  int64_t delay_;
  int64_t start_;   // nothing was sent up to this step
  Sparse awaited_;  // a row for each mean that can be on its way
  Tensor shared_;   // each weight's last mean, from which a corrupt node measures its change
};

const RegisterStage<Sparta> sparta_stage("sparta", "averages a small, changing set of the weights");
const RegisterStrategy alone("sparta", {"clip", "optimizer", "sparta"},
                             "local steps, each followed by averaging a few weights");
const RegisterStrategy both("sparta-diloco", {"clip", "optimizer", "sparta", "diloco"},
                            "SPARTA between DiLoCo's outer steps");

}  // namespace
}  // namespace skerry
