#pragma once

#include <cstdint>

#include "skerry/key.hpp"
#include "skerry/tensor.hpp"

namespace skerry {

/// The examples of a pass, where the ranks of a team have cut a micro-batch among them. By default a pass has
/// all of it.
struct Portion {
  int64_t first = 0;
  int64_t count = 1;
  int64_t whole = 1;

  bool is_whole() const { return count == whole; }
};

/// One use of dropout. A rate of 0 is none. A portion gets its part of the whole micro-batch's mask.
struct Dropout {
  double rate = 0;
  Key key{0};
  Portion portion{};
};

/// The two tensors of a linear or a normalisation layer. The bias may be undefined.
struct Affine {
  Tensor weight;
  Tensor bias;
};

/// The angles of rotary positions, as two tensors of [time, half a head's size].
struct Rotation {
  Tensor cosines;
  Tensor sines;
};

/// The differentiable pieces of the built-in models. A transformer's activations are [batch, time, width].
/// This class computes each in ATen, for any device and precision. The fused CPU kernels override those that
/// they have.
class Kernels {
 public:
  virtual ~Kernels() = default;

  /// dropout(token_table[tokens] + position_table[0 .. time))
  virtual Tensor embed(const Tensor& tokens, const Tensor& token_table, const Tensor& position_table,
                       const Dropout& dropout) const;

  /// Over the last dimension, with epsilon 1e-5.
  virtual Tensor layer_norm(const Tensor& x, const Affine& layer) const;

  /// x weight^T + bias
  virtual Tensor linear(const Tensor& x, const Affine& layer) const;

  /// residual + dropout(linear(x))
  virtual Tensor add_linear(const Tensor& residual, const Tensor& x, const Affine& layer,
                            const Dropout& dropout) const;

  /// The exact GELU of linear(x).
  virtual Tensor linear_gelu(const Tensor& x, const Affine& layer) const;

  /// Causal attention with dropout on its weights. `qkv` holds queries, keys and values side by side.
  virtual Tensor attention(const Tensor& qkv, int64_t heads, const Dropout& dropout) const;

  /// The same, where `keys` and `values` may have fewer heads, each of which serves consecutive query heads.
  /// With a `window` above 0, a query sees only that many keys, the last of which is at its own position.
  virtual Tensor grouped_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                                   int64_t heads, const Dropout& dropout, int64_t window = 0) const;

  /// GELU's tanh approximation.
  virtual Tensor gelu_tanh(const Tensor& x) const;

  /// silu(gate) * x
  virtual Tensor gated_silu(const Tensor& gate, const Tensor& x) const;

  /// weight * x / sqrt(mean(x^2) + epsilon) over the last dimension, in the weight's precision.
  virtual Tensor rms_norm(const Tensor& x, const Tensor& weight, double epsilon) const;

  /// The mean cross-entropy of the logits x weight^T against those `targets` that are not ignored_target.
  virtual Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& targets) const;

  /// The Euclidean norm of a flat tensor as a float32 scalar, summed in float64. Not differentiable.
  virtual Tensor norm(const Tensor& flat) const;

  /// table[tokens]. The row `padding`, unless that is -1, gets no gradient from here.
  virtual Tensor look_up(const Tensor& tokens, const Tensor& table, int64_t padding) const;

  /// Turns elements j and j + size / 2 of each head as a pair, by the angle of j at that position.
  virtual Tensor rotate(const Tensor& x, const Rotation& rotation) const;

  /// Of images of [batch, channels, height, width]: a convolution with no padding, ReLU and 2 x 2 max
  /// pooling.
  virtual Tensor conv_relu_pool(const Tensor& images, const Affine& layer) const;
};

}  // namespace skerry
