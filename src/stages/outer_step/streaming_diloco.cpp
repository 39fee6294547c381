#include <algorithm>

#include "skerry/codec.hpp"
#include "skerry/outer.hpp"
#include "skerry/stage.hpp"

namespace skerry {
namespace {

// The fragments of blocks, and then one of all other weights.
std::vector<Selection> cut_fragments(const Section& options, const Layout& layout) {
  const auto blocks_each =
      options.integer_or("blocks", "all", "model blocks per fragment; all makes the whole model one fragment",
                         Range::at_least(1));
  const bool strided = options.choice("pattern", "strided", {"strided", "sequential"},
                                      "which blocks go together") == "strided";
  const int64_t blocks = std::ranges::max(layout.slots(), {}, &Slot::block).block + 1;
  const int64_t count = blocks_each ? (blocks + *blocks_each - 1) / *blocks_each : 0;
  options.used_only_if({"pattern"}, {count > 1 && blocks_each > 1, options.key("blocks"),
                                     "is above 1, and below the model's number of blocks"});
  options.used_only_if({"blocks"},
                       {blocks > 0 || !blocks_each, "model.kind", "names a model that has blocks"});
  const auto fragment_of = [&](const Slot& slot) {
    return !blocks_each || slot.block == Slot::no_block ? count
           : strided                                    ? slot.block % count
                                                        : slot.block / *blocks_each;
  };
  std::vector<Selection> fragments;
  for (int64_t number = 0; number <= count; ++number) {
    Selection fragment(layout, [&](const Slot& slot) { return fragment_of(slot) == number; });
    if (fragment.layout().size() > 0) fragments.push_back(std::move(fragment));
  }
  return fragments;
}

// Streaming DiLoCo (Douillard et al. 2025, arXiv 2501.18512). The fragments take turns. Each sends
// master - weights, and `delay` steps later takes its outer step and sets
//   weights = alpha weights + (1 - alpha) master
class StreamingDiLoCo final : public Stage {
 public:
  explicit StreamingDiLoCo(Setup& setup)
      : rate_(setup, 0.4),
        measures_(setup),
        turns_(setup.series("fragment", SeriesType::integer, "the fragment whose outer step this is")) {
    const Section options = setup.options().with_defaults({{"blocks", "3"}});
    const int64_t every = options.integer("every", 100, "steps from one sync of a fragment to its next",
                                          Range::between(1, 1e12));
    const int64_t offset = options.integer(
        "offset", 0, "steps by which every send is delayed; may be negative", Range::between(-1e12, 1e12));
    delay_ = options.integer("delay", 1, "steps that a message has to arrive", Range::at_least(0));
    alpha_ =
        options.real("alpha", 0.5, "the share of a node's own weights that it keeps", Range::between(0, 1));
    start_ = setup.state_start();
    if (delay_ >= every)
      options.refuse("delay", concat("must be below ", options.key("every"), " (", every, "), got ", delay_));

    setup.access({.writes_params = true});
    setup.state_depends_on({"every", "offset", "delay", "blocks", "pattern"});
    setup.master(Scope::replicated, [this, size = setup.layout().size()] {
      Tensor whole = at::empty({size}, fragments_.front().master.options());
      for (const Fragment& fragment : fragments_) fragment.weights.scatter(fragment.master, whole);
      return whole;
    });
    const std::vector<Selection> selections = cut_fragments(options, setup.layout());
    for (const Selection& weights : selections) {
      const int64_t number = std::ssize(fragments_);
      const auto part = setup.part(concat("fragment-", number), weights.layout());
      const Merger merger(*part);
      Fragment& fragment = fragments_.emplace_back(
          Fragment{.weights = weights,
                   .sends = Period(every, offset + (number + 1) * every / std::ssize(selections) - every),
                   .master = part->state("master", Scope::replicated, part->initial_params()),
                   .message = part->state("message", Scope::replicated),
                   .outer = part->optimizer(
                       Scope::replicated, {{"optimizer", "sgd"}, {"momentum", "0.9"}, {"nesterov", "true"}}),
                   .merger = merger,
                   .compressor = Compressor(*part, merger.choice())});
      Forecast sync{.at = fragment.sends, .billing = billing(fragment)};
      std::ranges::transform(weights.layout().slots(), std::back_inserter(sync.weights), &Slot::name);
      setup.forecast(sync);
    }
  }

  void step(Node& node) override {
    for (Fragment& fragment : fragments_) {
      if (fragment.sends.ends_at(node.step())) {
        measures_.record(
            node, fragment.message.copy_(fragment.master).sub_(fragment.weights.gather(node.params())));
        fragment.compressor.apply(fragment.message);
        fragment.merger.merge(node.world(), fragment.message, billing(fragment));
      }
      if (const int64_t sent_at = node.step() - delay_; fragment.sends.ends_at(sent_at) && sent_at > start_) {
        turns_.record(static_cast<double>(&fragment - fragments_.data()));
        fragment.outer->step(fragment.master, fragment.message,
                             rate_.for_step(node.step(), fragment.message));
        fragment.weights.scatter(at::lerp(fragment.master, fragment.weights.gather(node.params()), alpha_),
                                 node.params());
      }
    }
  }

 private:
  struct Fragment {
    Selection weights;
    Period sends;
    Tensor master;
    Tensor message;
    std::unique_ptr<Optimizer> outer;
    Merger merger;
    Compressor compressor;
  };

  Billing billing(const Fragment& fragment) const {
    Billing overlapped = fragment.compressor.billing();
    overlapped.overlap = delay_;
    return overlapped;
  }

  OuterRate rate_;
  RoundMeasures measures_;
  Series turns_;
  int64_t delay_;
  double alpha_;
  int64_t start_;  // nothing was sent up to this step
  std::vector<Fragment> fragments_;
};

const RegisterStage<StreamingDiLoCo> streaming_diloco_stage(
    "streaming-diloco", "syncs one fragment at a time, while training goes on");
const RegisterStrategy streaming_diloco_strategy("streaming-diloco",
                                                 {"clip", "optimizer", "streaming-diloco"},
                                                 "DiLoCo in fragments, with overlapped syncs");

}  // namespace
}  // namespace skerry
