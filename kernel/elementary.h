// Elementary functions of vectors: a reduction of the range, then a Taylor series that is exact to
// about the last bit of a float.
#pragma once

#include <cmath>
#include <numbers>

#include "simd.h"

namespace jbels {

// Horner's rule, with the highest power's coefficient first.
template <typename... Rest>
inline Floats polynomial(Floats x, double highest, Rest... rest) {
  Floats total = splat(static_cast<float>(highest));
  ((total = fma(total, x, splat(static_cast<float>(rest)))), ...);
  return total;
}

// Adding this leaves the nearest whole number in the low bits of a float.
constexpr float kRounder = 0x1.8p23F;

// It is 0 below -87, where a float would be subnormal, and stops growing at 88.
inline Floats exp(Floats x) {
  // The first part of ln 2 has so few bits that its multiples are exact.
  constexpr float kLn2High = 355.F / 512;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  const Floats bounded = clip(x, -87, 88);
  const Floats rounded = fma(bounded, splat(std::numbers::log2e_v<float>), splat(kRounder));
  const Floats power = rounded - kRounder;
  const Floats rest = fma(power, splat(-kLn2Low), fma(power, splat(-kLn2High), bounded));
  // The even and the odd powers are summed side by side, which halves the wait.
  const Floats even = polynomial(rest * rest, 1. / 720, 1. / 24, 1. / 2, 1.);
  const Floats series = fma(rest, polynomial(rest * rest, 1. / 120, 1. / 6, 1.), even);
  const Bits scaled = std::bit_cast<Bits>(series) + (std::bit_cast<Bits>(rounded) << 23U);
  return where(x > -86.9F, std::bit_cast<Floats>(scaled));
}

// For positive numbers that are not subnormal.
inline Floats log(Floats x) {
  // Split x into a power of two, and a mantissa between the roots of 1/2 and of 2.
  constexpr auto kRootOfHalf = std::bit_cast<std::uint32_t>(std::numbers::sqrt2_v<float> / 2);
  const Bits bits = std::bit_cast<Bits>(x) - kRootOfHalf;
  const auto mantissa = std::bit_cast<Floats>((bits & 0x7FFFFFU) + kRootOfHalf);
  const Floats s = (mantissa - 1) / (mantissa + 1);
  const Floats series = s * polynomial(s * s, 2. / 9, 2. / 7, 2. / 5, 2. / 3, 2.);
  return fma(to_floats(std::bit_cast<Ints>(bits) >> 23), splat(std::numbers::ln2_v<float>), series);
}

inline Floats cos(Floats angle) {
  constexpr float kTurn = 2 * std::numbers::pi_v<float>;
  const Floats turns = angle * (1 / kTurn);
  const Floats part = min(abs(turns - ((turns + kRounder) - kRounder)), splat(0.5F));
  // cos(a) = sin(pi/2 - |a|)
  const Floats x = fma(part, splat(-kTurn), splat(kTurn / 4));
  return x * polynomial(x * x, -1. / 39916800, 1. / 362880, -1. / 5040, 1. / 120, -1. / 6, 1.);
}

// Turns logits into shares, in place. Those whose `eligible` is 0, as in the padding, get none.
inline void softmax(float* values, const float* eligible, Index count) {
  Floats highest = splat(-kInfinity);
  for (Index i = 0; i < count; i += kLanes) {
    highest = max(highest, where(load(eligible + i) > 0, load(values + i), highest));
  }
  const float top = largest(highest);
  Floats total{};
  for (Index i = 0; i < count; i += kLanes) {
    const Floats odds = where(load(eligible + i) > 0, exp(load(values + i) - top));
    store(values + i, odds);
    total += odds;
  }
  const float all = sum(total);
  for (Index i = 0; i < count; i += kLanes) store(values + i, load(values + i) / all);
}

// Unlike `std::clamp`, this gives `low` for NaN, and so a number that is safe to convert.
inline float clip(float x, float low, float high) { return x > low ? std::min(x, high) : low; }

inline float finite_or_zero(float x) { return std::isfinite(x) ? x : 0; }

}  // namespace jbels
