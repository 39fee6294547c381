#pragma once

#include <cstdint>

#include "kernels/cpu/mask.hpp"

// Kernels that go over a matrix of consecutive floats row by row. Sums over rows are made in a fixed order,
// so their bits do not depend on the thread count.

namespace skerry::cpu {

struct Extent {
  int64_t rows;
  int64_t columns;
};

/// out = base + mask * x, where a null base is 0. `out` may be x.
void add_masked(Extent extent, const float* base, const float* x, const Mask& mask, float* out);

/// Replaces x with its GELU and, unless `slopes` is null, stores the derivative there.
void gelu(Extent extent, float* x, float* slopes);

/// Turns the slopes into the gradient from before GELU, and adds its column sums to `bias_grad` unless that
/// is null.
void gelu_backward(Extent extent, const float* out_grad, float* slopes, float* bias_grad);

/// out = silu(gate) * x
void gate(Extent extent, const float* gates, const float* x, float* out);
void gate_backward(Extent extent, const float* gates, const float* x, const float* out_grad, float* gate_grad,
                   float* x_grad);

/// Rotary positions. The tables are [time, half], and row i is at position i % time.
struct Angles {
  int64_t time;
  int64_t half;  ///< of a head's size
  const float* cosines;
  const float* sines;
  float direction;  ///< 1, or -1 to turn back
};

void rotate(Extent extent, const Angles& angles, const float* x, float* out);

/// sums += the sums of x's columns
void add_column_sums(Extent extent, const float* x, float* sums);

struct LayerNorm {
  Extent extent;
  const float* x;
  const float* weight;
  float* statistics;  ///< each row's mean and inverse deviation
  float epsilon = 1e-5F;
  bool centres = true;  ///< RMSNorm takes the mean to be 0
};

/// The bias, and its gradient, may be null. The weight's and the bias's gradients are added to.
void normalize(const LayerNorm& norm, const float* bias, float* out);
void normalize_backward(const LayerNorm& norm, const float* out_grad, float* x_grad, float* weight_grad,
                        float* bias_grad);

/// Returns the sum of the rows' cross-entropies, and replaces the logits with `grad_scale` times its
/// gradient. A row with a negative target is not scored.
double cross_entropy(Extent extent, float* logits, const int64_t* targets, float grad_scale);

double sum_of_squares(const float* x, int64_t count);

}  // namespace skerry::cpu
