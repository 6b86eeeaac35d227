// Neighbour heads: averages of recent rows' labels, by an inverse power of their distance.
//
// The state has the window by row. A second copy here has it by column, so that a vector holds one
// column of several rows, and several rows to predict share each pass over it.
#pragma once

#include "family.h"

namespace jbels {

class NeighbourHeads final : public HeadFamily {
 public:
  NeighbourHeads(State& state, const Shape& shape, InputSizes sizes)
      : n_inputs_(sizes.n_projected), n_outputs_(shape.n_outputs) {
    heads_ = state.tuple("the neighbour heads", 1, [&] {
      const Index power = state.count("a head's power", 0, 64);
      return Head{.power = power, .ageing = state.number("a head's ageing", 0, 1e30)};
    });
    const Index max_rows = state.count("a window's rows");
    n_slots_ = std::min(shape.window, max_rows > 0 ? max_rows : shape.window) + kBlockLabels;
    points_ = state.array("a window's points", {n_slots_, n_inputs_});
    targets_ = state.array("a window's targets", {n_slots_, n_outputs_});
    weight_ = state.array("a window's weights", {n_slots_});
    squared_norm_ = state.array("a window's norms", {n_slots_});
    next_ = state.index("a window's next slot", 0, n_slots_ - 1);

    const Index n_padded = round_up(n_slots_, kTile);
    tiles_ = state.scratch(n_padded / kTile, n_inputs_ * kTile);
    // The extra vectors keep the rows from falling into the same sets of the cache.
    targets_by_output_ = state.scratch(n_outputs_, n_padded + 2 * kLanes);
    distances_ = state.scratch(kQueries, n_padded + 2 * kLanes);
    closeness_ = heads_.size() > 1 ? state.scratch(kQueries, n_padded + 2 * kLanes) : distances_;
    bounded_weight_ = state.scratch(1, n_padded).data;
    padded_norm_ = state.scratch(1, n_padded).data;
    copy_window();
  }

  [[nodiscard]] const char* name() const override { return "neighbours"; }
  [[nodiscard]] Index n_heads() const override { return std::ssize(heads_); }

  void learn(std::span<Row> rows, Index first_head) override {
    // The block is stored first. By age, a row and those after it then fall among the spare slots.
    std::array<Query, kBlockRows> queries{};
    for (Index i = 0; i < std::ssize(rows); ++i) {
      const float norm = dot(rows[i].projected, rows[i].projected, n_inputs_);
      queries[i] = {.row = &rows[i], .squared_norm = norm, .slot = *next_};
      if (rows[i].task.labelled()) add(queries[i]);
    }
    Index i = 0;
    for (; i + kQueries <= std::ssize(rows); i += kQueries) {
      average<kQueries>(&queries[i], first_head);
    }
    for (; i < std::ssize(rows); ++i) average<1>(&queries[i], first_head);
  }

 private:
  static constexpr float kMinDistance = 1e-4F;
  static constexpr float kDistanceUnit = 0.03F;
  static constexpr float kMaxWeight = 1e6F;
  // The slots of a tile, and the rows that are predicted together.
  static constexpr Index kTile = 4 * kLanes;
  static constexpr Index kQueries = 4;

  struct Head {
    Index power;
    float ageing;
  };

  struct Query {
    const Row* row;
    float squared_norm;
    Index slot;
  };

  void add(const Query& query) {
    std::copy_n(query.row->projected, n_inputs_, points_ + query.slot * n_inputs_);
    std::copy_n(query.row->task.targets, n_outputs_, targets_ + query.slot * n_outputs_);
    weight_[query.slot] = query.row->task.weight;
    squared_norm_[query.slot] = query.squared_norm;
    copy_slot(query.slot);
    *next_ = static_cast<std::int32_t>((query.slot + 1) % n_slots_);
  }

  // Empties the tiles from `n_used_` on, until one holds `slot`.
  void reach(Index slot) {
    for (; n_used_ <= slot; n_used_ += kTile) {
      std::fill_n(tiles_[n_used_ / kTile], tiles_.stride, 0.F);
      for (Index i = 0; i < n_outputs_; ++i)
        std::fill_n(targets_by_output_[i] + n_used_, kTile, 0.F);
      std::fill_n(bounded_weight_ + n_used_, kTile, 0.F);
      std::fill_n(padded_norm_ + n_used_, kTile, 0.F);
    }
  }

  void copy_slot(Index slot) {
    reach(slot);
    for (Index i = 0; i < n_inputs_; ++i) {
      tiles_[slot / kTile][i * kTile + slot % kTile] = points_[slot * n_inputs_ + i];
    }
    for (Index i = 0; i < n_outputs_; ++i) {
      targets_by_output_[i][slot] = targets_[slot * n_outputs_ + i];
    }
    bounded_weight_[slot] = std::min(weight_[slot], kMaxWeight);
    padded_norm_[slot] = squared_norm_[slot];
  }

  // Does `copy_slot` for all that hold a row, a vector of slots at a time but for the last few,
  // whose four columns could reach past the arrays.
  void copy_window() {
    Index end = n_slots_;
    while (end > 0 && weight_[end - 1] == 0) --end;
    n_used_ = end / kTile * kTile;
    reach(end - 1);
    Index slot = 0;
    const auto transpose = [&](const float* rows, Index n_columns, float* to, Index stride) {
      const float* from = rows + slot * n_columns;
      for (Index first = 0; first < n_columns; first += 4, to += 4 * stride) {
        const auto columns = load_four_columns(from + first, n_columns);
        store(to, columns[0]);
        if (first + 1 < n_columns) store(to + stride, columns[1]);
        if (first + 2 < n_columns) store(to + 2 * stride, columns[2]);
        if (first + 3 < n_columns) store(to + 3 * stride, columns[3]);
      }
    };
    for (; slot + kLanes + 3 <= end; slot += kLanes) {
      transpose(points_, n_inputs_, tiles_[slot / kTile] + slot % kTile, kTile);
      transpose(targets_, n_outputs_, targets_by_output_.data + slot, targets_by_output_.stride);
      store(bounded_weight_ + slot, min(load(weight_ + slot), splat(kMaxWeight)));
      store(padded_norm_ + slot, load(squared_norm_ + slot));
    }
    for (; slot < end; ++slot) copy_slot(slot);
  }

  template <Index Count>
  void average(const Query* queries, Index first_head) {
    set_distances<Count>(queries);
    for (Index head = 0; head < n_heads(); ++head) {
      std::array<float, Count> totals{};
      for (Index q = 0; q < Count; ++q) totals[q] = set_closeness(heads_[head], q, queries[q].slot);
      for (Index output = 0; output < n_outputs_; output += 2) {
        const Index second = std::min(output + 1, n_outputs_ - 1);
        const auto sums = weighted_sums<Count>(output, second);
        for (Index q = 0; q < Count; ++q) {
          const Matrix predictions = queries[q].row->predictions;
          predictions[output][first_head + head] = divide(sum(sums[q][0]), totals[q]);
          predictions[second][first_head + head] = divide(sum(sums[q][1]), totals[q]);
        }
      }
    }
  }

  template <Index Count>
  void set_distances(const Query* queries) {
    constexpr Index kVectors = Count == 1 ? 4 : 2;
    const Index n_inputs = n_inputs_;
    std::array<const float*, Count> z{};
    for (Index q = 0; q < Count; ++q) z[q] = queries[q].row->projected;
    for (Index slot = 0, end = n_used_; slot < end; slot += kVectors * kLanes) {
      const float* tile = tiles_[slot / kTile] + slot % kTile;
      std::array<std::array<Floats, kVectors>, Count> products{};
      for (Index i = 0; i < n_inputs; ++i, tile += kTile) {
        for (Index q = 0; q < Count; ++q) {
          for (Index j = 0; j < kVectors; ++j) {
            products[q][j] = fma(splat(z[q][i]), load(tile + j * kLanes), products[q][j]);
          }
        }
      }
#pragma GCC unroll 4
      for (Index q = 0; q < Count; ++q) {
#pragma GCC unroll 4
        for (Index j = 0; j < kVectors; ++j) {
          const Floats norms = load(padded_norm_ + slot + j * kLanes) + queries[q].squared_norm;
          const Floats distance = max(fma(splat(-2), products[q][j], norms), Floats{});
          store(distances_[q] + slot + j * kLanes, distance + kMinDistance);
        }
      }
    }
  }

  // Sets each slot's closeness times its weight, and returns their sum.
  float set_closeness(Head head, Index q, Index own_slot) {
    const auto squared = [](Floats x) { return x * x; };
    // The usual powers get a loop of their own.
    switch (head.power) {
      case 2:
        return set_closeness(head.ageing, q, own_slot, squared);
      case 4:
        return set_closeness(head.ageing, q, own_slot,
                             [&](Floats x) { return squared(squared(x)); });
      case 8:
        return set_closeness(head.ageing, q, own_slot,
                             [&](Floats x) { return squared(squared(squared(x))); });
      default:
        return set_closeness(head.ageing, q, own_slot, [&](Floats x) {
          Floats product = splat(1);
          for (Index i = 0; i < head.power; ++i) product *= x;
          return product;
        });
    }
  }

  template <typename Power>
  float set_closeness(float ageing, Index q, Index own_slot, Power power) {
    const float* distances = distances_[q];
    const float* weights = bounded_weight_;
    float* closeness = closeness_[q];
    const auto n_slots = static_cast<float>(n_slots_);
    Floats ahead = to_floats(splat_int(own_slot) - counting_from(0));
    Floats total{};
    for (Index slot = 0, end = n_used_; slot < end; slot += kLanes, ahead -= kLanes) {
      const Floats age = ahead + where(ahead <= 0, splat(n_slots));
      Floats distance = load(distances + slot);
      if (ageing > 0) distance = fma(ageing * age, ageing * age, distance);
      const Floats weighted = power(kDistanceUnit / distance) * load(weights + slot);
      const Floats counted = where(age <= n_slots - kBlockLabels, weighted);
      store(closeness + slot, counted);
      total += counted;
    }
    return sum(total);
  }

  template <Index Count>
  [[nodiscard]] auto weighted_sums(Index first, Index second) const {
    std::array<std::array<Floats, 2>, Count> sums{};
    for (Index slot = 0; slot < n_used_; slot += kLanes) {
      const Floats a = load(targets_by_output_[first] + slot);
      const Floats b = load(targets_by_output_[second] + slot);
      for (Index q = 0; q < Count; ++q) {
        const Floats closeness = load(closeness_[q] + slot);
        sums[q][0] = fma(closeness, a, sums[q][0]);
        sums[q][1] = fma(closeness, b, sums[q][1]);
      }
    }
    return sums;
  }

  Index n_inputs_;
  Index n_outputs_;
  std::vector<Head> heads_;
  Index n_slots_ = 0;
  // The state's own arrays:
  float* points_ = nullptr;
  float* targets_ = nullptr;
  float* weight_ = nullptr;
  float* squared_norm_ = nullptr;
  std::int32_t* next_ = nullptr;
  // The copy by column. The slots from `n_used_` on have never held a row.
  Index n_used_ = 0;
  Matrix tiles_;
  Matrix targets_by_output_;
  float* bounded_weight_ = nullptr;
  float* padded_norm_ = nullptr;
  // By row to predict, then by slot:
  Matrix distances_;
  Matrix closeness_;
};

}  // namespace jbels
