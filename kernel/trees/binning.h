// Sorts a sample's values into bins, whose edges each tree draws anew. Part of the twin of
// splits.py.
#pragma once

#include <span>
#include <vector>

#include "../draws.h"
#include "ring.h"

namespace jbels {

constexpr Index kBins = 32;
constexpr Index kDrawnColumns = 32;

// One drawn column. Equal edges are merged, and empty bins at either end dropped, which changes no
// split: a flag is left with three bins.
struct BinnedColumn {
  Index drawn;  // Its rank among the drawn columns.
  Index column;
  std::array<float, kBins> edges;
  const std::uint8_t* bins;  // By row of the sample.
  Index lowest;
  Index n_bins;
};

// A column's edges, in order and followed by infinities.
class Edges {
 public:
  Edges(const std::array<float, kBins>& edges, Index count) : edges_(edges), count_(count) {
    for (Index i = 0; i < 8; ++i) {
      for (Index lane = 0; lane < kLanes; ++lane) by_quarter_[i][lane] = edges[lane % 4 * 8 + i];
    }
  }

  // How many of them lie below each value.
  [[nodiscard]] std::array<Ints, 4> count_below(const std::array<Floats, 4>& values) const {
    std::array<Ints, 4> counts{};
#ifdef __AVX2__
    if (count_ > 8) {
      // Three comparisons find the quarter, whose own edges are then picked lane by lane.
#pragma GCC unroll 4
      for (Index j = 0; j < 4; ++j) {
        const Floats x = values[j];
        const Ints quarter = -((x > edges_[7]) + (x > edges_[15]) + (x > edges_[23]));
        const auto edge = [&](Index i) {
          return Floats{_mm256_permutevar_ps(by_quarter_[i], std::bit_cast<__m256i>(quarter))};
        };
        const Ints upper = x > edge(3);
        const auto above = [&](Index i) { return x > where(upper, edge(4 + i), edge(i)); };
        counts[j] = 8 * quarter + (upper & 4) - above(0) - above(1) - above(2);
      }
      return counts;
    }
#endif
    for (Index i = 0; i < count_; ++i) {
      for (Index j = 0; j < 4; ++j) counts[j] -= values[j] > edges_[i];
    }
    return counts;
  }

 private:
  std::array<float, kBins> edges_;
  Index count_;
  std::array<Floats, 8> by_quarter_{};
};

class Binning {
 public:
  // `slots` has the sample's `size` rows, and is padded with valid slots to a multiple of `kGroup`.
  // Returns the columns that are not constant, those with the most bins first.
  std::span<const BinnedColumn> run(const Ring& ring, std::span<const Index> drawn,
                                    const std::int32_t* slots, Index size, std::uint32_t seed) {
    const Index stride = round_up(size, kGroup) + 64;
    bins_.resize(std::ssize(drawn) * stride);
    columns_.clear();
    for (Index i = 0; i < std::ssize(drawn); ++i) {
      BinnedColumn column{};
      column.drawn = i;
      column.column = drawn[i];
      column.bins = &bins_[i * stride];
      const float* x = ring.column(drawn[i]);
      const Index n_edges = draw_edges(x, slots, size, draws::hashed(seed, drawn[i]), column.edges);
      set_bins(x, slots, size, n_edges, column, &bins_[i * stride]);
      if (column.n_bins > 1) columns_.push_back(column);
    }
    std::ranges::sort(columns_, {}, [](const BinnedColumn& column) {
      return column.drawn - column.n_bins * kDrawnColumns;
    });
    return columns_;
  }

  // Rows are binned so many at a time.
  static constexpr Index kGroup = 4 * kLanes;

 private:
  using Bytes = std::uint8_t __attribute__((vector_size(kGroup)));

  // Writes the distinct edges in order, followed by infinities, and returns their number.
  static Index draw_edges(const float* x, const std::int32_t* slots, Index size, std::uint32_t seed,
                          std::array<float, kBins>& edges) {
    std::array<float, kBins> values{};
    for (Index i = 0; i < kBins - 1; ++i) {
      const float value = x[slots[draws::hashed(seed, i) % static_cast<std::uint32_t>(size)]];
      values[i] = i % 2 == 1 ? value - 1e-6F * std::abs(value) - 1e-30F : value;
    }
    values.back() = kInfinity;
    // Each value goes to the count of smaller ones, where equal values fall together.
    std::array<std::int32_t, kBins> ranks{};
    for (Index i = 0; i < kBins; i += kLanes) {
      Ints rank{};
      for (const float value : values) rank -= value < load(&values[i]);
      store(&ranks[i], rank);
    }
    edges.fill(kInfinity);
    for (Index i = 0; i < kBins; ++i) edges[ranks[i]] = values[i];
    Index count = 0;
    for (Index i = 0; i < kBins - 1; ++i) {
      edges[count] = edges[i];
      count += edges[i] < kInfinity ? 1 : 0;
    }
    std::fill(edges.begin() + count, edges.end(), kInfinity);
    return count;
  }

  static void set_bins(const float* x, const std::int32_t* slots, Index size, Index n_edges,
                       BinnedColumn& column, std::uint8_t* bins) {
    const Edges edges(column.edges, n_edges);
    Bytes lowest = ~Bytes{};
    Bytes highest{};
    for (Index first = 0; first < size; first += kGroup) {
      std::array<Floats, 4> values{};
#pragma GCC unroll 4
      for (Index j = 0; j < 4; ++j) {
        values[j] = gather([&](Index i) { return x + slots[first + j * kLanes + i]; });
      }
      const Bytes found = narrowed(edges.count_below(values));
      store(bins + first, found);
      lowest = found < lowest ? found : lowest;
      highest = found > highest ? found : highest;
    }
    column.lowest = std::ranges::min(std::bit_cast<std::array<std::uint8_t, kGroup>>(lowest));
    column.n_bins = std::ranges::max(std::bit_cast<std::array<std::uint8_t, kGroup>>(highest)) + 1 -
                    column.lowest;
  }

  static Bytes narrowed(const std::array<Ints, 4>& counts) {
#ifdef __AVX2__
    const auto words = std::bit_cast<std::array<__m256i, 4>>(counts);
    const __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(words[0], words[1]),
                                              _mm256_packs_epi32(words[2], words[3]));
    const __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    return std::bit_cast<Bytes>(_mm256_permutevar8x32_epi32(bytes, in_order));
#else
    const auto words = std::bit_cast<std::array<std::int32_t, kGroup>>(counts);
    std::array<std::uint8_t, kGroup> bytes{};
    for (Index i = 0; i < kGroup; ++i) bytes[i] = static_cast<std::uint8_t>(words[i]);
    return std::bit_cast<Bytes>(bytes);
#endif
  }

  std::vector<std::uint8_t> bins_;
  std::vector<BinnedColumn> columns_;
};

}  // namespace jbels
