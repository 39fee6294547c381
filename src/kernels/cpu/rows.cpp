#include "kernels/cpu/rows.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "kernels/cpu/threads.hpp"

// clang-format off
#include "kernels/cpu/targets.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rows.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/simd-inl.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {

// Each of these does the rows [first, last).

void add_masked_rows(int64_t first, int64_t last, int64_t columns, const float* base, const float* x,
                     Mask mask, float* out) {
  if (!mask.drops && base != nullptr) {
    for_vectors((last - first) * columns, [&](int64_t offset, auto io) HWY_ATTR {
      const int64_t i = first * columns + offset;
      io.store(io.load(x + i) + io.load(base + i), out + i);
    });
    return;
  }
  for (int64_t row = first; row < last; ++row) {
    const uint64_t bits = mask.row_bits(row);
    const Words low = hn::Set(words, static_cast<uint32_t>(bits));
    const Words high = hn::Set(words, static_cast<uint32_t>(bits >> 32U));
    for_vectors(columns, [&](int64_t column, auto io) HWY_ATTR {
      const int64_t i = row * columns + column;
      const Words numbers = hn::Add(hn::Iota(words, 0), hn::Set(words, static_cast<uint32_t>(column)));
      const Floats kept = io.load(x + i) * mask_factors(mask, low, high, numbers);
      io.store(base == nullptr ? kept : kept + io.load(base + i), out + i);
    });
  }
}

// The normal distribution's tail is from Abramowitz and Stegun, 26.2.17, within 7.5e-8. It needs the
// density, which the derivative needs too.
void gelu_rows(int64_t first, int64_t last, int64_t columns, float* values, float* slopes) {
  for_vectors((last - first) * columns, [&](int64_t offset, auto io) HWY_ATTR {
    const int64_t i = first * columns + offset;
    const Floats x = io.load(values + i);
    const Floats density = exp2(x * x * all(-std::numbers::log2e_v<float> / 2)) *
                           all(std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>);
    const Floats t = all(1) / hn::MulAdd(hn::Abs(x), all(0.2316419F), all(1));
    Floats series = all(1.330274429F);
    for (const float coefficient : {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F}) {
      series = hn::MulAdd(series, t, all(coefficient));
    }
    const Floats tail = series * t * density;
    const Floats below = hn::IfThenElse(x < all(0), tail, all(1) - tail);
    io.store(x * below, values + i);
    if (slopes != nullptr) io.store(hn::MulAdd(x, density, below), slopes + i);
  });
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats small = exp2(hn::Abs(x) * all(-std::numbers::log2e_v<float>));
  return hn::IfThenElse(x < all(0), small, all(1)) / (all(1) + small);
}

void gate_rows(int64_t first, int64_t last, int64_t columns, const float* gates, const float* x, float* out) {
  for_vectors((last - first) * columns, [&](int64_t offset, auto io) HWY_ATTR {
    const int64_t i = first * columns + offset;
    const Floats gate = io.load(gates + i);
    io.store(gate * sigmoid(gate) * io.load(x + i), out + i);
  });
}

// With s = sigmoid(g):  silu(g) = g s;  silu'(g) = s + g s (1 - s)
void gate_rows_backward(int64_t first, int64_t last, int64_t columns, const float* gates, const float* x,
                        const float* out_grad, float* gate_grad, float* x_grad) {
  for_vectors((last - first) * columns, [&](int64_t offset, auto io) HWY_ATTR {
    const int64_t i = first * columns + offset;
    const Floats gate = io.load(gates + i);
    const Floats grad = io.load(out_grad + i);
    const Floats share = sigmoid(gate);
    const Floats silu = gate * share;
    io.store(grad * silu, x_grad + i);
    io.store(grad * io.load(x + i) * hn::MulAdd(silu, all(1) - share, share), gate_grad + i);
  });
}

void rotate_rows(int64_t first, int64_t last, int64_t columns, Angles angles, const float* x, float* out) {
  const int64_t half = angles.half;
  for (int64_t row = first; row < last; ++row) {
    const int64_t position = row % angles.time * half;
    for (int64_t head = row * columns; head < (row + 1) * columns; head += 2 * half) {
      for_vectors(half, [&](int64_t i, auto io) HWY_ATTR {
        const Floats cosine = io.load(angles.cosines + position + i);
        const Floats sine = io.load(angles.sines + position + i) * all(angles.direction);
        const Floats low = io.load(x + head + i);
        const Floats high = io.load(x + head + half + i);
        io.store(hn::NegMulAdd(high, sine, low * cosine), out + head + i);
        io.store(hn::MulAdd(low, sine, high * cosine), out + head + half + i);
      });
    }
  }
}

void add_rows(int64_t first, int64_t last, int64_t columns, const float* x, float* sums) {
  for_vectors(columns, [&](int64_t i, auto io) HWY_ATTR {
    Floats sum = io.load(sums + i);
    for (int64_t row = first; row < last; ++row) sum += io.load(x + row * columns + i);
    io.store(sum, sums + i);
  });
}

void scale_rows(int64_t first, int64_t last, int64_t columns, const float* factors, float* x) {
  for_vectors((last - first) * columns, [&](int64_t offset, auto io) HWY_ATTR {
    const int64_t i = first * columns + offset;
    io.store(io.load(x + i) * io.load(factors + i), x + i);
  });
}

void normalize_rows(int64_t first, int64_t last, LayerNorm norm, const float* bias, float* out) {
  const int64_t columns = norm.extent.columns;
  const float share = 1 / static_cast<float>(columns);
  for (int64_t row = first; row < last; ++row) {
    const float* x = norm.x + row * columns;
    Floats sum = all(0);
    if (norm.centres) for_vectors(columns, [&](int64_t i, auto io) HWY_ATTR { sum += io.load(x + i); });
    const float mean = sum_of(sum) * share;
    Floats squares = all(0);
    for_vectors(columns, [&](int64_t i, auto io) HWY_ATTR {
      const Floats centred = io.load(x + i, mean) - all(mean);
      squares = hn::MulAdd(centred, centred, squares);
    });
    norm.statistics[2 * row] = mean;
    norm.statistics[2 * row + 1] = 1 / std::sqrt(sum_of(squares) * share + norm.epsilon);
  }
  // In a loop of its own, so that the rows' square roots overlap.
  for (int64_t row = first; row < last; ++row) {
    const Floats mean = all(norm.statistics[2 * row]);
    const Floats inverse = all(norm.statistics[2 * row + 1]);
    for_vectors(columns, [&](int64_t i, auto io) HWY_ATTR {
      const Floats unit = (io.load(norm.x + row * columns + i) - mean) * inverse;
      io.store(hn::MulAdd(unit, io.load(norm.weight + i), bias == nullptr ? all(0) : io.load(bias + i)),
               out + row * columns + i);
    });
  }
}

// With u the normalised row and g = out_grad * weight:  x_grad = (g - mean(g) - u mean(g u)) / deviation
void normalize_rows_backward(int64_t first, int64_t last, LayerNorm norm, const float* out_grad,
                             float* x_grad, float* weight_sums) {
  const int64_t columns = norm.extent.columns;
  const float share = 1 / static_cast<float>(columns);
  for (int64_t row = first; row < last; ++row) {
    const float* x = norm.x + row * columns;
    const float* grad = out_grad + row * columns;
    const Floats mean = all(norm.statistics[2 * row]);
    const Floats inverse = all(norm.statistics[2 * row + 1]);
    Floats sum = all(0);
    Floats dot = all(0);
    for_vectors(columns, [&](int64_t i, auto io) HWY_ATTR {
      const Floats along = io.load(grad + i) * (io.load(x + i) - mean) * inverse;
      io.store(io.load(weight_sums + i) + along, weight_sums + i);
      sum = hn::MulAdd(io.load(grad + i), io.load(norm.weight + i), sum);
      dot = hn::MulAdd(along, io.load(norm.weight + i), dot);
    });
    const Floats level = all(norm.centres ? sum_of(sum) * share : 0);
    const Floats slope = all(sum_of(dot) * share) * inverse;
    for_vectors(columns, [&](int64_t i, auto io) HWY_ATTR {
      const Floats centred = hn::MulSub(io.load(grad + i), io.load(norm.weight + i), level);
      io.store(hn::NegMulAdd(io.load(x + i) - mean, slope, centred) * inverse, x_grad + row * columns + i);
    });
  }
}

double cross_entropy_rows(int64_t first, int64_t last, int64_t columns, float* all_logits,
                          const int64_t* targets, float grad_scale) {
  double total = 0;
  for (int64_t row = first; row < last; ++row) {
    float* logits = all_logits + row * columns;
    if (targets[row] < 0) {
      std::fill_n(logits, columns, 0.0F);
      continue;
    }
    const double chosen = logits[targets[row]];
    Floats peak = all(-INFINITY);
    for_vectors(columns,
                [&](int64_t i, auto io) HWY_ATTR { peak = hn::Max(peak, io.load(logits + i, -INFINITY)); });
    peak = hn::MaxOfLanes(floats, peak);
    Floats sums = all(0);
    for_vectors(columns, [&](int64_t i, auto io) HWY_ATTR {
      const Floats weight = exp2((io.load(logits + i, -INFINITY) - peak) * all(std::numbers::log2e_v<float>));
      sums += weight;
      io.store(weight, logits + i);
    });
    const float sum = sum_of(sums);
    total += std::log(static_cast<double>(sum)) + hn::GetLane(peak) - chosen;
    for_vectors(columns, [&](int64_t i, auto io)
                             HWY_ATTR { io.store(io.load(logits + i) * all(grad_scale / sum), logits + i); });
    logits[targets[row]] -= grad_scale;
  }
  return total;
}

double sum_squares(const float* x, int64_t count) {
  constexpr hn::ScalableTag<double> doubles;
  constexpr hn::Rebind<float, decltype(doubles)> narrow;
  constexpr auto step = static_cast<int64_t>(hn::MaxLanes(doubles));
  hn::Vec<decltype(doubles)> sums[4] = {hn::Zero(doubles), hn::Zero(doubles), hn::Zero(doubles),
                                        hn::Zero(doubles)};
  int64_t i = 0;
  while (i + 4 * step <= count) {
    for (auto& sum : sums) {
      const auto wide = hn::PromoteTo(doubles, hn::LoadU(narrow, x + i));
      sum = hn::MulAdd(wide, wide, sum);
      i += step;
    }
  }
  double total = hn::GetLane(hn::SumOfLanes(doubles, sums[0] + sums[1] + sums[2] + sums[3]));
  for (; i < count; ++i) total += static_cast<double>(x[i]) * x[i];
  return total;
}

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::cpu {

HWY_EXPORT(add_masked_rows);
HWY_EXPORT(gelu_rows);
HWY_EXPORT(gate_rows);
HWY_EXPORT(gate_rows_backward);
HWY_EXPORT(rotate_rows);
HWY_EXPORT(add_rows);
HWY_EXPORT(scale_rows);
HWY_EXPORT(normalize_rows);
HWY_EXPORT(normalize_rows_backward);
HWY_EXPORT(cross_entropy_rows);
HWY_EXPORT(sum_squares);

namespace {

// A band is one task. Its size is fixed, since each has partial sums of its own.
constexpr int64_t band_rows = 32;

template <class Body>
void for_bands(int64_t rows, const Body& body) {
  run_tasks(divide_up(rows, band_rows),
            [&](int64_t band) { body(band * band_rows, std::min(rows, (band + 1) * band_rows)); });
}

// Gives each band a row of zeros to add to, and then adds those rows to `sums`.
template <class Body>
void sum_over_bands(Extent extent, float* sums, const Body& body) {
  const int64_t bands = divide_up(extent.rows, band_rows);
  std::vector<float> partial(bands * extent.columns);
  for_bands(extent.rows, [&](int64_t first, int64_t last) {
    body(first, last, &partial[first / band_rows * extent.columns]);
  });
  HWY_DYNAMIC_DISPATCH(add_rows)(0, bands, extent.columns, partial.data(), sums);
}

}  // namespace

void add_masked(Extent extent, const float* base, const float* x, const Mask& mask, float* out) {
  for_bands(extent.rows, [&](int64_t first, int64_t last) {
    HWY_DYNAMIC_DISPATCH(add_masked_rows)(first, last, extent.columns, base, x, mask, out);
  });
}

void gelu(Extent extent, float* x, float* slopes) {
  for_bands(extent.rows, [&](int64_t first, int64_t last) {
    HWY_DYNAMIC_DISPATCH(gelu_rows)(first, last, extent.columns, x, slopes);
  });
}

void gate(Extent extent, const float* gates, const float* x, float* out) {
  for_bands(extent.rows, [&](int64_t first, int64_t last) {
    HWY_DYNAMIC_DISPATCH(gate_rows)(first, last, extent.columns, gates, x, out);
  });
}

void gate_backward(Extent extent, const float* gates, const float* x, const float* out_grad, float* gate_grad,
                   float* x_grad) {
  for_bands(extent.rows, [&](int64_t first, int64_t last) {
    HWY_DYNAMIC_DISPATCH(gate_rows_backward)(first, last, extent.columns, gates, x, out_grad, gate_grad,
                                             x_grad);
  });
}

void rotate(Extent extent, const Angles& angles, const float* x, float* out) {
  for_bands(extent.rows, [&](int64_t first, int64_t last) {
    HWY_DYNAMIC_DISPATCH(rotate_rows)(first, last, extent.columns, angles, x, out);
  });
}

void add_column_sums(Extent extent, const float* x, float* sums) {
  sum_over_bands(extent, sums, [&](int64_t first, int64_t last, float* partial) {
    HWY_DYNAMIC_DISPATCH(add_rows)(first, last, extent.columns, x, partial);
  });
}

void gelu_backward(Extent extent, const float* out_grad, float* slopes, float* bias_grad) {
  const auto scale = [&](int64_t first, int64_t last) {
    HWY_DYNAMIC_DISPATCH(scale_rows)(first, last, extent.columns, out_grad, slopes);
  };
  if (bias_grad == nullptr) {
    for_bands(extent.rows, scale);
    return;
  }
  sum_over_bands(extent, bias_grad, [&](int64_t first, int64_t last, float* partial) {
    scale(first, last);
    HWY_DYNAMIC_DISPATCH(add_rows)(first, last, extent.columns, slopes, partial);
  });
}

void normalize(const LayerNorm& norm, const float* bias, float* out) {
  for_bands(norm.extent.rows, [&](int64_t first, int64_t last) {
    HWY_DYNAMIC_DISPATCH(normalize_rows)(first, last, norm, bias, out);
  });
}

void normalize_backward(const LayerNorm& norm, const float* out_grad, float* x_grad, float* weight_grad,
                        float* bias_grad) {
  sum_over_bands(norm.extent, weight_grad, [&](int64_t first, int64_t last, float* partial) {
    HWY_DYNAMIC_DISPATCH(normalize_rows_backward)(first, last, norm, out_grad, x_grad, partial);
  });
  if (bias_grad != nullptr) add_column_sums(norm.extent, out_grad, bias_grad);
}

double cross_entropy(Extent extent, float* logits, const int64_t* targets, float grad_scale) {
  std::vector<double> totals(divide_up(extent.rows, band_rows));
  for_bands(extent.rows, [&](int64_t first, int64_t last) {
    totals[first / band_rows] =
        HWY_DYNAMIC_DISPATCH(cross_entropy_rows)(first, last, extent.columns, logits, targets, grad_scale);
  });
  return std::accumulate(totals.begin(), totals.end(), 0.0);
}

double sum_of_squares(const float* x, int64_t count) {
  constexpr int64_t piece = 65536;
  std::vector<double> totals(divide_up(count, piece));
  run_tasks(std::ssize(totals), [&](int64_t i) {
    totals[i] = HWY_DYNAMIC_DISPATCH(sum_squares)(x + i * piece, std::min(piece, count - i * piece));
  });
  return std::accumulate(totals.begin(), totals.end(), 0.0);
}

}  // namespace skerry::cpu
#endif
