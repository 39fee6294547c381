// Vector helpers. Highway includes this once for each instruction set, which is what the toggle is for.
#if defined(SKERRY_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_SIMD_INL
#undef SKERRY_SIMD_INL
#else
#define SKERRY_SIMD_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>
#include <cstring>

#include "kernels/cpu/mask.hpp"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> floats;
constexpr hn::ScalableTag<uint32_t> words;
constexpr hn::ScalableTag<int32_t> integers;
constexpr auto lanes = static_cast<int64_t>(hn::MaxLanes(floats));
using Floats = hn::Vec<decltype(floats)>;
using Words = hn::Vec<decltype(words)>;

HWY_INLINE Floats all(float value) { return hn::Set(floats, value); }
HWY_INLINE float sum_of(Floats values) { return hn::GetLane(hn::SumOfLanes(floats, values)); }

/// Loads and stores for a whole vector, and for the shorter end of a row.
struct Whole {
  static HWY_INLINE Floats load(const float* from, float /*padding*/ = 0) { return hn::LoadU(floats, from); }
  static HWY_INLINE void store(Floats values, float* to) { hn::StoreU(values, floats, to); }
};

struct Part {
  int64_t count;

#if HWY_TARGET == HWY_AVX3
  HWY_INLINE Floats load(const float* from, float padding = 0) const {
    const auto first = hn::FirstN(floats, count);
    return hn::IfThenElse(first, hn::MaskedLoad(first, floats, from), all(padding));
  }
  HWY_INLINE void store(Floats values, float* to) const {
    hn::BlendedStore(values, hn::FirstN(floats, count), floats, to);
  }
#else
  HWY_INLINE Floats load(const float* from, float padding = 0) const {
    std::array<float, lanes> buffer;
    buffer.fill(padding);
    std::memcpy(buffer.data(), from, count * sizeof(float));
    return Whole::load(buffer.data());
  }
  HWY_INLINE void store(Floats values, float* to) const {
    std::array<float, lanes> buffer;
    Whole::store(values, buffer.data());
    std::memcpy(to, buffer.data(), count * sizeof(float));
  }
#endif
};

/// Calls body(i, io) at the start i of each vector in [0, count), where io is a Whole or a Part.
template <class Body>
HWY_INLINE void for_vectors(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) body(i, Whole{});
  if (i < count) body(i, Part{count - i});
}

/// 2^x for x up to 127, within 2 units in the last place. It is 0 below -100, which keeps slow subnormal
/// numbers out of what follows, and NaN for NaN.
HWY_INLINE Floats exp2(Floats x) {
  const auto whole = hn::NearestInt(x);
  const Floats f = x - hn::ConvertTo(floats, whole);
  // A polynomial that fits 2^f for |f| <= 1/2.
  Floats series = all(1.5461447e-4F);
  for (const float coefficient :
       {1.3400428e-3F, 9.6180567e-3F, 5.5503272e-2F, 2.4022651e-1F, 6.9314720e-1F, 1.0F}) {
    series = hn::MulAdd(series, f, all(coefficient));
  }
  const Floats power = hn::BitCast(floats, hn::ShiftLeft<23>(whole + hn::Set(integers, 127)));
  return hn::IfThenZeroElse(x < all(-100), series * power);
}

/// The mask's factors, 0 or its scale, where `low` and `high` are the halves of each lane's row bits.
/// The multipliers are those of a low-bias 32-bit hash from Chris Wellons's hash prospector.
HWY_INLINE Floats mask_factors(const Mask& mask, Words low, Words high, Words columns) {
  Words x = hn::Add(hn::Mul(columns, hn::Set(words, 0x9e3779b9U)), low);
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(words, 0x21f0aaadU));
  x = hn::Mul(hn::Add(hn::Xor(x, hn::ShiftRight<15>(x)), high), hn::Set(words, 0x735a2d97U));
  const auto dropped = hn::Lt(hn::BitCast(integers, x), hn::Set(integers, mask.threshold));
  return hn::IfThenZeroElse(hn::RebindMask(floats, dropped), all(mask.scale));
}

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
