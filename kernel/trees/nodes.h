// Complete binary trees as arrays, and the way of rows through them.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "ring.h"

namespace jbels {

constexpr float kMissing = -3e38F;
constexpr float kNoSplit = 3e38F;
// A leaf's number is stored in a byte.
constexpr Index kMaxDepth = 8;

// One tree's part of the state's arrays. Nodes are numbered level by level from 1.
struct Tree {
  [[nodiscard]] Index n_leaves() const { return Index{1} << depth; }
  [[nodiscard]] float* value_of(Index node) const { return value + node * n_outputs; }

  Index depth;
  Index n_outputs;
  std::int32_t* column;
  float* threshold;
  float* value;
};

// Sends rows down one tree.
class Router {
 public:
  // Column `c` of row `i` is at `x[c * stride + i]`, and rows are padded to whole vectors. Writes
  // each row's leaf, given that only the top `depth` levels split.
  static void route(const std::int32_t* column, const float* threshold, Index depth,
                    Index max_depth, const float* x, Index stride, Index n_rows,
                    std::uint8_t* leaves) {
    const Router router(column, threshold, stride);
    const Index n_top = depth >= 4 ? 4 : 1;
    std::array<std::int32_t, Window::kTile> nodes;  // NOLINT: its used part is set.
    for (Index i = 0; i < n_rows; i += kLanes) {
      store(&nodes[i], n_top == 4 ? router.through_top<4>(x + i) : router.through_top<1>(x + i));
    }
    for (Index level = n_top; level < depth; ++level) {
      for (Index i = 0; i < n_rows; i += kLanes) store(&nodes[i], router.step(&nodes[i], x + i));
    }
    const Index n_below = max_depth - depth;
    for (Index i = 0; i < n_rows; ++i) {
      leaves[i] = static_cast<std::uint8_t>((nodes[i] << n_below) - (1 << max_depth));
    }
  }

 private:
  Router(const std::int32_t* column, const float* threshold, Index stride)
      : column_(column), threshold_(threshold), stride_(stride) {}

  // The top levels have so few nodes that a vector of rows is quickest tried on all of them.
  template <int Levels, int Top = 1>
  [[nodiscard]] Ints through_top(const float* x) const {
    const Ints right = load(x + column_[Top] * stride_) > threshold_[Top];
    if constexpr (Levels == 1) {
      return 2 * Top - right;
    } else {
      const Ints on_left = through_top<Levels - 1, 2 * Top>(x);
      const Ints on_right = through_top<Levels - 1, 2 * Top + 1>(x);
      return right ? on_right : on_left;
    }
  }

  [[nodiscard]] Ints step(const std::int32_t* nodes, const float* x) const {
    const Floats values = gather([&](Index i) { return x + column_[nodes[i]] * stride_ + i; });
    const Floats thresholds = gather([&](Index i) { return threshold_ + nodes[i]; });
    return 2 * load<Ints>(nodes) - (values > thresholds);
  }

  const std::int32_t* column_;
  const float* threshold_;
  Index stride_;
};

class Trees {
 public:
  Trees(State& state, Index n_trees, Index depth, Index n_outputs, Index n_columns)
      : n_trees_(n_trees),
        first_{.depth = depth,
               .n_outputs = n_outputs,
               .column = state.array<std::int32_t>("a tree's columns", {n_trees, 1 << depth}),
               .threshold = state.array("a tree's thresholds", {n_trees, 1 << depth}),
               .value = state.array("a tree's values", {n_trees, 2 << depth, n_outputs})} {
    std::uint32_t highest = 0;
    for (Index i = 0; i < n_trees << depth; ++i) {
      highest = std::max(highest, static_cast<std::uint32_t>(first_.column[i]));
    }
    require(std::cmp_less(highest, n_columns), "a tree's column", "is out of range");
  }

  [[nodiscard]] Index size() const { return n_trees_; }

  Tree operator[](Index i) const {
    const Index n_before = i * first_.n_leaves();
    return {.depth = first_.depth,
            .n_outputs = first_.n_outputs,
            .column = first_.column + n_before,
            .threshold = first_.threshold + n_before,
            .value = first_.value_of(2 * n_before)};
  }

  // Writes the leaves of at most a tile of rows, as (trees, rows). `x` is by column.
  void find_leaves(Matrix x, Index n_rows, std::uint8_t* leaves) const {
    for (Index i = 0; i < n_trees_; ++i) {
      const Tree tree = (*this)[i];
      Router::route(tree.column, tree.threshold, tree.depth, tree.depth, x.data, x.stride, n_rows,
                    leaves + i * n_rows);
    }
  }

  // The same for a few rows, which would leave most lanes idle. `x` is by row.
  void find_leaves_by_row(Matrix x, Index n_rows, std::uint8_t* leaves) const {
    for (Index row = 0; row < n_rows; ++row) {
      for (Index first = 0; first < n_trees_; first += kAtOnce) {
        // Each step waits for two loads, so the row goes down several trees side by side.
        const Index count = std::min(kAtOnce, n_trees_ - first);
        std::array<Index, kAtOnce> node{};
        node.fill(1);
        for (Index level = 0; level < first_.depth; ++level) {
          for (Index i = 0; i < count; ++i) {
            const Index at = ((first + i) << first_.depth) + node[i];
            node[i] = 2 * node[i] + Index{x[row][first_.column[at]] > first_.threshold[at]};
          }
        }
        for (Index i = 0; i < count; ++i) {
          leaves[(first + i) * n_rows + row] =
              static_cast<std::uint8_t>(node[i] - first_.n_leaves());
        }
      }
    }
  }

  // Writes the sum of each row's leaves' values.
  void add_up(const std::uint8_t* leaves, Index n_rows, Matrix scores) const {
    std::fill_n(scores.data, n_rows * scores.stride, 0.F);
    const Index n_outputs = first_.n_outputs;
    for (Index i = 0; i < n_trees_; ++i, leaves += n_rows) {
      const float* values = (*this)[i].value_of(first_.n_leaves());
      for (Index output = 0; output < n_outputs; output += kLanes) {
        for (Index row = 0; row < n_rows; ++row) {
          const float* value = values + leaves[row] * n_outputs + output;
          float* total = scores[row] + output;
          store(total, load(total) + load_first(value, n_outputs - output));
        }
      }
    }
  }

 private:
  static constexpr Index kAtOnce = 16;

  Index n_trees_;
  Tree first_;
};

// Sends all rows of a window down one tree.
class Descent {
 public:
  // Only the tree's top `depth` levels split. `leaves` is by slot.
  void run(const Window& window, const Tree& tree, Index depth, std::uint8_t* leaves) {
    // The ring's columns lie a power of two apart, and so would evict each other from the cache.
    // A tile of those that the tree reads is copied side by side first.
    columns_.clear();
    for (Index node = 1; node < Index{1} << depth; ++node) {
      auto found = std::ranges::find(columns_, tree.column[node]);
      if (found == columns_.end()) found = columns_.insert(found, tree.column[node]);
      in_tile_[node] = static_cast<std::int32_t>(found - columns_.begin());
    }
    tile_.resize(std::ssize(columns_) * kStride);
    window.for_each_tile([&](Index, Index slot, Index count) {
      for (Index i = 0; i < std::ssize(columns_); ++i) {
        std::copy_n(window.ring.column(columns_[i]) + slot, count, &tile_[i * kStride]);
      }
      Router::route(in_tile_.data(), tree.threshold, depth, tree.depth, tile_.data(), kStride,
                    count, leaves + slot);
    });
  }

 private:
  static constexpr Index kStride = Window::kTile + 16;

  std::vector<std::int32_t> columns_;
  std::array<std::int32_t, 1 << kMaxDepth> in_tile_{};  // Each node's column there.
  std::vector<float> tile_;
};

}  // namespace jbels
