// What differs between classification and regression: the targets, and the units of predictions.
#pragma once

#include "elementary.h"
#include "extremes.h"
#include "scaler.h"

namespace jbels {

// The classes that may be predicted: 1 for each of them, and 0 for the others.
struct Eligible {
  float* flags;
  float count;
  bool any_seen = false;
};

// One row's label, and what was known of the labels before it.
struct Task {
  Task(State& state, const Shape& shape)
      : regression(shape.regression),
        targets(state.zeros(shape.n_outputs)),
        eligible{.flags = state.zeros(shape.n_outputs), .count = 0},
        including{.flags = state.zeros(shape.n_outputs), .count = 0},
        mean(state.zeros(shape.n_outputs)),
        deviation(state.zeros(shape.n_outputs)) {}

  [[nodiscard]] bool labelled() const { return weight > 0; }

  // From a head's units to the combiner's, which are probabilities or z-scores.
  [[nodiscard]] float standardise(Index output, float value) const {
    if (!regression) return value;
    return clip(divide(value, deviation[output]), -2 * kTargetClipSigmas, 2 * kTargetClipSigmas);
  }

  [[nodiscard]] float to_output(Index output, float value) const {
    return regression ? mean[output] + deviation[output] * value : value;
  }

  [[nodiscard]] float from_output(Index output, float value) const {
    return regression ? standardise(output, value - mean[output]) : clip(value, 0, 1);
  }

  bool regression;
  bool has_label = false;
  float weight = 0;  // It is 0 for a spike that is not credible too.
  float* targets;    // The one-hot class, or the quantities less their mean.
  // For classes:
  Index label = 0;
  Eligible eligible;
  Eligible including;  // Once this row's label is known too.
  // For quantities:
  float* mean;
  float* deviation;
};

// Takes in each row's label, and describes it as a `Task`.
class Labels {
 public:
  Labels(State& state, const Shape& shape)
      : n_classes_(shape.regression ? 0 : shape.n_outputs),
        n_targets_(shape.n_outputs - n_classes_),
        seen_(state.array<std::uint8_t>("the classes seen", {n_classes_})),
        scaler_(state, n_targets_),
        extremes_(state, shape.n_features, n_targets_),
        distances_(state.zeros(n_targets_)) {}

  void observe(const float* y, float weight, const float* z_scores, Task& task) {
    task.weight = weight;
    task.has_label = weight > 0;
    std::fill_n(task.targets, n_classes_ + n_targets_, 0.F);
    if (task.regression) {
      observe_quantities(y, z_scores, task);
    } else {
      observe_class(y, task);
    }
  }

 private:
  void observe_class(const float* y, Task& task) {
    describe_seen(task.eligible);
    if (!task.labelled()) return;
    task.label = static_cast<Index>(*y);
    task.targets[task.label] = 1;
    seen_[task.label] = 1;
    describe_seen(task.including);
  }

  void describe_seen(Eligible& eligible) const {
    const Index n_unseen = std::count(seen_, seen_ + n_classes_, 0);
    const bool all = n_unseen == n_classes_;
    for (Index i = 0; i < n_classes_; ++i) eligible.flags[i] = all || seen_[i] != 0 ? 1 : 0;
    eligible.any_seen = !all;
    eligible.count = static_cast<float>(all ? n_classes_ : n_classes_ - n_unseen);
  }

  void observe_quantities(const float* y, const float* z_scores, Task& task) {
    if (task.has_label) {
      std::copy_n(y, n_targets_, task.targets);
      extremes_.count_row(z_scores);
    }
    bool suspect = false;
    for (Index i = 0; i < n_targets_; i += kLanes) {
      const Floats mean = scaler_.mean(i);
      const Floats deviation = scaler_.deviation(i);
      store(task.mean + i, mean);
      store(task.deviation + i, extremes_.unit(i, deviation));
      if (!task.has_label) continue;
      const Floats values = load(task.targets + i);
      const Ints is_spike = scaler_.spikes(i, values);
      const Ints may_be_suspect = (deviation > 0) & (scaler_.anomalies(i) == 0);
      const Floats count = scaler_.count(i);
      const Ints is_sparse = (count == 1) & (deviation == 0) & (values == 0);
      const Index n_lanes = std::min(kLanes, n_targets_ - i);
      store(distances_ + i, values - mean);
      Ints credible{};
      for (Index lane = 0; lane < n_lanes; ++lane) {
        const Index target = i + lane;
        if (extremes_.is_credible(target, distances_[target], deviation[lane], z_scores)) {
          credible[lane] = -1;
        }
        const float n_leading = extremes_.count_leading_row(target, count[lane] == 0);
        if (is_sparse[lane] != 0) scaler_.prepend_zeros(target, n_leading - 1);
      }
      const Ints in_full = (credible & (scaler_.last(i) == 0)) | is_sparse;
      scaler_.learn(i, values, deviation, is_spike, in_full);
      const Floats sizes = where(credible | is_sparse, abs(values - mean));
      const Floats in_tail = where((values != 0) | is_sparse, sizes);
      for (Index lane = 0; lane < n_lanes; ++lane) {
        const Index target = i + lane;
        const float distance = distances_[target];
        const bool is_credible = credible[lane] != 0;
        extremes_.learn_size(target, sizes[lane], in_tail[lane], scaler_.count(i)[lane] <= 1);
        const float limit = kTargetClipSigmas * task.deviation[target];
        task.targets[target] = is_credible ? distance : clip(distance, -limit, limit);
        if (!is_credible && is_spike[lane] != 0) task.weight = 0;
        suspect = suspect || (!is_credible && may_be_suspect[lane] != 0);
      }
    }
    if (suspect) extremes_.add_suspect(distances_, z_scores);
  }

  Index n_classes_;
  Index n_targets_;
  std::uint8_t* seen_;
  Scaler scaler_;
  Extremes extremes_;
  float* distances_;  // Of the row at hand.
};

}  // namespace jbels
