// How much each column matters, judged on rows that the trees had not yet seen.
#pragma once

#include <cmath>
#include <vector>

#include "boosting.h"

namespace jbels {

class Relevance {
 public:
  Relevance(State& state, Index n_columns)
      : n_columns_(n_columns),
        evidence_(state.array("the columns' evidence", {n_columns})),
        excess_(state.array("the columns' relevance", {n_columns})) {}

  // What is added to 1 to give the factor on each column.
  [[nodiscard]] const float* excess() const { return excess_; }

  void learn(const Forest& forest, const Ring& ring, const Loss& loss, const float* activity,
             Index n_periods, float trust) {
    const std::vector<float> covariance = covariances(forest, ring, loss, n_periods);
    const auto positive = [&](Index i) {
      return activity[i] > 0 ? std::max(evidence_[i], 0.F) : 0;
    };
    float total = 0;
    float n_active = 0;
    for (Index i = 0; i < n_columns_; ++i) {
      evidence_[i] = (1 - 1 / kMemory) * evidence_[i] + covariance[i];
      total += positive(i);
      n_active += activity[i] > 0 ? 1 : 0;
    }
    const float uneven = n_periods >= kWait && total > 0 ? (1 - kEvenShare) * trust : 0;
    for (Index i = 0; i < n_columns_; ++i) {
      const float factor = std::sqrt(1 - uneven + uneven * n_active * divide(positive(i), total));
      excess_[i] += (factor - 1 - excess_[i]) / kSmoothing;
    }
  }

 private:
  static constexpr float kMemory = 256;
  static constexpr Index kWait = 10;
  static constexpr float kSmoothing = 16;
  static constexpr float kEvenShare = 0.1F;
  static constexpr Index kTurns = 4;

  [[nodiscard]] std::vector<float> covariances(const Forest& forest, const Ring& ring,
                                               const Loss& loss, Index n_periods) const {
    const std::vector<float> gradients = loss.gradients_of_period(ring, forest.bias, nullptr);
    const Index width = round_up(forest.trees[0].n_outputs);
    std::vector<float> labels(kPeriod * width);
    for (Index k = 0; k < loss.size(); ++k) {
      for (Index row = 0; row < kPeriod; ++row) {
        labels[row * width + loss.outputs[k]] =
            gradients[k * kPeriod + row] * loss.per_unit(k) * loss.per_unit(k);
      }
    }
    std::vector<float> covariance(n_columns_);
    const Index n_trees = forest.trees.size();
    for (Index turn = 0; turn < n_trees; turn += kTurns) {
      const Index chosen = (n_periods + turn) % n_trees;
      const Tree tree = forest.trees[chosen];
      const std::uint8_t* leaves =
          forest.leaves + chosen * ring.capacity + ring.start_of_latest(kPeriod);
      for (Index row = 0; row < kPeriod; ++row) {
        const Index leaf = tree.n_leaves() + (leaves[row] & (tree.n_leaves() - 1));
        const float* label = &labels[row * width];
        Floats below{};
        for (Index up = 0; up <= tree.depth; ++up) {
          const float* values = tree.value_of(leaf >> up);
          Floats along{};
          for (Index i = 0; i < tree.n_outputs; i += kLanes) {
            along = fma(load(label + i), load_first(values + i, tree.n_outputs - i), along);
          }
          if (up > 0) covariance[tree.column[leaf >> up]] += sum(below - along);
          below = along;
        }
      }
    }
    return covariance;
  }

  Index n_columns_;
  float* evidence_;
  float* excess_;
};

}  // namespace jbels
