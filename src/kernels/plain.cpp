#include "kernels/plain.hpp"

#include <ATen/CPUGeneratorImpl.h>

#include <mutex>

#include "kernels/cross_entropy.hpp"

namespace skerry {
namespace {

// ATen draws masks from the default generator. This lends that to one key, and then gives it back as it was.
template <class Operation>
Tensor with_keyed_mask(const Dropout& dropout, at::Device device, const Operation& operation) {
  if (dropout.rate == 0) return operation();
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const Tensor state = generator.get_state();
  seed_default_generator(device, dropout.key);
  Tensor result = operation();
  generator.set_state(state);
  return result;
}

Tensor drop(const Tensor& x, const Dropout& dropout) {
  return with_keyed_mask(dropout, x.device(), [&] { return at::dropout(x, dropout.rate, true); });
}

class PlainKernels final : public Kernels {
 public:
  Tensor embed(const Tensor& tokens, const Tensor& token_table, const Tensor& position_table,
               const Dropout& dropout) const override {
    const Tensor sum = at::embedding(token_table, tokens) + position_table.narrow(0, 0, tokens.size(1));
    return drop(sum, dropout);
  }

  Tensor layer_norm(const Tensor& x, const Affine& layer) const override {
    return at::layer_norm(x, {x.size(-1)}, layer.weight, layer.bias);
  }

  Tensor linear(const Tensor& x, const Affine& layer) const override {
    return at::linear(x, layer.weight, layer.bias);
  }

  Tensor add_linear(const Tensor& residual, const Tensor& x, const Affine& layer,
                    const Dropout& dropout) const override {
    return residual + drop(linear(x, layer), dropout);
  }

  Tensor linear_gelu(const Tensor& x, const Affine& layer) const override {
    return at::gelu(linear(x, layer));
  }

  Tensor attention(const Tensor& qkv, int64_t heads, const Dropout& dropout) const override {
    const auto parts = qkv.unflatten(-1, {3, heads, -1}).permute({2, 0, 3, 1, 4}).unbind();
    const Tensor mixed = with_keyed_mask(dropout, qkv.device(), [&] {
      return at::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, dropout.rate,
                                              /*is_causal=*/true);
    });
    return mixed.transpose(1, 2).flatten(2);
  }

  Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& targets) const override {
    return chunked_cross_entropy(x, weight, targets);
  }

  // In pieces, because the conversion to float64 makes a copy.
  Tensor norm(const Tensor& flat) const override {
    constexpr int64_t piece_size = int64_t{1} << 24U;
    std::vector<Tensor> norms;
    for (const Tensor& piece : flat.split(piece_size)) {
      norms.push_back(at::linalg_vector_norm(piece, 2, {}, false, at::kDouble));
    }
    return at::linalg_vector_norm(at::stack(norms)).to(at::kFloat);
  }
};

}  // namespace

const Kernels& plain_kernels() {
  static const PlainKernels kernels;
  return kernels;
}

void allow_tf32(bool is_allowed) {
  at::globalContext().setAllowTF32CuBLAS(is_allowed);
  at::globalContext().setAllowTF32CuDNN(is_allowed);
}

void seed_default_generator(at::Device device, const Key& key) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(key.bits());
  if (!device.is_cpu()) return;

  // The CPU generator takes 32 bits of a seed, so a long run would repeat masks. Fill its whole state.
  auto* cpu = generator.get<at::CPUGeneratorImpl>();
  at::mt19937 engine = cpu->engine();
  at::mt19937_data_pod data = engine.data();
  for (size_t i = 0; i < data.state_.size(); ++i) data.state_[i] = static_cast<uint32_t>(key.bits(i + 1));
  engine.set_data(data);
  cpu->set_engine(engine);
}

}  // namespace skerry
