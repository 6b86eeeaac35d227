// The drift signal for classes: Page's CUSUM tests of the model's own probabilities.
#pragma once

#include <cmath>

#include "tasks.h"

namespace jbels {

class DriftTests {
 public:
  DriftTests(State& state, Index n_classes)
      : n_classes_(n_classes),
        noise_(state.array("the drift test's sum")),
        shifts_(state.copy("the drift tests' sums", {2, n_classes})),
        waited_(state.array("the drift tests' wait")) {}

  // Takes a labelled row's final probabilities, the slowest vote's for its label, and the heads'
  // mean ones. True is an alarm.
  bool learn(const Task& task, const float* proba, float voted, const float* mean_of_heads) {
    const float n_eligible = task.eligible.count;
    const bool counts = *waited_ >= kWaitRows;
    *waited_ = std::min(*waited_ + 1, kWaitRows);
    if (counts) {
      const float p = (1 - kUsualNoise) * voted + kUsualNoise / n_eligible;
      const float noisier = (1 - kDriftedNoise) * p + kDriftedNoise / n_eligible;
      *noise_ = std::max(*noise_ + std::log(noisier / p), 0.F);
    }
    Floats highest = splat(*noise_);
    for (Index i = 0; i < n_classes_; i += kLanes) {
      const Floats p = (1 - kUsualNoise) * load(proba + i) + kUsualNoise / n_eligible;
      const Floats mean = clip(load(mean_of_heads + i), 0, 1);
      const Floats doubt = 4 * mean * (1 - mean);
      const Floats size = load(task.eligible.flags + i) * kLogitShift * (doubt * doubt);
      for (Index side = 0; side < 2; ++side) {
        const Floats shift = side == 0 ? size : -size;
        const Floats gain = shift * load(task.targets + i) - log(1 + p * (exp(shift) - 1));
        if (counts) store(shifts_[side] + i, max(load(shifts_[side] + i) + gain, Floats{}));
        highest = max(highest, load(shifts_[side] + i));
      }
    }
    if (!(largest(highest) > kAlarm + std::log(n_eligible / 2))) return false;
    *noise_ = *waited_ = 0;
    std::fill_n(shifts_.data, 2 * shifts_.stride, 0.F);
    return true;
  }

 private:
  static constexpr float kAlarm = 12;
  static constexpr float kWaitRows = 500;
  static constexpr float kUsualNoise = 0.02F;
  static constexpr float kDriftedNoise = 0.5F;
  static constexpr float kLogitShift = 1.2F;

  Index n_classes_;
  float* noise_;
  Matrix shifts_;
  float* waited_;
};

}  // namespace jbels
