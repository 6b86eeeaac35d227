// The passes over a window's rows that replacing a tree takes, all but the choice of its splits.
//
// The two classes have the same methods, which `boosting.h` calls in their order here. In them `k`
// counts through the loss's outputs, and sums are laid out as `n_padded()` gradients followed by as
// many Hessians.
#pragma once

#include <vector>

#include "losses.h"
#include "nodes.h"

namespace jbels {

// What both read and write: a tree, its leaf for each slot, and its forest's scores and bias.
struct Fitting {
  [[nodiscard]] float* scores_of(Index k) const {
    return scores + loss.outputs[k] * window.ring.capacity;
  }

  Window window;
  const Loss& loss;
  Tree tree;
  std::uint8_t* leaves;
  float* scores;
  float* bias;
};

// For one quantity, or two classes, of which the second mirrors the first. Vectors run along rows.
class ScalarGradients {
 public:
  static bool serves(const Loss& loss) { return loss.size() == (loss.regression ? 1 : 2); }
  static Index n_padded(const Loss& /*loss*/) { return kLanes; }

  // Takes the tree out of the scores. Writes the size of each row's gradient, and the sums.
  void remove_tree(const Fitting& fit, float* sizes, float* sums) {
    const Ring& ring = fit.window.ring;
    const bool classes = !fit.loss.regression;
    gradient_.resize(fit.window.n_rows);
    hessian_.resize(fit.window.n_rows);
    float* kept = gradient_.data();
    const float bias =
        fit.bias[fit.loss.outputs[0]] - (classes ? fit.bias[fit.loss.outputs[1]] : 0);
    const auto first_class = static_cast<float>(fit.loss.outputs[0]);
    const float size = classes ? 2 : fit.loss.per_unit(0);
    Floats gradients{};
    Floats hessians{};
    add_leaves(fit, -1,
               [&, y = ring.y, weights = ring.weight](Index row, Index slot, Floats score) {
                 const Floats weight = load(weights + slot);
                 Floats gradient;
                 if (classes) {
                   // The odds against the first class are kept, so a shift of the bias needs no
                   // other `exp`.
                   const Floats odds = exp(clip(-(bias + score), -80, 80));
                   const Floats p = 1 / (1 + odds);
                   store(kept + row, odds);
                   gradient = weight * (ones_where(load(y + slot) == first_class) - p);
                   hessians += weight * (p * (1 - p));
                 } else {
                   store(kept + row, load(y + slot) - (bias + score));
                   gradient = weight * load(kept + row);
                   hessians += weight;
                 }
                 gradients += gradient;
                 store(sizes + row, size * abs(gradient));
               });
    sums[0] = sum(gradients);
    sums[kLanes] = sum(hessians);
    mirror(fit, sums);
  }

  // Takes note that the bias has moved by `shift`.
  void shift_bias(const Fitting& fit, const float* shift) {
    const Ring& ring = fit.window.ring;
    const bool classes = !fit.loss.regression;
    const float change = classes ? std::exp(shift[1] - shift[0]) : shift[0];
    const auto first_class = static_cast<float>(fit.loss.outputs[0]);
    fit.window.for_each_tile([&](Index row, Index slot, Index count) {
      const float* y = ring.y + slot;
      const float* weights = ring.weight + slot;
      float* gradient = &gradient_[row];
      float* hessian = &hessian_[row];
      for (Index i = 0; i < count; i += kLanes) {
        const Floats weight = load(weights + i);
        if (classes) {
          const Floats p = 1 / fma(splat(change), load(gradient + i), splat(1));
          store(gradient + i, weight * (ones_where(load(y + i) == first_class) - p));
          store(hessian + i, weight * (p * (1 - p)));
        } else {
          store(gradient + i, weight * (load(gradient + i) - change));
          store(hessian + i, weight);
        }
      }
    });
  }

  // Writes a row's mean Hessian to `channels[0]`, and its projected gradients from `channels[2]`
  // on. `projections` is (projections, `n_padded()`).
  void set_channels(const Fitting& /*fit*/, Index row, Index /*slot*/, const float* projections,
                    float factor, float* channels) const {
    channels[0] = factor * hessian_[row];
    channels[2] = factor * projections[0] * gradient_[row];
  }

  // Writes the sums of each leaf's rows, one leaf after another.
  void sum_by_leaf(const Fitting& fit, float* sums) const {
    // Neighbouring rows often share a leaf. With sums of their own they need not wait for each
    // other.
    using Pair = float __attribute__((vector_size(8)));
    constexpr Index kCopies = 4;
    std::array<std::array<Pair, kCopies>, 1 << kMaxDepth> partial;  // NOLINT: its used part is set.
    std::fill_n(partial.begin(), fit.tree.n_leaves(), std::array<Pair, kCopies>{});
    fit.window.for_each_tile([&](Index row, Index slot, Index count) {
      for (Index i = 0; i < count; i += kCopies) {
        for (Index j = 0; j < kCopies; ++j) {
          partial[fit.leaves[slot + i + j]][j] +=
              Pair{gradient_[row + i + j], hessian_[row + i + j]};
        }
      }
    });
    for (Index leaf = 0; leaf < fit.tree.n_leaves(); ++leaf, sums += 2 * kLanes) {
      const Pair total =
          (partial[leaf][0] + partial[leaf][1]) + (partial[leaf][2] + partial[leaf][3]);
      sums[0] = total[0];
      sums[kLanes] = total[1];
      mirror(fit, sums);
    }
  }

  static void add_tree(const Fitting& fit) {
    add_leaves(fit, 1, [](Index, Index, Floats) {});
  }

 private:
  static void mirror(const Fitting& fit, float* sums) {
    if (fit.loss.regression) return;
    sums[1] = -sums[0];
    sums[kLanes + 1] = sums[kLanes];
  }

  // Adds `sign` times the leaves' values. `visit` gets the quantity's or the log odds' new score.
  template <typename Visit>
  static void add_leaves(const Fitting& fit, float sign, Visit visit) {
    // Any byte is an index of this, so a damaged one does no harm.
    std::array<float, 1 << kMaxDepth> values{};
    for (Index leaf = 0; leaf < fit.tree.n_leaves(); ++leaf) {
      values[leaf] = sign * fit.tree.value_of(fit.tree.n_leaves() + leaf)[fit.loss.outputs[0]];
    }
    const std::uint8_t* leaves = fit.leaves;
    float* first = fit.scores_of(0);
    float* second = fit.loss.regression ? nullptr : fit.scores_of(1);
    fit.window.for_each_tile([&](Index row, Index start, Index count) {
      std::array<float, Window::kTile> added;  // NOLINT: its used part is set.
#pragma GCC unroll 8
      for (Index i = 0; i < count; ++i) added[i] = values[leaves[start + i]];
      for (Index i = 0, slot = start; i < count; i += kLanes, slot += kLanes) {
        Floats score = load(first + slot) + load(&added[i]);
        store(first + slot, score);
        if (second != nullptr) {
          const Floats other = load(second + slot) - load(&added[i]);
          store(second + slot, other);
          score -= other;
        }
        visit(row + i, slot, score);
      }
    });
  }

  // By row. Until `shift_bias`, the first holds odds or residuals.
  std::vector<float> gradient_;
  std::vector<float> hessian_;
};

// For any other number of outputs. The softmax runs along rows, as the state has them. Its results
// are kept by row, so that the passes that pick rows or leaves can run along outputs.
class VectorGradients {
 public:
  static Index n_padded(const Loss& loss) { return round_up(loss.size()); }

  void remove_tree(const Fitting& fit, float* sizes, float* sums) {
    const Loss& loss = fit.loss;
    const Ring& ring = fit.window.ring;
    width_ = n_padded(loss);
    kept_.resize(fit.window.n_rows * width_);
    tile_.assign(width_ * kStride, 0);
    partial_.assign(2 * width_ * kLanes, 0);
    set_leaf_values(fit, -1);
    fit.window.for_each_tile([&](Index row, Index slot, Index count) {
      add_leaves<true>(fit, slot, count);
      for (Index i = 0; i < count; i += kLanes) {
        loss.to_predictions(&tile_[i], kStride);
        store(sizes + row + i, Floats{});
      }
      for (Index k = 0; k < loss.size(); ++k) {
        float* predictions = &tile_[k * kStride];
        const float per_unit = loss.per_unit(k);
        Floats gradients = load(&partial_[k * kLanes]);
        Floats hessians = load(&partial_[(width_ + k) * kLanes]);
        for (Index i = 0; i < count; i += kLanes) {
          const Floats weight = load(ring.weight + slot + i);
          const Floats p = load(predictions + i);
          const Floats residual = loss.target(ring, k, slot + i) - p;
          if (loss.regression) store(predictions + i, residual);
          gradients = fma(weight, residual, gradients);
          hessians += loss.regression ? weight : weight * (p * (1 - p));
          store(sizes + row + i, fma(per_unit * weight, abs(residual), load(sizes + row + i)));
        }
        store(&partial_[k * kLanes], gradients);
        store(&partial_[(width_ + k) * kLanes], hessians);
      }
      keep_tile(row, count);
    });
    for (Index k = 0; k < 2 * width_; ++k) sums[k] = sum(load(&partial_[k * kLanes]));
  }

  void shift_bias(const Fitting& fit, const float* shift) {
    change_.assign(width_, 0);
    classes_.assign(width_, -1);
    for (Index k = 0; k < fit.loss.size(); ++k) {
      change_[k] = fit.loss.regression ? shift[k] : std::exp(shift[k]);
      classes_[k] = static_cast<float>(fit.loss.outputs[k]);
    }
    if (fit.loss.regression) return;
    shares_.resize(fit.window.n_rows);
    for (Index row = 0, width = width_; row < fit.window.n_rows; row += kLanes) {
      const float* kept = &kept_[row * width];
      Square totals{};
      for (Index k = 0; k < width; k += kLanes) {
        for (Index i = 0; i < kLanes; ++i) {
          totals[i] = fma(load(kept + i * width + k), load(&change_[k]), totals[i]);
        }
      }
      store(&shares_[row], 1 / sum_each(totals));
    }
  }

  void set_channels(const Fitting& fit, Index row, Index slot, const float* projections,
                    float factor, float* channels) const {
    Floats hessians{};
    std::array<Floats, kProjections> projected{};
    for_each_vector(fit, row, slot, [&](Index k, Floats gradient, Floats hessian) {
      hessians += hessian;
      for (Index i = 0; i < kProjections; ++i) {
        projected[i] = fma(gradient, load(projections + i * width_ + k), projected[i]);
      }
    });
    channels[0] = factor * sum(hessians) / static_cast<float>(fit.loss.size());
    for (Index i = 0; i < fit.loss.n_projections(); ++i) {
      channels[2 + i] = factor * sum(projected[i]);
    }
  }

  void sum_by_leaf(const Fitting& fit, float* sums) const {
    const Index width = width_;
    fit.window.for_each_tile([&](Index row, Index slot, Index count) {
      for (Index i = 0; i < count; ++i) {
        float* of_leaf = sums + 2 * width * fit.leaves[slot + i];
        for_each_vector(fit, row + i, slot + i, [=](Index k, Floats gradient, Floats hessian) {
          store(of_leaf + k, load(of_leaf + k) + gradient);
          store(of_leaf + width + k, load(of_leaf + width + k) + hessian);
        });
      }
    });
  }

  void add_tree(const Fitting& fit) {
    set_leaf_values(fit, 1);
    fit.window.for_each_tile(
        [&](Index, Index slot, Index count) { add_leaves<false>(fit, slot, count); });
  }

 private:
  static constexpr Index kStride = Window::kTile + 16;

  void set_leaf_values(const Fitting& fit, float sign) {
    leaf_values_.assign(fit.tree.n_leaves() * width_, 0);
    for (Index leaf = 0; leaf < fit.tree.n_leaves(); ++leaf) {
      const float* values = fit.tree.value_of(fit.tree.n_leaves() + leaf);
      for (Index k = 0; k < fit.loss.size(); ++k) {
        leaf_values_[leaf * width_ + k] = sign * values[fit.loss.outputs[k]];
      }
    }
  }

  // Adds the leaves' values to a tile's scores, and with `ToTile` puts those and the bias in
  // `tile_`.
  template <bool ToTile>
  void add_leaves(const Fitting& fit, Index slot, Index count) {
    const Index last_leaf = fit.tree.n_leaves() - 1;
    const Index to_end = fit.window.ring.capacity - slot;
    const Index width = width_;
    const std::uint8_t* leaves = fit.leaves + slot;
    for (Index first = 0; first < fit.loss.size(); first += kLanes) {
      const float* values = &leaf_values_[first];
      float* by_output = &tile_[first * kStride];
      for (Index i = 0; i < count; i += kLanes) {
        Square by_row;
        for (Index j = 0; j < kLanes; ++j) {
          by_row[j] = load(values + (leaves[i + j] & last_leaf) * width);
        }
        const Square turned = transposed(by_row);
        for (Index j = 0; j < kLanes; ++j) store(by_output + j * kStride + i, turned[j]);
      }
      for (Index k = first; k < std::min(first + kLanes, fit.loss.size()); ++k) {
        float* scores = fit.scores_of(k) + slot;
        float* added = &tile_[k * kStride];
        const float bias = fit.bias[fit.loss.outputs[k]];
        for (Index i = 0; i < count; i += kLanes) {
          const Floats score = load(scores + i) + load(added + i);
          store(scores + i, score);
          // The processor's own prefetching cannot follow so many outputs at once.
          __builtin_prefetch(scores + std::min(i + Window::kTile, to_end), 1);
          if constexpr (ToTile) store(added + i, bias + score);
        }
      }
    }
  }

  void keep_tile(Index row, Index count) {
    const Index width = width_;
    for (Index i = 0; i < count; i += kLanes) {
      float* kept = &kept_[(row + i) * width];
      for (Index k = 0; k < width; k += kLanes) {
        const Square by_row = load_transposed(&tile_[k * kStride + i], kStride);
        for (Index j = 0; j < kLanes; ++j) store(kept + j * width + k, by_row[j]);
      }
    }
  }

  // Calls `visit(k, gradients, Hessians)` for each vector of a row's outputs, under the new bias.
  template <typename Visit>
  void for_each_vector(const Fitting& fit, Index row, Index slot, Visit visit) const {
    const Index width = width_;
    const float* kept = &kept_[row * width];
    const float* change = change_.data();
    const float* classes = classes_.data();
    const Floats weight = splat(fit.window.ring.weight[slot]);
    if (fit.loss.regression) {
      for (Index k = 0; k < width; k += kLanes) {
        visit(k, weight * (load(kept + k) - load(change + k)),
              where(load(classes + k) >= 0, weight));
      }
      return;
    }
    const float share = shares_[row];
    const float label = fit.window.ring.y[slot];
    for (Index k = 0; k < width; k += kLanes) {
      const Floats p = load(kept + k) * load(change + k) * share;
      const Floats weighted = weight * p;
      visit(k, where(load(classes + k) == label, weight) - weighted, weighted * (1 - p));
    }
  }

  Index width_ = 0;
  std::vector<float> leaf_values_;  // By leaf, then by output.
  std::vector<float> tile_;         // By output, then by row.
  std::vector<float> partial_;      // A vector for each of the sums.
  std::vector<float> kept_;         // By row: probabilities or residuals under the old bias.
  std::vector<float> change_;       // The factor on those probabilities, or the bias's shift.
  std::vector<float> shares_;       // By row: what makes the changed probabilities add up to 1.
  std::vector<float> classes_;      // The class of each `k`, and -1 in the padding.
};

}  // namespace jbels
