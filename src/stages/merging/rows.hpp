#pragma once

#include <algorithm>
#include <vector>

#include "skerry/tensor.hpp"

// What the merge rules share.

namespace skerry {

/// A few columns at a time, so that what is made of them stays small.
inline std::vector<Tensor> column_blocks(const Tensor& rows, int64_t height) {
  return rows.split(std::max<int64_t>(1, (int64_t{1} << 18U) / height), -1);
}

/// Each row's distance from `centre`, or from zero. It is in float64, where a bad row cannot overflow.
inline Tensor row_lengths(const Tensor& rows, const Tensor& centre = {}) {
  const Tensor squares = at::zeros({rows.size(0)}, rows.options().dtype(at::kDouble));
  int64_t first = 0;
  for (const Tensor& block : column_blocks(rows, rows.size(0))) {
    const Tensor wide = block.to(at::kDouble);
    if (centre.defined()) wide.sub_(centre.narrow(0, first, block.size(1)));
    squares.add_(wide.square_().sum(1));
    first += block.size(1);
  }
  return squares.sqrt_();
}

/// The sum of the rows, each times its factor.
inline Tensor weighted_sum(const Tensor& rows, const Tensor& factors) {
  return rows.t().mv(factors.to(at::kFloat));
}

}  // namespace skerry
