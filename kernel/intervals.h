// The width of prediction intervals in regression: a factor for the row, and one for each level.
#pragma once

#include <cmath>
#include <vector>

#include "elementary.h"
#include "state.h"

namespace jbels {

class Intervals {
 public:
  static constexpr Index kLevels = 5;

  Intervals(State& state, Index n_columns, Index n_targets)
      : n_columns_(n_columns),
        n_targets_(n_targets),
        by_column_(state.array("the intervals' weights", {n_columns, kBins, n_targets})),
        by_prediction_(state.array("the intervals' weights", {kBins, n_targets})),
        by_level_(state.array("the intervals' factors", {kLevels, n_targets})) {}

  // Finds the bins of a row's columns, for the calls that follow.
  void set_row(const float* z_scores) {
    entries_.resize(n_columns_);
    Index n_used = 0;
    for (Index i = 0; i < n_columns_; ++i) {
      entries_[n_used] = (i * kBins + bin_of(z_scores[i])) * n_targets_;
      n_used += z_scores[i] != 0 ? 1 : 0;
    }
    entries_.resize(n_used);
  }

  // The unbounded sum of the row's weights. `prediction` is a z-score.
  [[nodiscard]] float sum_of_weights(Index target, float prediction) const {
    float total = 0;
    for (const Index entry : entries_) total += by_column_[entry + target];
    return total + by_prediction_[bin_of(prediction) * n_targets_ + target];
  }

  static float factor(float sum_of_weights) { return std::exp(bounded(sum_of_weights)); }

  static bool is_telling(float issued, float current) {
    return issued > 0 && issued <= kMaxShrinkage * current;
  }

  // Writes a target's entries of (levels, targets), and returns its final deviation.
  float set_margins(Index target, float deviation, float* margins) const {
    float widest = 0;
    for (Index level = 0; level < kLevels; ++level) {
      widest = std::max(widest, sigmas(level, target));
      margins[level * n_targets_ + target] = widest * deviation;
    }
    return margins[kUsualLevel * n_targets_ + target] / kSigmas[kUsualLevel];
  }

  void learn_row_factor(Index target, float prediction, float total, float error, float deviation) {
    const float log_ratio =
        std::log(std::abs(error) + 1e-30F) - std::log(kSigmas[kUsualLevel] * deviation + 1e-30F);
    const float pull = (1 / (1 + std::exp(-4 * (log_ratio - total))) - 0.11F) / 0.3F;
    if (!((pull > 0 ? total : -total) < kMaxLogFactor) || std::isnan(pull)) return;
    const float step = kColumnStep * divide(1, static_cast<float>(entries_.size())) * pull;
    for (const Index entry : entries_) by_column_[entry + target] += step;
    by_prediction_[bin_of(prediction) * n_targets_ + target] += kPredictionStep * pull;
  }

  void track_levels(Index target, float error, float deviation) {
    for (Index level = 0; level < kLevels; ++level) {
      const float rate = kMissRates[level];
      const float step = kTrackerStep * std::sqrt(0.09F / (rate * (1 - rate)));
      const float missed = std::abs(error) > sigmas(level, target) * deviation ? 1 : 0;
      float& log_factor = by_level_[level * n_targets_ + target];
      log_factor = bounded(log_factor + step * (missed - rate));
    }
  }

 private:
  static constexpr Index kBins = 36;
  static constexpr float kReachSigmas = 3;
  static constexpr float kColumnStep = 0.08F;
  static constexpr float kPredictionStep = 0.02F;
  static constexpr float kMaxLogFactor = 5;
  static constexpr float kTrackerStep = 0.015F;
  static constexpr float kMaxShrinkage = 1.5F;
  // The levels of core/chunk.py, and how far a normal law's intervals reach at each.
  static constexpr std::array kMissRates{0.5F, 0.2F, 0.1F, 0.05F, 0.01F};
  static constexpr std::array kSigmas{0.67448975F, 1.2815516F, 1.6448536F, 1.959964F, 2.5758293F};
  static constexpr Index kUsualLevel = 2;

  static Index bin_of(float z) {
    return static_cast<Index>(
        clip((z + kReachSigmas) * (kBins / (2 * kReachSigmas)), 0, kBins - 1));
  }

  static float bounded(float log_factor) { return clip(log_factor, -kMaxLogFactor, kMaxLogFactor); }

  [[nodiscard]] float sigmas(Index level, Index target) const {
    return kSigmas[level] * std::exp(by_level_[level * n_targets_ + target]);
  }

  Index n_columns_;
  Index n_targets_;
  float* by_column_;
  float* by_prediction_;
  float* by_level_;
  std::vector<Index> entries_;  // Where the weights of the row's used columns begin.
};

}  // namespace jbels
