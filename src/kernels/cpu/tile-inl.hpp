// Matrix products of operands that are in the cache. Highway includes this once for each instruction set.
#if defined(SKERRY_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_TILE_INL
#undef SKERRY_TILE_INL
#else
#define SKERRY_TILE_INL
#endif

#include <algorithm>

#include "kernels/cpu/matrix.hpp"
#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {

// A tile's sums, one row of b and one entry of a fill the registers: 32 with AVX-512 and NEON, or else 16.
constexpr int tile_rows = 6;
constexpr int tile_vectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int64_t tile_columns = tile_vectors * lanes;

// A narrow tile has more rows, to keep enough sums under way.
constexpr int narrow_tile_rows = 8;
constexpr int narrow_tile_vectors = tile_vectors / 2;

/// With `Paired`, each entry of a and b holds two bf16 numbers that follow each other in the depth.
template <bool Paired>
HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sums) {
#if HWY_TARGET == HWY_AVX3
  // Highway has this instruction only in a further target, for which it would compile all the kernels again.
  if constexpr (Paired) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
    return sums;
  }
#endif
  return hn::MulAdd(a, b, sums);
}

template <int Rows, int Vectors, bool Paired>
HWY_INLINE void accumulate(Floats (&sums)[Rows * Vectors], int64_t depth, Matrix a, Matrix b) {
#pragma GCC unroll 4
  for (; depth > 0; --depth, a.data += a.column_stride, b.data += b.row_stride) {
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) {
      sums[i] = multiply_add<Paired>(all(a.data[i / Vectors * a.row_stride]),
                                     Whole::load(b.data + i % Vectors * lanes), sums[i]);
    }
  }
}

template <int Rows, int Vectors, bool Paired = false>
HWY_NOINLINE void multiply_tile(const Product& p, int64_t row, int64_t column) {
  Floats sums[Rows * Vectors];
#pragma GCC unroll 24
  for (Floats& sum : sums) sum = all(0);

  // The strides of packed operands are spelled out, so that the compiler folds them into the loads.
  const Matrix a = p.a.from(row, 0);
  const float* b = p.b.data + column;
  constexpr bool is_full = Rows == narrow_tile_rows || (Rows == tile_rows && Vectors == tile_vectors);
  const bool is_packed = is_full && p.b.row_stride == tile_columns;
  if (is_packed && a.column_stride == 1) {
    accumulate<Rows, Vectors, Paired>(sums, p.depth, {a.data, a.row_stride, 1}, {b, tile_columns});
  } else if (is_packed && a.row_stride == 1 && a.column_stride == tile_rows) {
    accumulate<Rows, Vectors, Paired>(sums, p.depth, {a.data, 1, tile_rows}, {b, tile_columns});
  } else if (is_packed && a.row_stride == 1) {
    accumulate<Rows, Vectors, Paired>(sums, p.depth, {a.data, 1, a.column_stride}, {b, tile_columns});
  } else {
    accumulate<Rows, Vectors, Paired>(sums, p.depth, a, {b, p.b.row_stride});
  }

  const Matrix start = p.start.from(row, column);
  const Target out = p.out.from(row, column);
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    if (start.data != nullptr)
      sums[i] += Whole::load(start.data + i / Vectors * start.row_stride + i % Vectors * lanes);
    Whole::store(sums[i], out.from(i / Vectors, i % Vectors * lanes).data);
  }
}

// Picks the instance for a tile of rows x vectors.
template <bool Paired = false, int Rows = tile_rows, int Vectors = tile_vectors>
HWY_INLINE void multiply_any_tile(int64_t rows, int64_t vectors, const Product& p, int64_t row,
                                  int64_t column) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return multiply_any_tile<Paired, Rows, Vectors - 1>(rows, vectors, p, row, column);
  }
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_any_tile<Paired, Rows - 1, Vectors>(rows, vectors, p, row, column);
  }
  multiply_tile<Rows, Vectors, Paired>(p, row, column);
}

/// For a product whose b has consecutive columns, a whole number of vectors of them.
HWY_INLINE void multiply(const Product& p) {
  for (int64_t column = 0; column < p.columns; column += tile_columns) {
    const int64_t vectors = (p.columns - column) / lanes;
    int64_t row = 0;
    for (; vectors <= narrow_tile_vectors && row + narrow_tile_rows <= p.rows; row += narrow_tile_rows) {
      if (vectors == 1) {
        multiply_tile<narrow_tile_rows, 1>(p, row, column);
      } else {
        multiply_tile<narrow_tile_rows, narrow_tile_vectors>(p, row, column);
      }
    }
    while (row < p.rows) {
      // The last two tiles share what is left, since a tile of one or two rows is slow.
      const int64_t left = p.rows - row;
      const int64_t rows = left <= tile_rows ? left : std::min<int64_t>(tile_rows, (left + 1) / 2);
      multiply_any_tile(rows, vectors, p, row, column);
      row += rows;
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
// Four floats from each of the places that are `stride` apart.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_fours(Tag tag, const float* from, int64_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    const int64_t upper = static_cast<int64_t>(hn::MaxLanes(half)) / 4 * stride;
    return hn::Combine(tag, load_fours(half, from + upper, stride), load_fours(half, from, stride));
  }
}

// Four rows of one vector. Shuffles are cheapest within four lanes, so the loads do the rest.
HWY_INLINE void copy_four_transposed(const Matrix& from, const Target& to) {
  Floats in[4];
  for (int64_t k = 0; k < 4; ++k)
    in[k] = load_fours(floats, from.data + k * from.column_stride, 4 * from.column_stride);
  const Floats low[2] = {hn::InterleaveLower(floats, in[0], in[2]),
                         hn::InterleaveLower(floats, in[1], in[3])};
  const Floats high[2] = {hn::InterleaveUpper(floats, in[0], in[2]),
                          hn::InterleaveUpper(floats, in[1], in[3])};
  Whole::store(hn::InterleaveLower(floats, low[0], low[1]), to.from(0, 0).data);
  Whole::store(hn::InterleaveUpper(floats, low[0], low[1]), to.from(1, 0).data);
  Whole::store(hn::InterleaveLower(floats, high[0], high[1]), to.from(2, 0).data);
  Whole::store(hn::InterleaveUpper(floats, high[0], high[1]), to.from(3, 0).data);
}
#endif

HWY_INLINE void copy_transposed(int64_t rows, int64_t columns, const Matrix& from, const Target& to) {
  for (int64_t j = 0; j < columns; j += lanes) {
    int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR
    for (; i + 4 <= rows && j + lanes <= columns; i += 4)
      copy_four_transposed(from.from(i, j), to.from(i, j));
#endif
    for (; i < rows; ++i) {
      for (int64_t k = j; k < std::min(j + lanes, columns); ++k) *to.from(i, k).data = *from.from(i, k).data;
    }
  }
}

/// Copies a matrix that has consecutive rows or columns, and fills each row with zeros up to `width`.
HWY_INLINE void copy_padded(int64_t rows, int64_t columns, const Matrix& from, const Target& to,
                            int64_t width) {
  if (from.column_stride != 1) copy_transposed(rows, columns, from, to);
  if (from.column_stride != 1 && width <= columns) return;
  for (int64_t i = 0; i < rows; ++i) {
    float* row = to.from(i, 0).data;
    if (from.column_stride == 1) {
      const float* source = from.data + i * from.row_stride;
      for_vectors(columns, [&](int64_t j, auto io) HWY_ATTR { io.store(io.load(source + j), row + j); });
    }
    if (width > columns) std::fill(row + columns, row + width, 0.0F);
  }
}

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
