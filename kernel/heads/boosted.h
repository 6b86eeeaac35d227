// Tree heads: forests of gradient-boosted trees over one ring buffer of the latest labelled rows.
//
// A block ends where a period does, so the trees never change within one.
#pragma once

#include <vector>

#include "../screening.h"
#include "../trees/periods.h"
#include "family.h"

namespace jbels {

class TreeHeads {
 public:
  TreeHeads(State& state, const Shape& shape, std::vector<Index> hash_columns, Index max_rows)
      : shape_(shape),
        hash_columns_(std::move(hash_columns)),
        state_(state, shape, state.tuple("the forests", 1, [&] { return TreeHead::read(state); }),
               std::ssize(hash_columns_)),
        x_(state.zeros(round_up(max_rows), shape.n_features)),
        x_by_column_(state.zeros(x_.stride, max_rows)),
        scores_(state.zeros(max_rows, shape.n_outputs)) {}

  [[nodiscard]] Index n_heads() const { return std::ssize(state_.forests); }
  [[nodiscard]] const float* excess_relevance() const { return state_.relevance.excess(); }
  [[nodiscard]] Index rows_left_in_period() const { return kPeriod - *state_.ring.next % kPeriod; }

  // Whether the ring takes a row.
  [[nodiscard]] bool stores(const Task& task) const {
    const auto varies = [](float deviation) { return deviation > 0; };
    return task.labelled() &&
           (!shape_.regression ||
            std::any_of(task.deviation, task.deviation + shape_.n_outputs, varies));
  }

  // Predicts the rows as the first heads, and stores those that have a label.
  void predict_and_store(std::span<Row> rows) {
    stored_.clear();
    for (Index i = 0; i < std::ssize(rows); ++i) {
      set_columns(rows[i], x_[i]);
      if (stores(rows[i].task)) stored_.push_back(i);
    }
    const Ring& ring = state_.ring;
    const Index n_rows = std::ssize(rows);
    const bool by_column = n_rows >= kLanes / 2;
    if (by_column) transpose_columns(n_rows);
    for (Index head = 0; head < n_heads(); ++head) {
      const Forest& forest = state_.forests[head];
      leaves_.resize(forest.trees.size() * n_rows);
      if (by_column) {
        forest.trees.find_leaves(x_by_column_, n_rows, leaves_.data());
      } else {
        forest.trees.find_leaves_by_row(x_, n_rows, leaves_.data());
      }
      forest.trees.add_up(leaves_.data(), n_rows, scores_);
      store_by_slot(leaves_.data(), 1, n_rows, forest.trees.size(), forest.leaves);
      store_by_slot(scores_.data, scores_.stride, 1, shape_.n_outputs, forest.scores);
      for (Index i = 0; i < n_rows; ++i) predict(forest, scores_[i], rows[i], head);
    }
    if (by_column) {
      store_by_slot(x_by_column_.data, 1, x_by_column_.stride, shape_.n_features, ring.x);
    } else {
      store_by_slot(x_.data, x_.stride, 1, shape_.n_features, ring.x);
    }
    for (const Index i : stored_) store_label(rows[i]);
  }

  // `last` is the row that has filled the period.
  void end_period(const Task& last) { state_.end_period(Loss(last, shape_.n_outputs)); }
  void set_advantage(float advantage) const { *state_.advantage = advantage; }

 private:
  static constexpr float kMaxWeight = 1e6F;
  static constexpr Index kAhead = 6;

  [[nodiscard]] float hash_of(const Row& row, Index i) const {
    return finite_or_zero(row.raw[hash_columns_[i]]);
  }

  void set_columns(const Row& row, float* x) const {
    for (Index i = 0; i < shape_.n_features; i += kLanes) {
      store(x + i, where(is_missing(load(row.raw + i)), splat(kMissing), load(row.raw + i)));
    }
    for (Index i = 0; i < std::ssize(hash_columns_); ++i) {
      x[hash_columns_[i]] = state_.statistics.encode(i, hash_of(row, i));
    }
  }

  void transpose_columns(Index n_rows) const {
    for (Index row = 0; row < n_rows; row += kLanes) {
      for (Index first = 0; first < shape_.n_features; first += kLanes) {
        const Square columns = load_transposed(x_[row] + first, x_.stride);
        for (Index i = 0; i < kLanes; ++i) store(x_by_column_[first + i] + row, columns[i]);
      }
    }
  }

  // Copies the stored rows' `n_items` values to the ring's next slots of an array by item and slot.
  template <typename T>
  void store_by_slot(const T* from, Index row_stride, Index item_stride, Index n_items,
                     T* by_slot) const {
    const Index* stored = stored_.data();
    const Index n_stored = std::ssize(stored_);
    const Index capacity = state_.ring.capacity;
    by_slot += *state_.ring.next;
    if (n_stored == 0) return;
    for (Index item = 0; item < n_items; ++item) {
      // Each item's slots are far from the last one's, and seldom in any cache.
      if (item + kAhead < n_items) __builtin_prefetch(by_slot + (item + kAhead) * capacity, 1);
      for (Index i = 0; i < n_stored; ++i) {
        by_slot[item * capacity + i] = from[stored[i] * row_stride + item * item_stride];
      }
    }
  }

  void store_label(const Row& row) const {
    const Ring& ring = state_.ring;
    const Index slot = *ring.next;
    for (Index i = 0; i < ring.n_labels; ++i) {
      ring.y[i * ring.capacity + slot] = shape_.regression ? row.task.mean[i] + row.task.targets[i]
                                                           : static_cast<float>(row.task.label);
    }
    ring.weight[slot] = std::min(row.task.weight, kMaxWeight);
    for (Index i = 0; i < state_.n_hashes; ++i) {
      state_.hashes[slot % kPeriod * state_.n_hashes + i] = hash_of(row, i);
    }
    *ring.next = static_cast<std::int32_t>((slot + 1) % ring.capacity);
    *ring.filled = static_cast<std::int32_t>(std::min(*ring.filled + Index{1}, ring.capacity));
  }

  // It overwrites `scores`.
  void predict(const Forest& forest, float* scores, const Row& row, Index head) const {
    for (Index i = 0; i < shape_.n_outputs; ++i) {
      if (shape_.regression) {
        scores[i] = *forest.n_grown > 0 ? forest.bias[i] - row.task.mean[i] + scores[i] : 0;
      } else {
        scores[i] += forest.bias[i];
      }
    }
    if (!shape_.regression) softmax(scores, row.task.eligible.flags, shape_.n_outputs);
    for (Index i = 0; i < shape_.n_outputs; ++i) row.predictions[i][head] = scores[i];
  }

  Shape shape_;
  std::vector<Index> hash_columns_;
  Forests state_;
  // For the block at hand:
  Matrix x_;
  Matrix x_by_column_;
  Matrix scores_;
  std::vector<std::uint8_t> leaves_;
  std::vector<Index> stored_;
};

}  // namespace jbels
