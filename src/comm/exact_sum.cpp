#include "comm/exact_sum.hpp"

#include <bit>
#include <limits>

#include "comm/staging.hpp"

namespace skerry {
namespace {

constexpr int64_t block_size = 256;
constexpr int non_finite_exponent = 255;

Tensor as_blocks(const Tensor& values) {
  const int64_t padding = (block_size - values.numel() % block_size) % block_size;
  return at::constant_pad_nd(values, {0, padding}).view({-1, block_size});
}

// The biased float32 exponent e of each block's largest value: all of its values are below 2^(e - 126).
Tensor largest_exponents(const Tensor& blocks) {
  return at::bitwise_right_shift(blocks.view(at::kInt).bitwise_and(0x7f800000).amax(1, true), 23);
}

// Built from its bits, because pow need not be exact.
Tensor power_of_two(const Tensor& exponents) {
  return at::bitwise_left_shift(exponents.to(at::kLong) + 1023, 52).view(at::kDouble);
}

}  // namespace

void exact_sum(const std::vector<Tensor>& parts, int terms, int divisor, const Tensor& out,
               const AllReduce& all_reduce) {
  // On a CPU the temporaries should stay in the cache. On a GPU a chunk's sums should fill a staging buffer.
  const int64_t chunk_blocks = out.is_cpu() ? 1024 : Staging::chunk_bytes / sizeof(int64_t) / block_size;
  const auto chunk_of = [&](const Tensor& flat, int64_t first_block) {
    return flat.slice(0, first_block * block_size, (first_block + chunk_blocks) * block_size);
  };

  const int64_t blocks = (out.numel() + block_size - 1) / block_size;
  const Tensor all_exponents = at::zeros({blocks, 1}, out.options().dtype(at::kInt));
  for (int64_t first = 0; first < blocks; first += chunk_blocks) {
    const Tensor exponents = all_exponents.slice(0, first, first + chunk_blocks);
    for (const Tensor& part : parts)
      exponents.clamp_min_(largest_exponents(as_blocks(chunk_of(part, first))));
  }
  all_reduce(all_exponents.view(-1), Reduction::max_int32);

  const int bits = 30 + std::countl_zero(static_cast<uint32_t>(terms));  // the sum stays below 2^62
  for (int64_t first = 0; first < blocks; first += chunk_blocks) {
    const Tensor result = chunk_of(out, first);
    const Tensor exponents = all_exponents.slice(0, first, first + chunk_blocks);
    const Tensor scale = power_of_two(bits + 126 - exponents);
    const Tensor total = at::zeros({exponents.size(0), block_size}, out.options().dtype(at::kLong));
    for (const Tensor& part : parts) {
      const Tensor finite = as_blocks(chunk_of(part, first)).nan_to_num(0, 0, 0);
      total.add_(finite.to(at::kDouble).mul_(scale).round_().to(at::kLong));
    }
    all_reduce(total.view(-1), Reduction::sum_int64);

    const Tensor sum = total.to(at::kDouble).div_(scale * divisor);
    sum.masked_fill_(exponents == non_finite_exponent, std::numeric_limits<double>::quiet_NaN());
    result.copy_(sum.view(-1).narrow(0, 0, result.numel()));
  }
}

}  // namespace skerry
