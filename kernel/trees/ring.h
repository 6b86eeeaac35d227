// The latest labelled rows, which the trees are grown on.
#pragma once

#include "../state.h"

namespace jbels {

constexpr Index kPeriod = 32;

// Its arrays are the state's own, by column and then by slot.
struct Ring {
  Ring(State& state, Index columns, Index labels)
      : n_columns(columns),
        n_labels(labels),
        capacity(state.next_length("the ring", 1)),
        x(state.array("the ring's rows", {columns, capacity})),
        y(state.array("the ring's labels", {labels, capacity})),
        weight(state.array("the ring's weights", {capacity})),
        next(state.index("the ring's next slot", 0, capacity - 1)),
        filled(state.index("the ring's count of rows", 0, capacity)) {
    // So a period never straddles the ring's end, and is a whole number of vectors.
    require(capacity % kPeriod == 0 && capacity <= (Index{1} << 24), "the ring's capacity",
            "is out of range");
  }

  [[nodiscard]] const float* column(Index i) const { return x + i * capacity; }
  [[nodiscard]] const float* label(Index i) const { return y + i * capacity; }

  // The slot of the oldest of the latest `n_rows`.
  [[nodiscard]] Index start_of_latest(Index n_rows) const {
    return (*next + capacity - n_rows) % capacity;
  }

  Index n_columns;
  Index n_labels;
  Index capacity;
  float* x;
  float* y;
  float* weight;
  std::int32_t* next;
  std::int32_t* filled;
};

// The latest rows of a ring, at the end of a period. They are numbered from the oldest.
struct Window {
  // A tile of all columns or classes fits the nearest cache.
  static constexpr Index kTile = 256;

  // Calls `visit(first row, its slot, count)` for runs of consecutive slots.
  template <typename Visit>
  void for_each_tile(Visit visit) const {
    for (Index row = 0, slot = ring.start_of_latest(n_rows); row < n_rows;) {
      const Index count = std::min({kTile, n_rows - row, ring.capacity - slot});
      visit(row, slot, count);
      row += count;
      slot = (slot + count) % ring.capacity;
    }
  }

  const Ring& ring;
  Index n_rows;
};

}  // namespace jbels
