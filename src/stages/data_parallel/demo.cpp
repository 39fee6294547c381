#include <map>
#include <numbers>

#include "skerry/device.hpp"
#include "skerry/sparse.hpp"
#include "skerry/stage.hpp"

namespace skerry {
namespace {

// The orthonormal DCT-II of every tile. Tiles of one shape are transformed together.
class TileDct {
 public:
  // Both directions work in place, on values in the tiled order.
  void forward(const Tiles& tiles, const Tensor& values) { transform(tiles, values, false); }
  void inverse(const Tiles& tiles, const Tensor& values) { transform(tiles, values, true); }

 private:
  void transform(const Tiles& tiles, const Tensor& values, bool is_inverse) {
    int64_t start = 0;
    for (const Tiles::Kind& kind : tiles.kinds()) {
      Tensor stack = values.narrow(0, start, kind.size).view({-1, kind.height, kind.width});
      const Tensor& down = basis(kind.height, stack.device());
      const Tensor& across = basis(kind.width, stack.device());
      at::bmm_out(stack, (is_inverse ? down.t() : down).expand({stack.size(0), -1, -1}),
                  stack.matmul(is_inverse ? across : across.t()));
      start += kind.size;
    }
  }

  // A row for each frequency.
  const Tensor& basis(int64_t side, at::Device device) {
    Tensor& matrix = bases_[side];
    if (matrix.defined()) return matrix;
    const Tensor places = at::arange(side, at::kDouble);
    const Tensor waves = at::outer(places, places + 0.5).mul_(std::numbers::pi).div_(side).cos_();
    return matrix = upload((waves / at::linalg_vector_norm(waves, 2, 1, true)).to(at::kFloat), device);
  }

  std::map<int64_t, Tensor> bases_;
};

// DeMo (Peng et al. 2024, arXiv 2411.19870):
//   e = decay e + lr g;  q = top-k(DCT(e));  e -= IDCT(q);  weights -= lr sign(IDCT(merge(q)))
// The DCT is linear, so e is kept as its coefficients, which saves a transform.
class DeMo final : public Stage {
 public:
  explicit DeMo(Setup& setup)
      : decay_(setup.options().real("decay", 0.999, "decay of what has not been sent", Range::between(0, 1))),
        tiles_(setup.layout(),
               setup.options().integer("chunk", 64, "the largest side of a tile", Range::between(1, 4096))),
        top_k_(tiles_.chunks(),
               setup.options().integer("top-k", 32, "coefficients sent of each tile", Range::at_least(1))),
        billing_{.bytes = 4 * top_k_.kept() + top_k_.index_bytes(), .as_gather = true},
        weight_decay_(setup.options().sibling("optim"), setup.layout(), 0),
        unsent_(setup.state("unsent")) {
    setup.options().used_only_if({"decay"}, {top_k_.kept() < setup.layout().size(),
                                             setup.options().key("top-k"), "is below the size of a tile"});
    setup.access({.reads_grads = true, .writes_params = true, .follows_scaling = true});
    setup.uses_codec();
    setup.scratch(scratch_of_merge(top_k_, setup.layout().size()));
    setup.forecast({.billing = billing_, .is_proportional = false});
  }

  void step(Node& node) override {
    Tensor coefficients = tiles_.cut(node.grads());
    dct_.forward(tiles_, coefficients);
    const Sparse sent = top_k_.select(unsent_.mul_(decay_).add_(coefficients, node.lr()));
    coefficients.reset();  // or every node would hold them while it waits for the others
    unsent_.index_fill_(0, sent.indices, 0);
    weight_decay_.shrink(node.params(), node.lr());
    const Tensor signs = merge(node.world(), sent, unsent_.numel(), billing_, [&](const Tensor& merged) {
      dct_.inverse(tiles_, merged);
      merged.sign_();
    });
    tiles_.add_step_to(node.params(), signs, -node.lr());
  }

 private:
  double decay_;
  Tiles tiles_;
  TileDct dct_;
  TopK top_k_;
  Billing billing_;
  WeightDecay weight_decay_;
  Tensor unsent_;
};

const RegisterStage<DeMo> demo_stage("demo",
                                     "takes sign steps along the largest frequencies of the nodes' momenta");
const RegisterStrategy demo_strategy("demo", {"clip", "demo"},
                                     "decoupled momentum, in place of an optimizer");

}  // namespace
}  // namespace skerry
