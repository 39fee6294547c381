#include "skerry/kernels.hpp"

#include "kernels/cross_entropy.hpp"
#include "kernels/device_state.hpp"

namespace skerry {
namespace {

// ATen draws masks from the default generator. This lends that to one key, and then gives it back as it was.
// Its masks also depend on the shape, so a portion is padded to the whole micro-batch.
template <class Operation, class... Inputs>
Tensor with_keyed_mask(const Dropout& dropout, const Operation& operation, const Tensor& x,
                       const Inputs&... others) {
  if (dropout.rate == 0) return operation(x, others...);
  const auto [first, count, whole] = dropout.portion;
  const int64_t each = x.size(0) / count;
  const auto padded = [&, before = first * each, after = (whole - first - count) * each](const Tensor& own) {
    if (dropout.portion.is_whole()) return own;
    std::vector<int64_t> padding(2 * own.dim());
    padding[padding.size() - 2] = before;
    padding.back() = after;
    return at::constant_pad_nd(own, padding);
  };
  at::Generator generator = at::globalContext().defaultGenerator(x.device());
  const Tensor state = generator.get_state();
  seed_default_generator(x.device(), dropout.key);
  const Tensor result = operation(padded(x), padded(others)...);
  generator.set_state(state);
  return dropout.portion.is_whole() ? result : result.narrow(0, first * each, x.size(0));
}

Tensor drop(const Tensor& x, const Dropout& dropout) {
  return with_keyed_mask(dropout, [&](const Tensor& all) { return at::dropout(all, dropout.rate, true); }, x);
}

}  // namespace

Tensor Kernels::embed(const Tensor& tokens, const Tensor& token_table, const Tensor& position_table,
                      const Dropout& dropout) const {
  const Tensor sum = at::embedding(token_table, tokens) + position_table.narrow(0, 0, tokens.size(1));
  return drop(sum, dropout);
}

Tensor Kernels::layer_norm(const Tensor& x, const Affine& layer) const {
  return at::layer_norm(x, {x.size(-1)}, layer.weight, layer.bias);
}

Tensor Kernels::linear(const Tensor& x, const Affine& layer) const {
  return at::linear(x, layer.weight, layer.bias);
}

Tensor Kernels::add_linear(const Tensor& residual, const Tensor& x, const Affine& layer,
                           const Dropout& dropout) const {
  return residual + drop(linear(x, layer), dropout);
}

Tensor Kernels::linear_gelu(const Tensor& x, const Affine& layer) const { return at::gelu(linear(x, layer)); }

Tensor Kernels::attention(const Tensor& qkv, int64_t heads, const Dropout& dropout) const {
  const auto parts = qkv.chunk(3, -1);
  return Kernels::grouped_attention(parts[0], parts[1], parts[2], heads, dropout);
}

Tensor Kernels::linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& targets) const {
  return chunked_cross_entropy(x, weight, targets);
}

// In pieces, because the conversion to float64 makes a copy.
Tensor Kernels::norm(const Tensor& flat) const {
  constexpr int64_t piece_size = int64_t{1} << 24U;
  std::vector<Tensor> norms;
  for (const Tensor& piece : flat.split(piece_size)) {
    norms.push_back(at::linalg_vector_norm(piece, 2, {}, false, at::kDouble));
  }
  return at::linalg_vector_norm(at::stack(norms)).to(at::kFloat);
}

Tensor Kernels::gelu_tanh(const Tensor& x) const { return at::gelu(x, "tanh"); }

Tensor Kernels::gated_silu(const Tensor& gate, const Tensor& x) const { return at::silu(gate) * x; }

Tensor Kernels::rms_norm(const Tensor& x, const Tensor& weight, double epsilon) const {
  const Tensor wide = x.to(weight.scalar_type());
  return weight * (wide * (wide.square().mean(-1, /*keepdim=*/true) + epsilon).rsqrt());
}

Tensor Kernels::look_up(const Tensor& tokens, const Tensor& table, int64_t padding) const {
  return at::embedding(table, tokens, padding);
}

Tensor Kernels::rotate(const Tensor& x, const Rotation& rotation) const {
  const auto halves = x.unflatten(-1, {-1, 2, rotation.cosines.size(1)}).unbind(-2);
  const Tensor cosines = rotation.cosines.unsqueeze(1);
  const Tensor sines = rotation.sines.unsqueeze(1);
  return at::stack({halves[0] * cosines - halves[1] * sines, halves[1] * cosines + halves[0] * sines}, -2)
      .flatten(2)
      .to(x.scalar_type());
}

Tensor Kernels::conv_relu_pool(const Tensor& images, const Affine& layer) const {
  return at::max_pool2d(at::conv2d(images, layer.weight, layer.bias), 2).relu();
}

Tensor Kernels::grouped_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                                  int64_t heads, const Dropout& dropout, int64_t window) const {
  const int64_t time = queries.size(1);
  const int64_t head_size = queries.size(-1) / heads;
  const int64_t group_size = queries.size(-1) / keys.size(-1);
  std::optional<Tensor> visible;
  if (window > 0 && window < time)
    visible = at::ones({time, time}, queries.options().dtype(at::kBool)).tril().triu(1 - window);

  // On CUDA, the flash backend can share keys among heads, but takes neither float32 nor a mask. The
  // efficient backend takes both, but needs a copy of the keys per head. Only the math backend does all
  // three.
  const bool can_share = queries.is_cpu() || (values.scalar_type() == at::kBFloat16 && !visible);
  const int64_t copies = can_share ? 1 : group_size;
  const auto by_head = [&](const Tensor& x, int64_t repeats) {
    Tensor split = x.unflatten(-1, {-1, head_size});
    if (repeats > 1) split = split.unsqueeze(3).expand({-1, -1, -1, repeats, -1}).flatten(2, 3);
    return split.transpose(1, 2);
  };
  const auto attend = [&](const Tensor& q, const Tensor& k, const Tensor& v) {
    return at::scaled_dot_product_attention(by_head(q, 1), by_head(k, copies), by_head(v, copies), visible,
                                            dropout.rate, /*is_causal=*/!visible, {},
                                            /*enable_gqa=*/copies != group_size);
  };
  const Tensor mixed = with_keyed_mask(dropout, attend, queries, keys, values);
  return mixed.transpose(1, 2).flatten(2);
}

}  // namespace skerry
