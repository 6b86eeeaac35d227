// Kalman filters whose weights decay towards a prior:
//
//     W <- g (W + e u')        P <- g^2 (P - k u u') + (1 - g^2) P0
//
// Most of a row's time would go into P. So a full P is held as the tiles of its lower triangle, and
// its update waits for the next product with it, with which it shares one pass.
#pragma once

#include <cmath>
#include <vector>

#include "state.h"

namespace jbels {

// A memory in labelled rows, and the diagonal of P0, padded.
struct Prior {
  float memory;
  const float* variance;
};

class Filter {
 public:
  // `covariance` is this filter's part of the state's array.
  Filter(State& state, Prior prior, Matrix weights, Index n_outputs, float* covariance,
         Index n_inputs, bool diagonal)
      : n_inputs_(n_inputs),
        n_outputs_(n_outputs),
        n_tiles_(round_up(n_inputs) / kLanes),
        diagonal_(diagonal),
        prior_variance_(prior.variance),
        decay_(std::exp(-1 / prior.memory)),
        renewal_(-std::expm1(-2 / prior.memory)),
        weights_(weights),
        stored_covariance_(covariance),
        covariance_(diagonal ? state.zeros(n_inputs)
                             : state.scratch(1, tile_offset(n_tiles_, 0)).data),
        u_(state.zeros(n_inputs)),
        pending_(state.zeros(n_inputs)) {
    if (diagonal_) {
      std::copy_n(covariance, n_inputs, covariance_);
      return;
    }
    float* tile = covariance_;
    for (Index top = 0; top < n_inputs; top += kLanes) {
      for (Index left = 0; left <= top; left += kLanes) {
        const float* from = covariance + top * n_inputs + left;
        for (Index i = 0; i < kLanes; ++i, tile += kLanes) {
          if (top + kLanes <= n_inputs) {
            store(tile, load(from + i * n_inputs));
          } else {
            store(tile,
                  top + i < n_inputs ? load_first(from + i * n_inputs, n_inputs - left) : Floats{});
          }
        }
      }
    }
  }

  [[nodiscard]] const float* weights(Index output) const { return weights_[output]; }

  // Writes `W a`.
  void score(const float* a, float* scores) const {
    for (Index i = 0; i < n_outputs_; ++i) scores[i] = dot(weights_[i], a, n_inputs_);
  }

  // Works out `u = P a` for `update`, and returns `a'P a`, which rounding can make negative.
  float variance(const float* a) {
    if (diagonal_) {
      float* u = u_;
      const float* p = covariance_;
      for (Index i = 0, end = n_inputs_; i < end; i += kLanes) {
        store(u + i, load(p + i) * load(a + i));
      }
    } else if (is_pending_) {
      sweep<true>(a);
    } else {
      sweep<false>(a);
    }
    return dot(u_, a, n_inputs_);
  }

  // `squares` are those of the inputs.
  [[nodiscard]] float noise_precision(const float* squares, float weight) const {
    return weight / (1 + kMinNoiseShare * weight * dot(squares, prior_variance_, n_inputs_));
  }

  // Learns the row of the last call of `variance`.
  void update(const float* e, float k) {
    const Index count = n_inputs_;
    const float* u = u_;
    const Floats g = splat(decay_);
    // As whole numbers, sizes compare alike, and NaN is the largest.
    Ints size{};
    for (Index output = 0; output < n_outputs_; ++output) {
      float* w = weights_[output];
      const Floats error = splat(e[output]);
#pragma GCC unroll 4
      for (Index i = 0; i < count; i += kLanes) {
        const Floats learned = g * fma(error, load(u + i), load(w + i));
        store(w + i, learned);
        const auto bits = std::bit_cast<Ints>(abs(learned));
        size = bits > size ? bits : size;
      }
    }
    if (any(size >= std::bit_cast<std::int32_t>(kMaxWeight))) {
      restart();
      return;
    }
    // With v = g sqrt(k) u, the update is g^2 P - v v', which keeps P symmetric to the last bit.
    const Floats factor = g * std::sqrt(k);
    if (diagonal_) {
      float* p = covariance_;
      const float* p0 = prior_variance_;
      const Floats renewal = splat(renewal_);
      for (Index i = 0; i < count; i += kLanes) {
        const Floats v = factor * load(u + i);
        store(p + i, fma(-v, v, g * g * load(p + i)) + renewal * load(p0 + i));
      }
    } else {
      float* v = pending_;
      for (Index i = 0; i < count; i += kLanes) store(v + i, factor * load(u + i));
    }
    is_pending_ = !diagonal_;
  }

  void write_back() {
    if (diagonal_) {
      std::copy_n(covariance_, n_inputs_, stored_covariance_);
      return;
    }
    if (is_pending_) sweep<true>(pending_);
    const Index count = n_inputs_;
    const Index whole = count / kLanes * kLanes;
    const float* tiles = covariance_;
    float* matrix = stored_covariance_;
    for (Index top = 0; top < count; top += kLanes) {
      if (whole < count) write_last_columns(top, whole);
      const Index height = std::min(kLanes, count - top);
      const float* tile = tiles + tile_offset(top / kLanes, 0);
      for (Index i = 0; i < height; ++i) {
        for (Index left = 0; left < std::min(top + kLanes, whole); left += kLanes) {
          store(matrix + (top + i) * count + left, load(tile + (left + i) * kLanes));
        }
      }
      for (Index left = top + kLanes; left < whole; left += kLanes) {
        const Square rows = load_transposed(tiles + tile_offset(left / kLanes, top / kLanes));
#pragma GCC unroll 8
        for (Index i = 0; i < kLanes; ++i) store(matrix + (top + i) * count + left, rows[i]);
      }
    }
  }

 private:
  static constexpr float kMinNoiseShare = 1e-4F;
  static constexpr float kMaxWeight = 1e19F;

  static Index tile_offset(Index row, Index column) {
    return (row * (row + 1) / 2 + column) * kLanes * kLanes;
  }

  // Writes the columns from `left` on, which are fewer than a vector, for a tile's rows. A whole
  // vector may reach into the start of the next row, which is written afterwards.
  void write_last_columns(Index top, Index left) const {
    const Square rows = load_transposed(covariance_ + tile_offset(left / kLanes, top / kLanes));
    for (Index i = 0; i < std::min(kLanes, n_inputs_ - top); ++i) {
      float* to = stored_covariance_ + (top + i) * n_inputs_ + left;
      if (left > 0 && top + i + 1 < n_inputs_) {
        store(to, rows[i]);
      } else {
        std::memcpy(to, &rows[i], (n_inputs_ - left) * sizeof(float));
      }
    }
  }

  // Sets `u = P a`, after applying the pending update if there is one. A tile below the diagonal
  // serves twice: for its own rows of `u`, and as its mirror image for those of its columns.
  template <bool Pending>
  void sweep(const float* a) {
    const float* v = pending_;
    float* u = u_;
    float* tile = covariance_;
    const Floats g2 = splat(decay_ * decay_);
    for (Index top = 0, end = n_tiles_ * kLanes; top < end; top += kLanes) {
      Square by_row{};
      for (Index left = 0; left < top; left += kLanes) {
        const Floats a_left = load(a + left);
        const Floats v_left = -load(v + left);
        std::array<Floats, 2> by_column{load(u + left), Floats{}};
#pragma GCC unroll 8
        for (Index i = 0; i < kLanes; ++i, tile += kLanes) {
          Floats p = load(tile);
          if constexpr (Pending) {
            p = fma(splat(v[top + i]), v_left, g2 * p);
            store(tile, p);
          }
          by_row[i] = fma(p, a_left, by_row[i]);
          by_column[i % 2] = fma(p, splat(a[top + i]), by_column[i % 2]);
        }
        store(u + left, by_column[0] + by_column[1]);
      }
      const Floats renewed = renewal_ * load(prior_variance_ + top);
#pragma GCC unroll 8
      for (Index i = 0; i < kLanes; ++i, tile += kLanes) {
        Floats p = load(tile);
        if constexpr (Pending) {
          p = fma(splat(v[top + i]), -load(v + top), g2 * p);
          p += where(counting_from(0) == splat_int(i), renewed);
          store(tile, p);
        }
        by_row[i] = fma(p, load(a + top), by_row[i]);
      }
      store(u + top, sum_each(by_row));
    }
    is_pending_ = false;
  }

  void restart() {
    std::fill_n(weights_.data, n_outputs_ * weights_.stride, 0.F);
    if (diagonal_) {
      std::copy_n(prior_variance_, round_up(n_inputs_), covariance_);
      return;
    }
    std::fill_n(covariance_, tile_offset(n_tiles_, 0), 0.F);
    for (Index i = 0; i < n_inputs_; ++i) {
      covariance_[tile_offset(i / kLanes, i / kLanes) + i % kLanes * (kLanes + 1)] =
          prior_variance_[i];
    }
  }

  Index n_inputs_;
  Index n_outputs_;
  Index n_tiles_;
  bool diagonal_;
  const float* prior_variance_;
  float decay_;
  float renewal_;
  Matrix weights_;
  float* stored_covariance_;
  float* covariance_;
  float* u_;
  float* pending_;
  bool is_pending_ = false;
};

inline void set_squares(const float* a, Index count, float* squares) {
  for (Index i = 0; i < count; i += kLanes) store(squares + i, load(a + i) * load(a + i));
}

// Reads a record of `Filters`, with a filter for each prior.
inline std::vector<Filter> read_filters(State& state, const std::vector<Prior>& priors,
                                        Index n_outputs, Index n_inputs, bool diagonal = false) {
  const Index count = std::ssize(priors);
  const Matrix weights = state.copy("a filter's weights", {count, n_outputs, n_inputs});
  float* covariance = diagonal ? state.array("a filter's variances", {count, n_inputs})
                               : state.array("a filter's covariance", {count, n_inputs, n_inputs});
  std::vector<Filter> filters;
  filters.reserve(count);
  for (Index i = 0; i < count; ++i) {
    filters.emplace_back(state, priors[i], weights.from(i * n_outputs), n_outputs,
                         covariance + i * n_inputs * (diagonal ? 1 : n_inputs), n_inputs, diagonal);
  }
  return filters;
}

// A prior with one variance for all inputs.
inline Prior even_prior(State& state, float memory, float variance, Index n_inputs) {
  float* variances = state.zeros(n_inputs);
  std::fill_n(variances, n_inputs, variance);
  return {.memory = memory, .variance = variances};
}

}  // namespace jbels
