// Rolling gradient boosting: take the oldest tree out, and fit a new one to what is then left.
#pragma once

#include <bit>
#include <tuple>
#include <vector>

#include "gradients.h"
#include "splits.h"

namespace jbels {

// Its arrays are the state's own.
struct Forest {
  Forest(State& state, Index n_trees, Index depth, Index n_outputs, const Ring& ring)
      : trees(state, n_trees, depth, n_outputs, ring.n_columns),
        bias(state.array("a forest's bias", {n_outputs})),
        leaves(state.array<std::uint8_t>("a forest's leaves", {n_trees, ring.capacity})),
        scores(state.array("a forest's scores", {n_outputs, ring.capacity})),
        n_grown(state.index("a forest's count of trees", 0, (n_trees << 20) - 1)),
        gain(state.array("a forest's gains", {ring.n_columns})),
        mean_gradient(state.array("a forest's mean gradient")) {}

  Trees trees;
  float* bias;
  std::uint8_t* leaves;
  float* scores;
  std::int32_t* n_grown;
  float* gain;
  float* mean_gradient;
};

struct Growth {
  Index n_rows;  // A whole number of periods.
  std::span<const Index> columns;
  float rate;
  float l2;
  std::uint32_t seed;
};

// The working memory for growing trees. It is large, so each thread has one for all its forests.
class Booster {
 public:
  static Booster& of_this_thread() {
    thread_local const auto booster = std::make_unique<Booster>();
    return *booster;
  }

  void replace_oldest(const Forest& forest, const Ring& ring, const Loss& loss,
                      const Growth& growth) {
    const Index oldest = *forest.n_grown % forest.trees.size();
    const Fitting fit{.window = {.ring = ring, .n_rows = growth.n_rows},
                      .loss = loss,
                      .tree = forest.trees[oldest],
                      .leaves = forest.leaves + oldest * ring.capacity,
                      .scores = forest.scores,
                      .bias = forest.bias};
    if (ScalarGradients::serves(loss)) {
      replace(scalar_gradients_, forest, fit, growth);
    } else {
      replace(vector_gradients_, forest, fit, growth);
    }
    learn_gains(forest, fit.tree, ring.n_columns);
    *forest.n_grown =
        static_cast<std::int32_t>((*forest.n_grown + Index{1}) % (forest.trees.size() << 20));
  }

 private:
  static constexpr float kSampleShare = 0.3F;
  static constexpr Index kMinSample = 1024;
  static constexpr float kEvenShare = 0.3F;

  template <typename Gradients>
  void replace(Gradients& gradients, const Forest& forest, const Fitting& fit,
               const Growth& growth) {
    const Loss& loss = fit.loss;
    const Index width = Gradients::n_padded(loss);
    chances_.resize(growth.n_rows);
    sums_.assign(2 * fit.tree.n_leaves() * 2 * width, 0);
    steps_.resize(width);

    // Node 0 is unused, so its sums serve the bias.
    gradients.remove_tree(fit, chances_.data(), sums_.data());
    set_steps(loss, sums_.data(), width, 1e-3F);
    for (Index k = 0; k < loss.size(); ++k) fit.bias[loss.outputs[k]] += steps_[k];
    gradients.shift_bias(fit, steps_.data());
    *forest.mean_gradient = draw_sample(fit.window, *forest.mean_gradient, growth.seed);

    projections_.assign(kProjections * width, 0);
    for (Index i = 0; i < loss.n_projections(); ++i) {
      for (Index k = 0; k < loss.size(); ++k) {
        projections_[i * width + k] =
            divide(loss.projection(growth.seed, i, k), *forest.mean_gradient);
      }
    }
    const Index stride = n_channels(loss.n_projections());
    channels_.assign(size_ * stride, 0);
    for (Index i = 0; i < size_; ++i) {
      gradients.set_channels(fit, rows_[i], slots_[i], projections_.data(), chances_[rows_[i]],
                             &channels_[i * stride]);
      channels_[i * stride + 1] = 1;
    }
    const auto by_rows =
        static_cast<Index>(std::bit_width(static_cast<std::size_t>(growth.n_rows))) - 4;
    const Index depth = std::min(std::max<Index>(by_rows, 2), fit.tree.depth);
    choose_splits(fit, growth, depth);

    descent_.run(fit.window, fit.tree, depth, fit.leaves);
    gradients.sum_by_leaf(fit, &sums_[fit.tree.n_leaves() * 2 * width]);
    set_values(fit, growth, width);
    gradients.add_tree(fit);
  }

  void set_steps(const Loss& loss, const float* sums, Index width, float l2) {
    for (Index k = 0; k < width; k += kLanes) {
      store(&steps_[k], loss.newton_step(load(sums + k), load(sums + width + k), l2));
    }
  }

  // Turns the sizes in `chances_` into the inverse chances of the rows that are drawn, and 0 for
  // the others. Lists those rows, and returns the mean size.
  float draw_sample(const Window& window, float usual_size, std::uint32_t seed) {
    const auto n_rows = static_cast<float>(window.n_rows);
    const float share = std::max(kSampleShare, kMinSample / n_rows);
    const float slope = share * (1 - kEvenShare) * divide(1, usual_size);
    rows_.resize(window.n_rows + Binning::kGroup);
    slots_.resize(window.n_rows + Binning::kGroup);
    Floats total{};
    Index size = 0;
    window.for_each_tile([&](Index row, Index slot, Index count) {
      float* chances = &chances_[row];
      for (Index i = 0; i < count; i += kLanes) {
        total += load(chances + i);
        const Floats chance = min(share * kEvenShare + slope * load(chances + i), splat(1));
        const Ints taken = draws::uniform(seed, counting_from(slot + i)) < chance;
        store(chances + i, share < 1 ? where(taken, 1 / chance) : splat(1));
      }
      const Index first = size;
      std::int32_t* rows = rows_.data();
#pragma GCC unroll 8
      for (Index i = 0; i < count; ++i) {
        rows[size] = static_cast<std::int32_t>(row + i);
        size += Index{load<std::int32_t>(chances + i) != 0};
      }
      const auto ahead = static_cast<std::int32_t>(slot - row);
      for (Index i = first; i < size; ++i) slots_[i] = rows[i] + ahead;
    });
    size_ = std::min(size, std::max(window.ring.capacity / 2, 2 * kMinSample));
    std::fill_n(slots_.begin() + size_, Binning::kGroup, slots_[0]);
    return sum(total) / n_rows;
  }

  void choose_splits(const Fitting& fit, const Growth& growth, Index depth) {
    std::fill_n(fit.tree.column, fit.tree.n_leaves(), 0);
    std::fill_n(fit.tree.threshold, fit.tree.n_leaves(), kNoSplit);
    gains_.assign(fit.tree.n_leaves(), 0);
    if (size_ == 0) return;
    const auto columns =
        binning_.run(fit.window.ring, growth.columns, slots_.data(), size_, growth.seed);
    const auto grow = [&](auto& splitter) {
      splitter.grow(columns, channels_.data(), size_, depth, growth.l2, fit.tree, gains_.data());
    };
    switch (fit.loss.n_projections()) {
      case 1:
        grow(std::get<0>(splitters_));
        break;
      case 2:
        grow(std::get<1>(splitters_));
        break;
      default:
        grow(std::get<2>(splitters_));
    }
  }

  void set_values(const Fitting& fit, const Growth& growth, Index width) {
    const auto sums_of = [&](Index node) { return &sums_[node * 2 * width]; };
    for (Index node = fit.tree.n_leaves() - 1; node > 0; --node) {
      for (Index k = 0; k < 2 * width; k += kLanes) {
        store(sums_of(node) + k, load(sums_of(2 * node) + k) + load(sums_of(2 * node + 1) + k));
      }
    }
    std::fill_n(fit.tree.value, 2 * fit.tree.n_leaves() * fit.tree.n_outputs, 0.F);
    for (Index node = 0; node < 2 * fit.tree.n_leaves(); ++node) {
      set_steps(fit.loss, sums_of(std::max<Index>(node, 1)), width, growth.l2);
      for (Index k = 0; k < fit.loss.size(); ++k) {
        fit.tree.value_of(node)[fit.loss.outputs[k]] = growth.rate * steps_[k];
      }
    }
  }

  void learn_gains(const Forest& forest, const Tree& tree, Index n_columns) {
    by_column_.assign(n_columns, 0);
    float total = 0;
    for (Index node = 1; node < tree.n_leaves(); ++node) {
      by_column_[tree.column[node]] += gains_[node];
      total += gains_[node];
    }
    if (!(total > 0)) return;
    const Index memory = std::min(*forest.n_grown + Index{1}, forest.trees.size());
    const float fading = 1 / static_cast<float>(memory);
    for (Index i = 0; i < n_columns; ++i) {
      forest.gain[i] += fading * (by_column_[i] / total - forest.gain[i]);
    }
  }

  ScalarGradients scalar_gradients_;
  VectorGradients vector_gradients_;
  Binning binning_;
  std::tuple<Splitter<1>, Splitter<2>, Splitter<kProjections>> splitters_;
  Descent descent_;

  std::vector<float> chances_;  // By row of the window.
  // The sample:
  Index size_ = 0;
  std::vector<std::int32_t> rows_;
  std::vector<std::int32_t> slots_;
  std::vector<float> channels_;

  std::vector<float> projections_;
  std::vector<float> sums_;  // By node.
  std::vector<float> steps_;
  std::vector<float> gains_;  // By node.
  std::vector<float> by_column_;
};

}  // namespace jbels
