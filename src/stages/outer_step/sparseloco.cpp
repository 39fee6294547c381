#include <algorithm>
#include <cmath>
#include <numeric>

#include "skerry/codec.hpp"
#include "skerry/device.hpp"
#include "skerry/outer.hpp"
#include "skerry/sparse.hpp"
#include "skerry/stage.hpp"

namespace skerry {
namespace {

// How the weights are cut into chunks, and how many values are sent of each.
struct Chunking {
  Tiles tiles;
  TopK top_k;
  std::vector<int64_t> kept;  // of each tensor, in the tiled order
};

// A tile with fewer than `chunk` values sends fewer than k in proportion. A half rounds to the even number.
Chunking tiled_chunks(const Layout& layout, int64_t chunk, int64_t k) {
  const auto k_for = [density = static_cast<double>(k) / static_cast<double>(chunk)](int64_t size) {
    return std::max<int64_t>(1, std::llrint(std::min(density, 1.0) * static_cast<double>(size)));
  };
  const Tiles tiles(layout, static_cast<int64_t>(std::sqrt(chunk)));
  std::vector<int64_t> kept;
  for (const Tiles::Kind& kind : tiles.kinds()) {
    const int64_t area = kind.height * kind.width;
    for (const Slot& slot : kind.slots) kept.push_back(slot.size / area * k_for(area));
  }
  return {tiles, TopK(tiles.chunks(), k_for), kept};
}

// All weights count as one vector, whose tiled order is its own.
Chunking flat_chunks(const Layout& layout, int64_t chunk, int64_t k) {
  Layout vector;
  vector.add("all", {layout.size()});
  const TopK top_k(layout.size(), chunk, k);
  return {Tiles(vector, 1), top_k, {top_k.kept()}};
}

Chunking read_chunking(const Setup& setup, int64_t k) {
  const int64_t chunk = setup.options().integer(
      "chunk", 4096, "weights in a chunk; 4096 makes tiles of up to 64 x 64", Range::at_least(1));
  const std::string kind = setup.options().choice(
      "chunking", "tiles", {"tiles", "flat"},
      "tiles cuts each tensor by itself, as the authors do; flat cuts the vector of all weights into runs");
  return (kind == "tiles" ? tiled_chunks : flat_chunks)(setup.layout(), chunk, k);
}

// The authors' quantiser, for the chosen values of all tensors at once. With a tensor's mean m and sample
// deviation s, a value x falls in the bin  clamp(round((x - m) / (1.5 s) + 2), 0, 3),  and decodes to the
// mean of that bin.
class StatisticalQuantiser final : public Codec {
 public:
  explicit StatisticalQuantiser(const std::vector<int64_t>& kept) : kept_(at::tensor(kept)) {}

  void round_trip(const Tensor& values) const override {
    const Tensor counts = upload(kept_, values.device());
    // The number of the tensor that each value belongs to.
    const Tensor tensors = at::bucketize(at::arange(values.numel(), counts.options()), counts.cumsum(0),
                                         /*out_int32=*/false, /*right=*/true);
    const Tensor exact = values.to(at::kDouble);
    const auto sums = [&](const Tensor& groups, int64_t size, const Tensor& terms) {
      return at::zeros({size}, terms.options()).index_add_(0, groups, terms);
    };
    const int64_t size = counts.numel();
    const Tensor centred = exact - (sums(tensors, size, exact) / counts).index_select(0, tensors);
    const Tensor deviations = (sums(tensors, size, centred.square()) / (counts - 1)).sqrt_();
    // Equal values give 0 / 0. They share one bin, whichever that is.
    const Tensor own_bins =
        (centred / (1.5 * deviations).index_select(0, tensors)).nan_to_num_().add_(2).round_().clamp_(0, 3);
    const Tensor bins = own_bins.to(at::kLong).add_(tensors, 4);
    const Tensor means = sums(bins, 4 * size, exact) / sums(bins, 4 * size, at::ones_like(exact));
    values.copy_(means.index_select(0, bins));
  }

  // Each tensor also sends its mean and its four levels, in float32.
  int64_t bytes(int64_t count) const override { return (count + 3) / 4 + 20 * kept_.numel(); }

 private:
  Tensor kept_;
};

// Any other codec takes the tensors one by one.
class EachTensor final : public Codec {
 public:
  EachTensor(std::unique_ptr<Codec> codec, std::vector<int64_t> kept)
      : codec_(std::move(codec)), kept_(std::move(kept)) {}

  void round_trip(const Tensor& values) const override {
    for (const Tensor& part : values.split_with_sizes(kept_)) codec_->round_trip(part);
  }

  int64_t bytes(int64_t /*count*/) const override {
    return std::transform_reduce(kept_.begin(), kept_.end(), int64_t{0}, std::plus(),
                                 [&](int64_t count) { return codec_->bytes(count); });
  }

 private:
  std::unique_ptr<Codec> codec_;
  std::vector<int64_t> kept_;
};

std::unique_ptr<Codec> read_quantiser(const Section& options, const Chunking& chunking, int64_t k) {
  std::vector<std::string> names = codecs().names();
  names.insert(names.begin(), "statistical");
  const std::string name = options.choice(
      "codec", "statistical", names, "how the chosen values are sent; statistical is the authors' 2 bits");
  if (name == "statistical") return std::make_unique<StatisticalQuantiser>(chunking.kept);
  return std::make_unique<EachTensor>(codecs().at(name)(options.with_defaults({{"block", concat(k)}})),
                                      chunking.kept);
}

Divisor read_divisor(const Section& options) {
  const std::string name =
      options.choice("divisor", "senders", {"senders", "nodes"},
                     "a value is averaged over the nodes that sent it, or over all nodes");
  return name == "senders" ? Divisor::senders : Divisor::members;
}

// SparseLoCo (Sarfi et al. 2025, arXiv 2508.15706). Error feedback takes the place of outer momentum:
//   e = decay e + master - weights;  q = quantise(top-k(e));  e -= q
//   master -= lr merge(q);  weights = master
class SparseLoCo final : public Stage {
 public:
  explicit SparseLoCo(Setup& setup)
      : period_(setup.options(), 15),
        rate_(setup, 1),
        decay_(setup.options().real("error-decay", 0.95, "decay of what has not been sent",
                                    Range::between(0, 1))),
        k_(setup.options().integer("top-k", 128, "values sent of each whole chunk", Range::at_least(1))),
        chunking_(read_chunking(setup, k_)),
        quantiser_(read_quantiser(setup.options(), chunking_, k_)),
        divisor_(read_divisor(setup.options())),
        billing_{.bytes = quantiser_->bytes(chunking_.top_k.kept()) + chunking_.top_k.index_bytes(),
                 .as_gather = true},
        master_(setup.state("master", Scope::replicated, setup.initial_params())),
        error_(setup.state("error")),
        measures_(setup),
        merger_(setup) {
    merger_.choice().allow_sparse(setup.options());
    if (merger_.choice().rule && divisor_ == Divisor::senders)
      setup.options().refuse(
          "merge", concat("takes each node's message whole, with zeros for what it has left out; set ",
                          setup.options().key("divisor"), " to nodes"));
    if (merger_.choice().rule) setup.scratch({.held = 8 * setup.layout().size()});
    setup.master(Scope::replicated, [this] { return master_; });
    setup.access({.writes_params = true});
    setup.uses_codec();
    setup.scratch(scratch_of_merge(chunking_.top_k, setup.layout().size()));
    setup.forecast({.at = period_, .billing = billing_});
  }

  void step(Node& node) override {
    if (!period_.ends_at(node.step())) return;
    measures_.record(node, measures_.wants_change() ? master_ - node.params() : Tensor());
    error_.mul_(decay_).add_(master_ - node.params());
    const Sparse sent = take_largest();
    if (merger_.choice().rule) {
      const Tensor change = at::zeros_like(master_);
      const Tensor values = node.world().as_sent(sent.values);
      chunking_.tiles.add_to(change, at::zeros_like(master_).index_copy_(0, sent.indices, values), 1);
      merger_.merge(node.world(), change, {.bytes = billing_.bytes, .as_gather = true, .stays_intact = true});
      master_.sub_(change, rate_.for_step(node.step(), change));
    } else {
      const Tensor merged = merge(node.world(), sent, error_.numel(), billing_, {}, divisor_);
      chunking_.tiles.add_to(master_, merged, -rate_.for_step(node.step(), merged));
    }
    node.params().copy_(master_);
  }

 private:
  // Takes this node's message out of its error. The indices are in the tiled order.
  Sparse take_largest() const {
    const Tensor tiled = chunking_.tiles.cut(error_);
    Sparse sent = chunking_.top_k.select(tiled);
    quantiser_->round_trip(sent.values);
    chunking_.tiles.add_to(error_, tiled.zero_().index_copy_(0, sent.indices, sent.values), -1);
    return sent;
  }

  Period period_;
  OuterRate rate_;
  double decay_;
  int64_t k_;
  Chunking chunking_;
  std::unique_ptr<Codec> quantiser_;
  Divisor divisor_;
  Billing billing_;
  Tensor master_;
  Tensor error_;
  RoundMeasures measures_;
  Merger merger_;
};

const RegisterStage<SparseLoCo> sparseloco_stage("sparseloco",
                                                 "takes outer steps on the largest of the nodes' changes");
const RegisterStrategy sparseloco_strategy("sparseloco", {"clip", "optimizer", "sparseloco"},
                                           "local steps, then a sparse 2-bit outer step");

}  // namespace
}  // namespace skerry
