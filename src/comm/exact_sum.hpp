#pragma once

#include <functional>
#include <vector>

#include "comm/communicator.hpp"
#include "skerry/tensor.hpp"

namespace skerry {

/// Reduces a tensor in place over the ranks that take part.
using AllReduce = std::function<void(const Tensor& flat, Reduction reduction)>;

/// out = (the sum of `terms` float32 tensors, of which this rank holds `parts`) / divisor, with bits that
/// do not depend on which rank holds which. `out` may be one of the parts.
///
/// Each block of 256 values is scaled by a shared power of two and summed as int64, which is associative.
/// A block that holds a NaN or an infinity comes out as NaN.
void exact_sum(const std::vector<Tensor>& parts, int terms, int divisor, const Tensor& out,
               const AllReduce& all_reduce);

}  // namespace skerry
