// LibTorch's BLAS runs at half the speed of an AMD core with AVX-512, and attention needs the same tiles.

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "kernels/cpu/matrix.hpp"
#include "kernels/cpu/threads.hpp"

// clang-format off
#include "kernels/cpu/targets.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/tile-inl.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {

// A block of b is packed into panels of one tile's width, which stay in the level 2 cache. A transposed a is
// packed into strips of one tile's height, and any other is read in place.
constexpr int64_t block_depth = 256;
constexpr int64_t block_columns = 256;
constexpr int64_t block_rows = 96;
constexpr int64_t line_floats = 16;
constexpr int64_t strip_floats =
    block_depth * tile_rows + line_floats;  // the gap spreads them over the cache

HWY_INLINE void prefetch(int64_t rows, int64_t columns, const Matrix& matrix) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; j += line_floats)
      __builtin_prefetch(matrix.data + i * matrix.row_stride + j);
  }
}

void pack_strips(int64_t rows, int64_t depth, const Matrix& a, float* strips) {
  constexpr int64_t ahead = 8;
  for (int64_t k = 0; k < depth; ++k) {
    if (k + ahead < depth) prefetch(1, rows, a.from(0, k + ahead));
    const float* from = a.from(0, k).data;
    float* to = strips + k * tile_rows;
    int64_t i = 0;
    for (; i + tile_rows <= rows; i += tile_rows, to += strip_floats)
      std::memcpy(to, from + i, tile_rows * sizeof(float));
    for (; i < rows; ++i) *to++ = from[i];
  }
}

// To the nearest, and on a tie to the even one. `to` may be `from`.
HWY_INLINE void round_to_bf16(int64_t count, const float* from, float* to) {
  for_vectors(count, [&](int64_t i, auto io) HWY_ATTR {
    const Floats values = io.load(from + i);
    const Words bits = hn::BitCast(words, values);
    const Words half = hn::Add(hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1)), hn::Set(words, 0x7fff));
    const Floats rounded = hn::BitCast(floats, hn::And(hn::Add(bits, half), hn::Set(words, 0xffff0000U)));
    io.store(hn::IfThenElse(hn::IsNaN(values), values, rounded), to + i);
  });
}

// Strips are rounded where they lie. Rows that would be read in place get a rounded copy there.
void round_block(int64_t rows, const Product& p, float* strips) {
  if (p.a.column_stride == 1) {
    for (int64_t i = 0; i < rows; ++i) round_to_bf16(p.depth, p.a.from(i, 0).data, strips + i * block_depth);
    return;
  }
  for (int64_t i = 0; i < rows; i += tile_rows, strips += strip_floats)
    round_to_bf16(p.depth * tile_rows, strips, strips);
}

// `rows` x `depth` floats as bf16, two to an entry along the depth. The copy lies in the same direction.
Matrix paired_copy(int64_t rows, int64_t depth, const Matrix& from, float* room) {
  const int64_t pairs = divide_up(depth, 2);
  const int64_t stride = round_up(from.column_stride == 1 ? pairs : rows, line_floats) + line_floats;
#if HWY_TARGET == HWY_AVX3
  const auto narrowed = [](Floats first, Floats second) HWY_ATTR {
    asm("vcvtne2ps2bf16 %0, %1, %0" : "+v"(first.raw) : "v"(second.raw));
    return first;
  };
  if (from.column_stride == 1) {
    for (int64_t i = 0; i < rows; ++i) {
      const float* row = from.from(i, 0).data;
      const auto at = [&](int64_t k)
                          HWY_ATTR { return Part{std::clamp<int64_t>(depth - k, 0, lanes)}.load(row + k); };
      int64_t k = 0;
      for (; k + 2 * lanes <= depth; k += 2 * lanes)
        Whole::store(narrowed(Whole::load(row + k), Whole::load(row + k + lanes)), room + i * stride + k / 2);
      if (k < depth) Whole::store(narrowed(at(k), at(k + lanes)), room + i * stride + k / 2);
    }
    return {room, stride};
  }
  constexpr hn::Repartition<uint16_t, decltype(floats)> halves;
  std::array<uint16_t, 2 * lanes> places{};
  for (size_t i = 0; i < places.size(); ++i) places[i] = static_cast<uint16_t>(i / 2 + i % 2 * lanes);
  const auto in_turn = hn::LoadU(halves, places.data());
  for (int64_t k = 0; k < depth; k += 2) {
    const float* column = from.from(0, k).data;
    if (k + 10 <= depth) prefetch(2, rows, {column + 8 * from.column_stride, from.column_stride});
    for_vectors(rows, [&](int64_t i, auto io) HWY_ATTR {
      Floats both =
          narrowed(io.load(column + i), k + 1 < depth ? io.load(column + from.column_stride + i) : all(0));
      asm("vpermw %0, %1, %0" : "+v"(both.raw) : "v"(in_turn.raw));
      Whole::store(both, room + k / 2 * stride + i);
    });
  }
#endif
  return {room, 1, stride};
}

// Columns that do not fill their last vector go through a buffer where they do.
template <bool Paired>
void multiply_ragged(Product p) {
  float buffer[tile_rows * tile_columns];
  const int64_t columns = std::exchange(p.columns, round_up(p.columns, lanes));
  const Target out = std::exchange(p.out, {buffer, tile_columns});
  if (p.start.data != nullptr) {
    copy_padded(p.rows, columns, p.start, p.out, p.columns);
    p.start = p.out.matrix();
  }
  multiply_any_tile<Paired>(p.rows, p.columns / lanes, p, 0, 0);
  copy_padded(p.rows, columns, p.out.matrix(), out, columns);
}

// The first block of rows of a product whose b is in panels. Meanwhile the next block's a is fetched.
template <bool Paired>
void multiply_block(const Product& p, float* strips) {
  const int64_t rows = std::min(block_rows, p.rows);
  const bool has_strips = p.a.column_stride != 1 && !Paired;  // pairs are a compact copy already
  if (has_strips) pack_strips(rows, p.depth, p.a, strips);
  if (p.in_bf16) round_block(rows, p, strips);
  const Matrix a = p.in_bf16 ? Matrix{strips, block_depth} : p.a;
  const int64_t fetch_share = round_up(divide_up(p.depth, divide_up(p.columns, tile_columns)), line_floats);
  for (int64_t j = 0, fetched = 0; j < p.columns; j += tile_columns, fetched += fetch_share) {
    for (int64_t i = 0; i < rows; i += tile_rows) {
      const Product tile{
          std::min<int64_t>(tile_rows, rows - i),
          std::min(tile_columns, p.columns - j),
          p.depth,
          has_strips ? Matrix{strips + i / tile_rows * strip_floats, 1, tile_rows} : a.from(i, 0),
          {p.b.data + j * p.depth, tile_columns},
          p.start.from(i, j),
          p.out.from(i, j)};
      prefetch(tile.rows, tile.columns, tile.out.matrix());
      if (p.a.column_stride == 1 && fetched < p.depth && block_rows + i + tile_rows <= p.rows)
        prefetch(tile_rows, std::min(fetch_share, p.depth - fetched), p.a.from(block_rows + i, fetched));
      if (tile.columns % lanes == 0) {
        multiply_any_tile<Paired>(tile.rows, tile.columns / lanes, tile, 0, 0);
      } else {
        multiply_ragged<Paired>(tile);
      }
    }
  }
}

// One block of b, with all the rows of a.
template <bool Paired>
void multiply_by_block(const Product& p) {
  constexpr int64_t panel_floats = block_depth * block_columns;
  constexpr int64_t all_strip_floats = block_rows / tile_rows * strip_floats;
  float* panels = scratch(panel_floats + all_strip_floats + (Paired ? 2 * panel_floats : 0));
  float* strips = panels + panel_floats;
  float* pairs = strips + all_strip_floats;
  const int64_t depth = Paired ? divide_up(p.depth, 2) : p.depth;
  const Matrix b = Paired ? paired_copy(p.columns, p.depth, p.b.transposed(), pairs).transposed() : p.b;
  for (int64_t j = 0; j < p.columns; j += tile_columns) {
    copy_padded(depth, std::min(tile_columns, p.columns - j), b.from(0, j),
                {panels + j * depth, tile_columns}, tile_columns);
  }
  const bool is_rounded = p.in_bf16 && !Paired;
  if (is_rounded) round_to_bf16(round_up(p.columns, tile_columns) * depth, panels, panels);
  for (int64_t i = 0; i < p.rows; i += block_rows) {
    const int64_t rows = Paired ? std::min(block_rows, p.rows - i) : p.rows - i;
    multiply_block<Paired>({rows,
                            p.columns,
                            depth,
                            Paired ? paired_copy(rows, p.depth, p.a.from(i, 0), pairs) : p.a.from(i, 0),
                            {panels},
                            p.start.from(i, 0),
                            p.out.from(i, 0),
                            is_rounded},
                           strips);
  }
}

// Intel's processors make no more products with their bf16 instruction than in float32.
bool gains_from_pairs() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_supports("avx512bf16") != 0 && __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

void gemm_on_this_thread(const Product& p) {
  const bool is_paired = p.in_bf16 && gains_from_pairs();
  const int64_t depth = is_paired ? 2 * block_depth : block_depth;
  for (int64_t j = 0; j < p.columns; j += block_columns) {
    for (int64_t k = 0; k < p.depth; k += depth) {
      const Product block{p.rows,
                          std::min(block_columns, p.columns - j),
                          std::min(depth, p.depth - k),
                          p.a.from(0, k),
                          p.b.from(k, j),
                          (k == 0 ? p.start : p.out.matrix()).from(0, j),
                          p.out.from(0, j),
                          p.in_bf16};
      if (is_paired) {
        multiply_by_block<HWY_TARGET == HWY_AVX3>(block);
      } else {
        multiply_by_block<false>(block);
      }
    }
  }
}

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::cpu {

HWY_EXPORT(gemm_on_this_thread);

// Threads get pieces of the output, as square as can be. The depth is never split, so no sum changes order.
void gemm(const Product& product) {
  constexpr int64_t least_work = int64_t{1} << 18U;
  constexpr int64_t column_unit = 64;
  const int64_t threads =
      std::clamp<int64_t>(product.rows * product.columns * product.depth / least_work, 1, thread_count());
  const auto edges = [&](int64_t across) {
    return product.rows * across / threads + product.columns / across;
  };
  int64_t across = 1;
  for (int64_t count = 2; count <= std::min(threads, product.columns / column_unit); ++count) {
    if (threads % count == 0 && edges(count) < edges(across)) across = count;
  }
  const int64_t rows = divide_up(product.rows, threads / across);
  const int64_t columns = round_up(divide_up(product.columns, across), column_unit);
  run_tasks(threads, [&](int64_t task) {
    const int64_t i = task / across * rows;
    const int64_t j = task % across * columns;
    if (i >= product.rows || j >= product.columns) return;
    HWY_DYNAMIC_DISPATCH(gemm_on_this_thread)(
        {std::min(rows, product.rows - i), std::min(columns, product.columns - j), product.depth,
         product.a.from(i, 0), product.b.from(0, j), product.start.from(i, j), product.out.from(i, j),
         product.in_bf16});
  });
}

}  // namespace skerry::cpu
#endif
