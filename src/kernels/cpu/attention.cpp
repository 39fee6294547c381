// FlashAttention (Dao et al. 2022, arXiv 2205.14135) on tiles of 64 keys by 64 queries. Queries run along the
// vector lanes, so the softmax needs no sum across lanes, and each tile is the next product's operand as it
// is.

#include "kernels/cpu/attention.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "kernels/cpu/threads.hpp"

// clang-format off
#include "kernels/cpu/targets.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/tile-inl.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {

constexpr int64_t side = 64;
// The tile on the diagonal is cut into strips of this many queries, which skip the keys that come later.
constexpr int64_t strip = std::max<int64_t>(2 * lanes, 16);

// One head of one example, with the working memory and the steps that both passes share.
class Head {
 public:
  Head(const Attention& attention, int64_t index)
      : a_(attention),
        index_(index),
        size_(attention.head_size),
        padded_size_(round_up(size_, 16)),
        width_(attention.heads * size_),
        scale_(1 / std::sqrt(static_cast<float>(size_))),
        free_(scratch((4 * attention.time + 5 * side) * padded_size_ + 2 * side * side)),
        keys_(take(a_.time, padded_size_)),
        values_(take(a_.time, padded_size_)),
        queries_(take(size_, side)),
        scores_(take(side, side)) {
    copy_padded(a_.time, size_, shared_part(a_.inputs.keys).matrix(), keys_, size_);
    copy_padded(a_.time, size_, shared_part(a_.inputs.values).matrix(), values_, size_);
  }

  void forward() {
    const Target mixed = take(size_, side);
    for (int64_t first = 0; first < a_.time; first += side) {
      load_queries(first);
      std::fill_n(mixed.data, size_ * side, 0.0F);
      // The peaks start finite, because the window can hide a whole tile from some of the queries.
      peaks_.fill(std::numeric_limits<float>::lowest());
      sums_.fill(0);
      for (int64_t key = first_key(); key <= first; key += side) {
        score(key);
        for (int64_t q = 0; q < columns_; q += lanes) soften(q, key, mixed);
        sum_over_keys(key, values_, scores_, mixed.matrix(), mixed);
      }
      for (int64_t q = 0; q < columns_; q += lanes) scale_lanes(mixed, q, all(1) / Whole::load(&sums_[q]));
      copy_padded(count_, size_, mixed.matrix().transposed(),
                  Target{a_.out + offset(), width_}.from(first, 0), size_);
      for (int64_t q = 0; q < count_; ++q)
        a_.log_sums[index_ * a_.time + first + q] = peaks_[q] + std::log2(sums_[q]);
    }
  }

  void backward(const float* out_grad, const AttentionParts& results) {
    const Target key_grads = take(a_.time, padded_size_);
    const Target value_grads = take(a_.time, padded_size_);
    const Target query_rows = take(side, padded_size_);
    const Target grad_rows = take(side, padded_size_);
    const Target grad_columns = take(size_, side);
    const Target query_grads = take(size_, side);
    const Target score_grads = take(side, side);
    const Target result = own_part(results.queries);
    const int64_t row_width = round_up(size_, lanes);

    for (int64_t first = 0; first < a_.time; first += side) {
      load_queries(first);
      const Matrix grads = Matrix{out_grad + offset(), width_}.from(first, 0);
      copy_padded(count_, size_, own_part(a_.inputs.queries).matrix().from(first, 0), query_rows, row_width);
      copy_padded(count_, size_, grads, grad_rows, row_width);
      copy_padded(size_, count_, grads.transposed(), grad_columns, columns_);
      load_softmax_terms(grads);
      for (int64_t key = first_key(); key <= first; key += side) {
        score(key);
        multiply_pairs(key, values_, grad_columns, score_grads);
        for (int64_t q = 0; q < columns_; q += lanes) soften_backward(q, key, score_grads);
        sum_over_queries(key, scores_, grad_rows, value_grads);
        sum_over_queries(key, score_grads, query_rows, key_grads);
        sum_over_keys(key, keys_, score_grads, key == first_key() ? Matrix{} : query_grads.matrix(),
                      query_grads);
      }
      copy_padded(count_, size_, query_grads.matrix().transposed(), result.from(first, 0), size_);
    }
    add_to_shared(key_grads, shared_part(results.keys));
    add_to_shared(value_grads, shared_part(results.values));
  }

 private:
  Target take(int64_t rows, int64_t columns) {
    return {std::exchange(free_, free_ + rows * columns), columns};
  }

  int64_t group_size() const { return a_.heads / a_.key_heads; }

  // Where this head starts in the output.
  int64_t offset() const { return index_ / a_.heads * a_.time * width_ + index_ % a_.heads * size_; }

  // This head's part of the queries, and its group's part of the keys or the values.
  Target own_part(const Target& whole) const {
    return whole.from(index_ / a_.heads * a_.time, index_ % a_.heads * size_);
  }
  Target shared_part(const Target& whole) const {
    return whole.from(index_ / a_.heads * a_.time, index_ % a_.heads / group_size() * size_);
  }

  // A group's first head starts the sum.
  void add_to_shared(const Target& own, const Target& sums) const {
    if (index_ % group_size() == 0) {
      copy_padded(a_.time, size_, own.matrix(), sums, size_);
      return;
    }
    for (int64_t row = 0; row < a_.time; ++row) {
      const float* from = own.from(row, 0).data;
      float* to = sums.from(row, 0).data;
      for_vectors(
          size_, [&](int64_t i, auto io) HWY_ATTR { io.store(io.load(to + i) + io.load(from + i), to + i); });
    }
  }

  void scale_lanes(const Target& matrix, int64_t q, Floats factors) const {
    for (int64_t i = 0; i < size_; ++i)
      Whole::store(Whole::load(matrix.from(i, q).data) * factors, matrix.from(i, q).data);
  }

  // Scaled so that scores are in bits, which is what exp2 takes.
  void load_queries(int64_t first) {
    first_ = first;
    count_ = std::min(side, a_.time - first);
    columns_ = round_up(count_, lanes);
    copy_padded(size_, count_, own_part(a_.inputs.queries).matrix().from(first, 0).transposed(), queries_,
                columns_);
    for (int64_t q = 0; q < columns_; q += lanes)
      scale_lanes(queries_, q, all(scale_ * std::numbers::log2e_v<float>));
    for (int64_t q = 0; a_.mask.drops && q < count_; ++q) {
      const uint64_t bits = a_.mask.row_bits(index_ * a_.time + first + q);
      low_bits_[q] = static_cast<uint32_t>(bits);
      high_bits_[q] = static_cast<uint32_t>(bits >> 32U);
    }
  }

  // The start of the earliest tile of keys that the window lets any of the current queries see.
  int64_t first_key() const { return std::max<int64_t>(0, first_ - a_.window + 1) / side * side; }

  // How many of the tile of keys from `key` on take part for the strip that holds query q.
  int64_t keys_for(int64_t key, int64_t q) const {
    return key == first_ ? std::min(count_, round_up(q + 1, strip)) : side;
  }

  int64_t strip_for(int64_t key) const { return key == first_ ? strip : side; }

  // pairs[key, query] = by_key[key] . by_query[:, query]
  void multiply_pairs(int64_t key, const Target& by_key, const Target& by_query, const Target& pairs) const {
    for (int64_t q = 0; q < columns_; q += strip_for(key)) {
      multiply({keys_for(key, q),
                std::min(strip_for(key), columns_ - q),
                size_,
                by_key.matrix().from(key, 0),
                by_query.matrix().from(0, q),
                {},
                pairs.from(0, q)});
    }
  }

  // sums[:, query] = start[:, query] + the sum over the keys of by_key[key] pairs[key, query]
  void sum_over_keys(int64_t key, const Target& by_key, const Target& pairs, const Matrix& start,
                     const Target& sums) const {
    for (int64_t q = 0; q < columns_; q += strip_for(key)) {
      multiply({size_, std::min(strip_for(key), columns_ - q), keys_for(key, q),
                by_key.matrix().from(key, 0).transposed(), pairs.matrix().from(0, q), start.from(0, q),
                sums.from(0, q)});
    }
  }

  // sums[key] += the sum over the queries of pairs[key, query] by_query[query]
  // A key is first seen on the diagonal, so its sum starts there.
  void sum_over_queries(int64_t key, const Target& pairs, const Target& by_query, const Target& sums) const {
    const int64_t keys = keys_for(key, count_ - 1);
    for (int64_t k = 0; k < keys; k += strip_for(key)) {
      const Target out = sums.from(key + k, 0);
      multiply({std::min(strip_for(key), keys - k), round_up(size_, lanes), count_ - k,
                pairs.matrix().from(k, k), by_query.matrix().from(k, 0),
                key == first_ ? Matrix{} : out.matrix(), out});
    }
  }

  // Scores the tile of keys from `key` on. It hides each key from the queries that are a window or more after
  // it, and on the diagonal from those before it.
  void score(int64_t key) {
    multiply_pairs(key, keys_, queries_, scores_);
    const int64_t reach = key + a_.window - first_;
    for (int64_t k = 0; k < std::min(side, count_ - reach); ++k)
      std::fill(scores_.from(k, std::max<int64_t>(0, k + reach)).data, scores_.from(k, count_).data,
                -INFINITY);
    for (int64_t k = 1; key == first_ && k < count_; ++k) {
      for (int64_t q = k / strip * strip; q < k; q += lanes) {
        float* cell = scores_.from(k, q).data;
        Whole::store(
            hn::IfThenElse(hn::FirstN(floats, std::min(k - q, lanes)), all(-INFINITY), Whole::load(cell)),
            cell);
      }
    }
  }

  // Turns one vector of queries' scores into weights, and brings their running sums to the new peak.
  void soften(int64_t q, int64_t key, const Target& mixed) {
    const int64_t keys = keys_for(key, q);
    const Mask mask = a_.mask;
    const Words low = hn::LoadU(words, &low_bits_[q]);
    const Words high = hn::LoadU(words, &high_bits_[q]);
    float* cells = scores_.data + q;
    const Floats old_peak = Whole::load(&peaks_[q]);
    Floats peak = old_peak;
    for (int64_t k = 0; k < keys; ++k) peak = hn::Max(peak, Whole::load(cells + k * side));
    Floats sum = all(0);
    for (int64_t k = 0; k < keys; ++k) {
      Floats weight = exp2(Whole::load(cells + k * side) - peak);
      sum += weight;
      if (mask.drops) weight *= mask_factors(mask, low, high, hn::Set(words, static_cast<uint32_t>(key + k)));
      Whole::store(weight, cells + k * side);
    }
    const Floats shrink = exp2(old_peak - peak);
    Whole::store(peak, &peaks_[q]);
    Whole::store(hn::MulAdd(Whole::load(&sums_[q]), shrink, sum), &sums_[q]);
    scale_lanes(mixed, q, shrink);
  }

  // In the backward pass, peaks_ holds each query's log-sum and sums_ the product of its output and gradient.
  void load_softmax_terms(const Matrix& grads) {
    for (int64_t q = 0; q < count_; ++q) {
      const float* out = a_.out + offset() + (first_ + q) * width_;
      const float* grad = grads.data + q * width_;
      Floats dot = all(0);
      for_vectors(size_, [&](int64_t i, auto io)
                             HWY_ATTR { dot = hn::MulAdd(io.load(out + i), io.load(grad + i), dot); });
      sums_[q] = sum_of(dot);
      peaks_[q] = a_.log_sums[index_ * a_.time + first_ + q];
    }
  }

  // Turns scores into weights after dropout, and the weights' gradients into those of the products q k.
  void soften_backward(int64_t q, int64_t key, const Target& score_grads) {
    const int64_t keys = keys_for(key, q);
    const Mask mask = a_.mask;
    const Words low = hn::LoadU(words, &low_bits_[q]);
    const Words high = hn::LoadU(words, &high_bits_[q]);
    const Floats log_sum = Whole::load(&peaks_[q]);
    const Floats dot = Whole::load(&sums_[q]);
    const Floats scale = all(scale_);
    float* cells = scores_.data + q;
    float* grads = score_grads.data + q;
    for (int64_t k = 0; k < keys; ++k) {
      const Floats weight = exp2(Whole::load(cells + k * side) - log_sum);
      const Floats kept =
          mask.drops ? weight * mask_factors(mask, low, high, hn::Set(words, static_cast<uint32_t>(key + k)))
                     : weight;
      Whole::store(kept, cells + k * side);
      Whole::store(hn::NegMulAdd(weight, dot, kept * Whole::load(grads + k * side)) * scale,
                   grads + k * side);
    }
  }

  const Attention& a_;
  int64_t index_;
  int64_t size_;
  int64_t padded_size_;
  int64_t width_;
  float scale_;
  float* free_;
  Target keys_;
  Target values_;
  Target queries_;  // [size, query]
  Target scores_;   // [key, query]

  // The current tile of queries. Lanes from count_ to columns_ are padding, and reach no result.
  int64_t first_ = 0;
  int64_t count_ = 0;
  int64_t columns_ = 0;
  std::array<float, side> peaks_{};
  std::array<float, side> sums_{};
  std::array<uint32_t, side> low_bits_{};
  std::array<uint32_t, side> high_bits_{};
};

void attend_head(const Attention& attention, int64_t index) { Head(attention, index).forward(); }

void attend_head_backward(const Attention& attention, int64_t index, const float* out_grad,
                          const AttentionParts& grads) {
  Head(attention, index).backward(out_grad, grads);
}

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::cpu {

HWY_EXPORT(attend_head);
HWY_EXPORT(attend_head_backward);

void attend(const Attention& attention) {
  run_tasks(attention.batch * attention.heads,
            [&](int64_t index) { HWY_DYNAMIC_DISPATCH(attend_head)(attention, index); });
}

// The heads that share keys are one task, so that they add their gradients in one order.
void attend_backward(const Attention& attention, const float* out_grad, const AttentionParts& grads) {
  const int64_t group_size = attention.heads / attention.key_heads;
  run_tasks(attention.batch * attention.key_heads, [&](int64_t group) {
    for (int64_t index = group * group_size; index < (group + 1) * group_size; ++index)
      HWY_DYNAMIC_DISPATCH(attend_head_backward)(attention, index, out_grad, grads);
  });
}

}  // namespace skerry::cpu
#endif
