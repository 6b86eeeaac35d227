// Random numbers as hashes of counters. The twin of core/draws.py.
#pragma once

#include "simd.h"

namespace jbels::draws {

// `Word` is `std::uint32_t` or `Bits`.
template <typename Word>
Word mixed(std::uint32_t first, Word counter) {
  Word bits = first + 0x9E3779B9U * (counter + 1U);
  bits = (bits ^ (bits >> 16U)) * 0x85EBCA6BU;
  bits = (bits ^ (bits >> 13U)) * 0xC2B2AE35U;
  return bits ^ (bits >> 16U);
}

inline std::uint32_t hashed(std::uint32_t first, Index counter) {
  return mixed(first, static_cast<std::uint32_t>(counter));
}

inline float uniform(std::uint32_t first, Index counter) {
  return (static_cast<float>(hashed(first, counter) >> 9U) + 0.5F) * 0x1p-23F;
}

inline Floats uniform(std::uint32_t first, Ints counters) {
  const Bits bits = mixed(first, std::bit_cast<Bits>(counters)) >> 9U;
  return (to_floats(std::bit_cast<Ints>(bits)) + 0.5F) * 0x1p-23F;
}

}  // namespace jbels::draws
