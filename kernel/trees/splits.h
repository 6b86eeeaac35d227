// Chooses one tree's splits from histograms of a sample's gradients.
//
// It goes depth first. Only the smaller child's histogram is summed, and the other's is what is
// left of the parent's. The columns of a histogram lie side by side in groups of `kLanes`, so that
// one pass over the bins tries the splits of a whole group.
#pragma once

#include <numeric>
#include <type_traits>
#include <vector>

#include "binning.h"
#include "nodes.h"

namespace jbels {

// A row's channels, and a histogram's cell: the Hessian, a count, and the projected gradients.
constexpr Index n_channels(Index n_projections) { return n_projections <= 2 ? 4 : 8; }

template <Index Projections>
class Splitter {
 public:
  // Sets the columns and thresholds of the top `depth` levels, and `gains` for their nodes.
  void grow(std::span<const BinnedColumn> columns, const float* channels, Index size, Index depth,
            float l2, const Tree& tree, float* gains) {
    if (columns.empty()) return;
    columns_ = columns;
    channels_ = channels;
    depth_ = depth;
    l2_ = l2;
    tree_ = tree;
    gains_ = gains;
    lay_out(size);
    rows_.resize(size);
    spare_rows_.resize(2 * size);
    std::iota(rows_.begin(), rows_.end(), 0);
    histograms_.resize(depth * n_floats_ / kLanes);
    sum_rows(rows_, histogram_at(0));
    split(1, 0, rows_, histogram_at(0));
  }

 private:
  static constexpr Index kChannels = n_channels(Projections);
  static constexpr Index kMinLeafRows = 5;
  static constexpr float kMinGain = 1e-9F;
  static constexpr std::int32_t kIgnoredBits = (1 << 11) - 1;

  using Rows = std::span<std::int32_t>;
  // The Hessian, the count and the gradients of a group's columns.
  using Sums = std::array<Floats, 2 + Projections>;
  using Offsets = std::uint16_t __attribute__((vector_size(2 * kLanes)));

  struct alignas(Floats) Aligned {
    std::array<float, kLanes> lanes;
  };

  struct Group {
    Index start;  // In floats. A cell is at `start + (bin * kLanes + lane) * kChannels`.
    Index n_bins;
    Ints numbers;  // Of each column's first split. The lowest number wins among equal gains.
  };

  float* histogram_at(Index level) { return histograms_[level * n_floats_ / kLanes].lanes.data(); }

  // Sets the groups, and for each row the offsets of its cells, so that summing needs no
  // arithmetic.
  void lay_out(Index size) {
    const Index n_columns = std::ssize(columns_);
    row_stride_ = round_up(n_columns);
    cells_.resize(round_up(size) * row_stride_);
    groups_.clear();
    n_floats_ = 0;
    for (Index first = 0; first < n_columns; first += kLanes) {
      Group group{.start = n_floats_, .n_bins = columns_[first].n_bins, .numbers = Ints{}};
      std::array<const std::uint8_t*, kLanes> bins{};
      Ints base{};
      for (Index lane = 0; lane < kLanes; ++lane) {
        const BinnedColumn& column = columns_[std::min(first + lane, n_columns - 1)];
        bins[lane] = column.bins;
        group.numbers[lane] = static_cast<std::int32_t>(column.drawn * kBins + column.lowest);
        base[lane] =
            static_cast<std::int32_t>(n_floats_ + (lane - column.lowest * kLanes) * kChannels);
      }
      // A word of each column has the bins of four rows.
      std::uint16_t* cells = cells_.data() + first;
      for (Index row = 0, stride = row_stride_; row < size; row += 4) {
        Bits words;
        for (Index lane = 0; lane < kLanes; ++lane) {
          words[lane] = load<std::uint32_t>(bins[lane] + row);
        }
        for (Index i = 0; i < 4; ++i, words >>= 8U) {
          const Ints offsets = base + std::bit_cast<Ints>(words & 255U) * int{kLanes * kChannels};
          store(cells + (row + i) * stride, __builtin_convertvector(offsets, Offsets));
        }
      }
      groups_.push_back(group);
      n_floats_ += group.n_bins * kLanes * kChannels;
    }
  }

  void sum_rows(Rows rows, float* histogram) const {
    constexpr Index kStep = std::min(kChannels, kLanes);
    using Part = std::conditional_t<kStep == kLanes, Floats, FourFloats>;
    std::fill_n(histogram, n_floats_, 0.F);
    const Index n_columns = std::ssize(columns_);
    const Index stride = row_stride_;
    const std::uint16_t* all_cells = cells_.data();
    const float* channels = channels_;
    for (const Index row : rows) {
      const std::uint16_t* cells = all_cells + row * stride;
      for (Index first = 0; first < kChannels; first += kStep) {
        const auto added = load<Part>(channels + row * kChannels + first);
        const auto add_to = [&](Index i) {
          float* cell = histogram + first + cells[i];
          store(cell, load<Part>(cell) + added);
        };
        Index i = 0;
        for (; i + 4 <= n_columns; i += 4) {
          add_to(i);
          add_to(i + 1);
          add_to(i + 2);
          add_to(i + 3);
        }
        for (; i < n_columns; ++i) add_to(i);
      }
    }
  }

  static Sums load_bin(const float* cells) {
    const auto first = load_four_columns(cells, kChannels);
    Sums sums{first[0], first[1], first[2]};
    if constexpr (Projections > 1) sums[3] = first[3];
    if constexpr (Projections > 2) sums[4] = load_four_columns(cells + 4, kChannels)[0];
    return sums;
  }

  static Floats score(const Sums& sums, float l2) {
    Floats squares = sums[2] * sums[2];
    for (Index i = 3; i < 2 + Projections; ++i) squares = fma(sums[i], sums[i], squares);
    return squares / (max(sums[0], Floats{}) + l2);
  }

  // Returns the best gain's bits, whose last ones hold the split's number instead, or else 0.
  [[nodiscard]] std::int32_t best_split(const float* histogram) const {
    std::array<float, kChannels> of_node{};
    for (Index bin = 0; bin < groups_[0].n_bins; ++bin) {
      for (Index i = 0; i < kChannels; ++i) of_node[i] += histogram[bin * kLanes * kChannels + i];
    }
    Sums total;
    for (Index i = 0; i < 2 + Projections; ++i) total[i] = splat(of_node[i]);
    const Floats unsplit = score(total, l2_);
    Ints best{};
    for (const Group& group : groups_) {
      Sums left{};
      Ints numbers = group.numbers;
      for (Index bin = 0; bin < group.n_bins - 1; ++bin, numbers += 1) {
        const Sums in_bin = load_bin(histogram + group.start + bin * kLanes * kChannels);
        Sums right;
        for (Index i = 0; i < 2 + Projections; ++i) {
          left[i] += in_bin[i];
          right[i] = total[i] - left[i];
        }
        const Floats gain = score(left, l2_) + score(right, l2_) - unsplit;
        const Ints allowed =
            (min(left[1], right[1]) >= float{kMinLeafRows}) & (in_bin[1] > 0) & (gain > kMinGain);
        const Ints key = allowed & ((std::bit_cast<Ints>(gain) | kIgnoredBits) ^ numbers);
        best = key > best ? key : best;
      }
    }
    return largest(best);
  }

  // It may overwrite `histogram`, and those from `level + 1` on.
  void split(Index node, Index level, Rows rows, float* histogram) {  // NOLINT(misc-no-recursion)
    if (std::ssize(rows) < 2 * kMinLeafRows) return;
    const std::int32_t best = best_split(histogram);
    if (best == 0) return;
    const Index number = ~best & kIgnoredBits;
    const BinnedColumn& column = *std::ranges::find(columns_, number / kBins, &BinnedColumn::drawn);
    tree_.column[node] = static_cast<std::int32_t>(column.column);
    tree_.threshold[node] = column.edges[number % kBins];
    gains_[node] = std::bit_cast<float>(best & ~kIgnoredBits);
    if (level + 1 == depth_) return;

    const Index n_left = partition(rows, column.bins, static_cast<std::uint8_t>(number % kBins));
    const std::array sides{rows.first(n_left), rows.subspan(n_left)};
    const Index smaller = sides[0].size() <= sides[1].size() ? 0 : 1;
    if (std::ssize(sides[1 - smaller]) < 2 * kMinLeafRows) return;
    float* of_smaller = histogram_at(level + 1);
    sum_rows(sides[smaller], of_smaller);
    for (Index i = 0, end = n_floats_; i < end; i += kLanes) {
      store(histogram + i, load(histogram + i) - load(of_smaller + i));
    }
    split(2 * node + smaller, level + 1, sides[smaller], of_smaller);
    split(2 * node + 1 - smaller, level + 1, sides[1 - smaller], histogram);
  }

  // Moves the rows of the left child first, in their order, and returns their number. Each row is
  // written to both sides, since a branch would be mispredicted half of the time.
  Index partition(Rows rows, const std::uint8_t* bins, std::uint8_t last_left) {
    const Index count = std::ssize(rows);
    std::int32_t* left = spare_rows_.data();
    std::int32_t* right = left + count;
    Index n_left = 0;
#pragma GCC unroll 4
    for (Index i = 0; i < count; ++i) {
      const std::int32_t row = rows[i];
      left[n_left] = row;
      right[i - n_left] = row;
      n_left += Index{bins[row] <= last_left};
    }
    std::copy_n(right, count - n_left, std::copy_n(left, n_left, rows.begin()));
    return n_left;
  }

  std::span<const BinnedColumn> columns_;
  const float* channels_ = nullptr;
  Index depth_ = 0;
  float l2_ = 0;
  Tree tree_{};
  float* gains_ = nullptr;

  std::vector<Group> groups_;
  Index n_floats_ = 0;  // Of one histogram.
  Index row_stride_ = 0;
  std::vector<std::uint16_t> cells_;
  std::vector<std::int32_t> rows_;
  std::vector<std::int32_t> spare_rows_;
  std::vector<Aligned> histograms_;
};

}  // namespace jbels
