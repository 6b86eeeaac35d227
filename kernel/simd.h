// Vectors of floats, as wide as the instruction set that this build is for.
//
// The compiler fuses no multiply-add by itself (-ffp-contract=off), and every sum has a fixed order
// in which trailing zeros change nothing. So no bit of a result depends on how rows are cut into
// calls, or on a state's spare columns and classes.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

#ifdef __x86_64__
#include <immintrin.h>
#endif
#ifdef __aarch64__
#include <arm_neon.h>
#endif

namespace jbels {

using Index = std::ptrdiff_t;

#ifdef __AVX2__
constexpr Index kLanes = 8;
#else
constexpr Index kLanes = 4;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
// A comparison gives Ints: -1 in the lanes where it holds, and 0 in the others.
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));
using Bits = std::uint32_t __attribute__((vector_size(4 * kLanes)));
using FourFloats = float __attribute__((vector_size(16)));
using Square = std::array<Floats, kLanes>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

constexpr Index round_up(Index count, Index step = kLanes) {
  return (count + step - 1) / step * step;
}

template <typename Vector = Floats>
Vector load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <typename Vector>
void store(void* to, Vector vector) {
  std::memcpy(to, &vector, sizeof vector);
}

inline Floats splat(float value) { return value - Floats{}; }
inline Ints splat_int(Index value) { return static_cast<std::int32_t>(value) + Ints{}; }
inline Floats to_floats(Ints numbers) { return __builtin_convertvector(numbers, Floats); }

// `first`, `first + 1` and so on.
inline Ints counting_from(Index first) {
  Ints lanes;
  for (int i = 0; i < kLanes; ++i) lanes[i] = i;
  return lanes + splat_int(first);
}

// Reads at most `count` floats, and has zeros in the other lanes.
inline Floats load_first(const float* from, Index count) {
#ifdef __AVX2__
  return _mm256_maskload_ps(from, std::bit_cast<__m256i>(counting_from(0) < splat_int(count)));
#else
  Floats values{};
  for (Index i = 0; i < std::min(count, kLanes); ++i) values[i] = from[i];
  return values;
#endif
}

inline Floats where(Ints condition, Floats a, Floats b = Floats{}) { return condition ? a : b; }
inline Floats ones_where(Ints condition) { return where(condition, splat(1)); }
// Both give `b` where either is NaN.
#ifdef __AVX2__
inline Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
inline Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
#else
inline Floats min(Floats a, Floats b) { return a < b ? a : b; }
inline Floats max(Floats a, Floats b) { return a > b ? a : b; }
#endif
inline Floats clip(Floats x, float low, float high) { return min(max(x, splat(low)), splat(high)); }
inline Floats abs(Floats x) { return std::bit_cast<Floats>(std::bit_cast<Ints>(x) & INT32_MAX); }

// Returns `a / b` where `b` is positive, and 0 elsewhere.
inline Floats divide(Floats a, Floats b) { return where(b > 0, a / b); }
inline float divide(float a, float b) { return b > 0 ? a / b : 0; }

// Returns `a * b + c`, rounded once where the processor can.
inline Floats fma(Floats a, Floats b, Floats c) {
#ifdef __AVX2__
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

inline Floats sqrt(Floats x) {
#ifdef __AVX2__
  return _mm256_sqrt_ps(x);
#else
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
#endif
}

inline bool any(Ints condition) {
#ifdef __AVX2__
  return _mm256_movemask_ps(std::bit_cast<Floats>(condition)) != 0;
#else
  return (condition[0] | condition[1] | condition[2] | condition[3]) != 0;
#endif
}

// Lanes from `kLanes` on are those of `b`.
template <int... Lane>
Floats shuffle(Floats a, Floats b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Lane...);
#else
  return __builtin_shuffle(a, b, Ints{Lane...});
#endif
}

// The same shuffle within each group of four lanes. Lanes from 4 on are those of `b`.
template <int... Lane>
Floats shuffle_fours(Floats a, Floats b) {
#ifdef __AVX2__
  return shuffle<(Lane < 4 ? Lane : Lane + 4)..., (Lane < 4 ? Lane + 4 : Lane + 8)...>(a, b);
#else
  return shuffle<Lane...>(a, b);
#endif
}

// Reads the float at `address(i)` into lane `i`. Broadcasts and blends do this sooner than the
// gather instruction does on most processors.
template <typename Address>
[[gnu::always_inline]] inline Floats gather(Address address) {
#ifdef __AVX2__
  const auto lane = [&](Index i) { return _mm256_broadcast_ss(address(i)); };
  const Floats low = _mm256_blend_ps(_mm256_blend_ps(lane(0), lane(1), 0x02),
                                     _mm256_blend_ps(lane(2), lane(3), 0x08), 0x0C);
  const Floats high = _mm256_blend_ps(_mm256_blend_ps(lane(4), lane(5), 0x20),
                                      _mm256_blend_ps(lane(6), lane(7), 0x80), 0xC0);
  return _mm256_blend_ps(low, high, 0xF0);
#else
  return Floats{*address(0), *address(1), *address(2), *address(3)};
#endif
}

// Combines the lanes pairwise.
template <typename Vector, typename Operation>
[[gnu::always_inline]] inline auto reduce(Vector x, Operation combine) {
  const auto with = [&](Floats moved) { x = combine(x, std::bit_cast<Vector>(moved)); };
  const auto lanes = [&] { return std::bit_cast<Floats>(x); };
#ifdef __AVX2__
  with(shuffle<4, 5, 6, 7, 0, 1, 2, 3>(lanes(), lanes()));
#endif
  with(shuffle_fours<2, 3, 0, 1>(lanes(), lanes()));
  with(shuffle_fours<1, 0, 3, 2>(lanes(), lanes()));
  return x[0];
}

inline float sum(Floats x) {
  return reduce(x, [](Floats a, Floats b) { return a + b; });
}

template <typename Vector>
auto largest(Vector x) {
  return reduce(x, [](Vector a, Vector b) { return a > b ? a : b; });
}

// Reads, of `kLanes` rows that lie `stride` floats apart, the first four columns.
[[gnu::always_inline]] inline std::array<Floats, 4> load_four_columns(const float* rows,
                                                                      Index stride) {
  std::array<Floats, 4> in{};
  for (Index i = 0; i < 4; ++i) {
#ifdef __AVX2__
    in[i] = _mm256_loadu2_m128(rows + (i + 4) * stride, rows + i * stride);
#else
    in[i] = load(rows + i * stride);
#endif
  }
  const Floats a = shuffle_fours<0, 4, 1, 5>(in[0], in[1]);
  const Floats b = shuffle_fours<0, 4, 1, 5>(in[2], in[3]);
  const Floats c = shuffle_fours<2, 6, 3, 7>(in[0], in[1]);
  const Floats d = shuffle_fours<2, 6, 3, 7>(in[2], in[3]);
  return {shuffle_fours<0, 1, 4, 5>(a, b), shuffle_fours<2, 3, 6, 7>(a, b),
          shuffle_fours<0, 1, 4, 5>(c, d), shuffle_fours<2, 3, 6, 7>(c, d)};
}

// Reads `kLanes` rows that lie `stride` floats apart, as a vector for each column.
[[gnu::always_inline]] inline Square load_transposed(const float* rows, Index stride = kLanes) {
  Square columns;
  for (Index first = 0; first < kLanes; first += 4) {
    const auto four = load_four_columns(rows + first, stride);
    for (Index i = 0; i < 4; ++i) columns[first + i] = four[i];
  }
  return columns;
}

[[gnu::always_inline]] inline Square transposed(const Square& rows) {
  return load_transposed(reinterpret_cast<const float*>(rows.data()));
}

// Lane `i` of the result is the sum of the lanes of `rows[i]`.
[[gnu::always_inline]] inline Floats sum_each(const Square& rows) {
  const auto halve = [](Floats a, Floats b) {
    return shuffle_fours<0, 2, 4, 6>(a, b) + shuffle_fours<1, 3, 5, 7>(a, b);
  };
  const Floats first = halve(halve(rows[0], rows[1]), halve(rows[2], rows[3]));
#ifdef __AVX2__
  const Floats second = halve(halve(rows[4], rows[5]), halve(rows[6], rows[7]));
  return shuffle<0, 1, 2, 3, 12, 13, 14, 15>(first, second) +
         shuffle<4, 5, 6, 7, 8, 9, 10, 11>(first, second);
#else
  return first;
#endif
}

// Both must be padded with zeros to at least one whole vector. Four sums take turns, since each
// addition takes four cycles.
[[gnu::always_inline]] inline float dot(const float* a, const float* b, Index count) {
  const auto plus = [&](Floats total, Index i) { return fma(load(a + i), load(b + i), total); };
  Floats first = load(a) * load(b);
  if (count <= kLanes) return sum(first);
  Floats second = load(a + kLanes) * load(b + kLanes);
  if (count <= 2 * kLanes) return sum(first + second);
  Floats third = load(a + 2 * kLanes) * load(b + 2 * kLanes);
  Floats fourth{};
  Index i = 3 * kLanes;
  for (; i + 3 * kLanes < count; i += 4 * kLanes) {
    fourth = plus(fourth, i);
    first = plus(first, i + kLanes);
    second = plus(second, i + 2 * kLanes);
    third = plus(third, i + 3 * kLanes);
  }
  if (i < count) fourth = plus(fourth, i);
  if (i + kLanes < count) first = plus(first, i + kLanes);
  if (i + 2 * kLanes < count) second = plus(second, i + 2 * kLanes);
  return sum((first + second) + (third + fourth));
}

// While it lives, this thread takes subnormal numbers for 0, as XLA does. Faded sums reach them,
// and an x86 processor is many times slower with them.
class FlushSubnormals {
#ifdef __x86_64__
 public:
  FlushSubnormals() { _mm_setcsr(before_ | kFlushInputsAndResults); }
  ~FlushSubnormals() { _mm_setcsr(before_); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

 private:
  static constexpr unsigned kFlushInputsAndResults = 0x8040;
  unsigned before_ = _mm_getcsr();
#endif
};

}  // namespace jbels
