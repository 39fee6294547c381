#pragma once

#include <cmath>
#include <cstdint>

#include "skerry/key.hpp"

namespace skerry::cpu {

/// A dropout mask that is never stored: entry (row, column) is a hash of the column and of the row's 64
/// bits of the key. The backward pass computes it again, and every instruction set gets the same one.
struct Mask {
  Mask(double rate, const Key& mask_key, int64_t rows_before = 0)
      : drops(rate > 0),
        threshold(static_cast<int32_t>(std::floor(rate * 0x1p32) - 0x1p31)),
        scale(static_cast<float>(1 / (1 - rate))),
        key(mask_key),
        first_row(rows_before) {}

  uint64_t row_bits(int64_t row) const { return key.bits(first_row + row); }

  bool drops;
  int32_t threshold;  ///< hashes below this are dropped
  float scale;        ///< of what is kept
  Key key;
  int64_t first_row;  ///< above 0 for a later portion of a micro-batch
};

}  // namespace skerry::cpu
