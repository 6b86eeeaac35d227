// Complete binary trees as arrays, and the way of rows through them.
#pragma once

#include <span>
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
    require(highest < n_columns, "a tree's column", "is out of range");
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

  // Writes each row's leaves, as (trees, rows), and the sum of their values.
  void walk(Matrix x, Index n_rows, std::uint8_t* leaves, Matrix scores) const {
    std::fill_n(scores.data, n_rows * scores.stride, 0.F);
    Index tree = 0;
    for (; tree + kAtOnce <= n_trees_; tree += kAtOnce) {
      walk<kAtOnce>(tree, x, n_rows, leaves, scores);
    }
    for (; tree < n_trees_; ++tree) walk<1>(tree, x, n_rows, leaves, scores);
  }

 private:
  // Each step waits for two loads, so a row goes down several trees side by side.
  static constexpr Index kAtOnce = 8;

  template <Index Count>
  void walk(Index first, Matrix x, Index n_rows, std::uint8_t* leaves, Matrix scores) const {
    const Tree trees = (*this)[first];
    const Index n_leaves = trees.n_leaves();
    for (Index row = 0; row < n_rows; ++row) {
      const float* values = x[row];
      std::array<Index, Count> node{};
      node.fill(1);
      for (Index level = 0; level < trees.depth; ++level) {
#pragma GCC unroll 8
        for (Index i = 0; i < Count; ++i) {
          const Index at = i * n_leaves + node[i];
          node[i] = 2 * node[i] + Index{values[trees.column[at]] > trees.threshold[at]};
        }
      }
      std::array<const float*, Count> added{};
      for (Index i = 0; i < Count; ++i) {
        leaves[(first + i) * n_rows + row] = static_cast<std::uint8_t>(node[i] - n_leaves);
        added[i] = trees.value_of(2 * i * n_leaves + node[i]);
      }
      Index output = 0;
      for (; output + kLanes <= trees.n_outputs; output += kLanes) {
        Floats total = load(scores[row] + output);
        for (const float* leaf : added) total += load(leaf + output);
        store(scores[row] + output, total);
      }
      for (; output < trees.n_outputs; ++output) {
        float total = scores[row][output];
        for (const float* leaf : added) total += leaf[output];
        scores[row][output] = total;
      }
    }
  }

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
      const bool splits = tree.threshold[node] < kNoSplit;
      if (splits && found == columns_.end()) found = columns_.insert(found, tree.column[node]);
      const Index offset = splits ? (found - columns_.begin()) * kStride : 0;
      nodes_[node] = {.offset = static_cast<std::int32_t>(offset),
                      .threshold = splits ? tree.threshold[node] : kInfinity};
    }
    tile_.resize(std::max<Index>(std::ssize(columns_), 1) * kStride);
    window.for_each_tile([&](Index, Index slot, Index count) {
      for (Index i = 0; i < std::ssize(columns_); ++i) {
        std::copy_n(window.ring.column(columns_[i]) + slot, count, &tile_[i * kStride]);
      }
      descend_tile(count, depth);
      const Index n_below = tree.depth - depth;
      for (Index i = 0; i < count; ++i) {
        leaves[slot + i] = static_cast<std::uint8_t>((reached_[i] << n_below) - tree.n_leaves());
      }
    });
  }

 private:
  static constexpr Index kStride = Window::kTile + 16;

  struct Node {
    std::int32_t offset;
    float threshold;
  };

  // The top levels have so few nodes that a vector of rows is quickest tried on all of them.
  template <int Levels, int Top = 1>
  [[nodiscard]] Ints through_top(const float* x) const {
    const Ints right = load(x + nodes_[Top].offset) > nodes_[Top].threshold;
    if constexpr (Levels == 1) {
      return 2 * Top - right;
    } else {
      const Ints on_left = through_top<Levels - 1, 2 * Top>(x);
      const Ints on_right = through_top<Levels - 1, 2 * Top + 1>(x);
      return right ? on_right : on_left;
    }
  }

  void descend_tile(Index count, Index depth) {
    const float* x = tile_.data();
    const Index n_top = depth >= 4 ? 4 : 1;
    for (Index i = 0; i < count; i += kLanes) {
      store(&reached_[i], n_top == 4 ? through_top<4>(x + i) : through_top<1>(x + i));
    }
    for (Index level = n_top; level < depth; ++level) {
#pragma GCC unroll 8
      for (Index i = 0; i < count; ++i) {
        const Node node = nodes_[reached_[i]];
        reached_[i] = 2 * reached_[i] + static_cast<int>(x[node.offset + i] > node.threshold);
      }
    }
  }

  std::vector<std::int32_t> columns_;
  std::array<Node, 1 << kMaxDepth> nodes_{};
  std::vector<float> tile_;
  std::array<std::int32_t, Window::kTile> reached_{};
};

}  // namespace jbels
