#include "models/cuts.hpp"

#include <ATen/autocast_mode.h>

#include <algorithm>
#include <sstream>

#include "kernels/autograd.hpp"

namespace skerry {
namespace {

using RoundTrip = std::function<void(const Tensor&)>;

// The activations make a round trip in the forward pass, and their gradients in the backward pass.
struct Crossing : torch::autograd::Function<Crossing> {
  struct Held : torch::CustomClassHolder {
    RoundTrip round_trip;
  };

  static Tensor received(const Tensor& sent, const RoundTrip& round_trip) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const Tensor copy =
        sent.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true, at::MemoryFormat::Contiguous);
    round_trip(copy.view(-1));
    return copy.to(sent.scalar_type());
  }

  static Tensor forward(Context* context, const Tensor& x, const RoundTrip& round_trip) {
    const auto held = c10::make_intrusive<Held>();
    held->round_trip = round_trip;
    context->saved_data["way"] = c10::IValue::make_capsule(held);
    return received(x, round_trip);
  }

  static Grads backward(Context* context, const Grads& out_grads) {
    const auto held = context->saved_data["way"].toCapsule();
    return {received(out_grads[0], dynamic_cast<const Held&>(*held).round_trip), {}};
  }
};

// Gram and Schmidt's method, since LAPACK's last bits differ between machines.
Tensor orthonormal_columns(const Tensor& matrix) {
  const Tensor rows = matrix.t().to(at::kDouble).contiguous();
  for (int64_t i = 0; i < rows.size(0); ++i) {
    const Tensor unit = rows[i].div_(rows[i].square().sum().sqrt());
    const Tensor later = rows.slice(0, i + 1);
    later.sub_((later * unit).sum(1, /*keepdim=*/true) * unit);
  }
  return rows.t().to(at::kFloat).contiguous();
}

}  // namespace

Cuts::Cuts(std::vector<int> blocks, std::optional<int64_t> micro_batches, std::shared_ptr<const Codec> codec)
    : blocks_(std::move(blocks)), micro_batches_(micro_batches), codec_(std::move(codec)) {}

Cuts::Cuts(std::vector<int> blocks, std::optional<int64_t> micro_batches, const Subspace& subspace)
    : blocks_(std::move(blocks)), micro_batches_(micro_batches), subspace_(subspace) {}

std::unique_ptr<const Cuts> Cuts::of_weights(const std::map<std::string, std::string>& metadata) {
  if (!metadata.contains(subspace_note)) return nullptr;
  std::istringstream text(metadata.at(subspace_note));
  Subspace subspace{};
  std::vector<int> blocks;
  text >> subspace.rank >> subspace.vocab >> subspace.seed;
  for (int block = 0; text >> block;) blocks.push_back(block);
  if (blocks.empty() || subspace.rank < 1 || subspace.vocab < 1)
    throw InputError("the weights' note of their subspace is damaged; start from other weights");
  return std::make_unique<Cuts>(blocks, std::nullopt, subspace);
}

std::string Cuts::subspace() const {
  return subspace_
             ? concat(subspace_->rank, " ", subspace_->vocab, " ", subspace_->seed, " ", join(blocks_, " "))
             : "";
}

// A token has its coordinates in bf16, and its id.
int64_t Cuts::bytes(int64_t values, int64_t tokens) const {
  if (!subspace_) return codec_->bytes(values);
  return tokens * (2 * subspace_->rank + (subspace_->vocab <= 65536 ? 2 : 4));
}

std::optional<int64_t> Cuts::message_examples(int64_t batch) const {
  return micro_batches_ ? std::optional(batch / *micro_batches_) : std::nullopt;
}

Pass::AtCuts Cuts::of_pass(const Tensor& inputs, bool training,
                           const std::shared_ptr<size_t>& crossed) const {
  if (!subspace_ && !training) return {};
  return [this, inputs, crossed](int block, const Tensor& x) {
    if (!std::ranges::binary_search(blocks_, block)) return x;
    if (crossed) ++*crossed;
    if (subspace_) return through_subspace(x, inputs);
    return Crossing::apply(x, [codec = codec_](const Tensor& values) { codec->round_trip(values); });
  };
}

// They follow from the seed, so no stage has to be sent them. The table has the scale of a new embedding.
const Cuts::Tables& Cuts::tables_for(const Tensor& x) const {
  const int64_t width = x.size(-1);
  Tables& tables = tables_[{width, x.device().str()}];
  if (tables.basis.defined()) return tables;
  const Tensor random = at::empty({width, subspace_->rank});
  const Tensor fixed = at::empty({subspace_->vocab, width});
  normal_init(1)(random, Key(subspace_->seed).fold("basis"));
  normal_init(0.02)(fixed, Key(subspace_->seed).fold("fixed"));
  return tables = {orthonormal_columns(random).to(x.device()), fixed.to(x.device())};
}

// A stage sends  c = U'(x - E[token]),  and the next one rebuilds  U c + E[token].
Tensor Cuts::through_subspace(const Tensor& x, const Tensor& tokens) const {
  if (x.dim() < 2 || tokens.is_floating_point() || tokens.sizes() != x.sizes().slice(0, x.dim() - 1) ||
      x.size(-1) < subspace_->rank) {
    throw InputError(
        "the subspace needs a vector of at least pipeline.rank values for each input token, but the inputs "
        "are ",
        tokens.sizes(), " and a block hands on ", x.sizes(), "; use another pipeline.codec");
  }
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const Tables& tables = tables_for(x);
  const Tensor fixed = at::embedding(tables.fixed, tokens);
  const Tensor coordinates =
      Crossing::apply((x.to(at::kFloat) - fixed).matmul(tables.basis),
                      [](const Tensor& values) { values.copy_(values.to(at::kBFloat16)); });
  return (coordinates.matmul(tables.basis.t()) + fixed).to(x.scalar_type());
}

}  // namespace skerry
