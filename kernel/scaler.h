// Running standardisation, a vector of columns at a time.
#pragma once

#include "state.h"

namespace jbels {

constexpr float kClipSigmas = 5;
constexpr float kMaxMomentCount = 1e5F;
constexpr float kSpikeSigmas = 24;

inline Floats standardise(Floats x, Floats mean, Floats deviation) {
  return clip(divide(x - mean, deviation), -kClipSigmas, kClipSigmas);
}

class Scaler {
 public:
  Scaler(State& state, Index n_columns)
      : count_(state.copy("the scaler's count", {n_columns}).data),
        mean_(state.copy("the scaler's mean", {n_columns}).data),
        variance_(state.copy("the scaler's variance", {n_columns}).data),
        last_(state.copy("the scaler's last value", {n_columns}).data),
        mean_step_(state.copy("the scaler's mean step", {n_columns}).data),
        anomalies_(state.copy("the scaler's anomalies", {n_columns}).data) {}

  // In all methods, `i` is the first column of the vector.
  [[nodiscard]] Floats mean(Index i) const { return load(mean_ + i); }
  [[nodiscard]] Floats deviation(Index i) const { return sqrt(load(variance_ + i)); }

  [[nodiscard]] Floats count(Index i) const { return load(count_ + i); }
  [[nodiscard]] Floats last(Index i) const { return load(last_ + i); }
  [[nodiscard]] Floats anomalies(Index i) const { return load(anomalies_ + i); }

  [[nodiscard]] Ints spikes(Index i, Floats x) const {
    const Floats variance = load(variance_ + i);
    const Ints known = (load(count_ + i) >= kSpikeAfterRows) & (variance > 0) &
                       (load(last_ + i) != 0) & (load(anomalies_ + i) < kSpikeRun);
    const Floats shift = x - mean(i);
    return known & (shift * shift > kSpikeSigmas * kSpikeSigmas * variance) & (x != 0);
  }

  // Counts so many zeros before the only value that a column has had.
  void prepend_zeros(Index column, float n_zeros) {
    count_[column] += n_zeros;
    mean_[column] /= count_[column];
    variance_[column] = n_zeros * (mean_[column] * mean_[column]);
  }

  // `in_full` marks the outliers that count as they are.
  void learn(Index i, Floats x, Floats deviation, Ints is_spike, Ints in_full = Ints{}) {
    const Floats count = load(count_ + i);
    const Floats variance = load(variance_ + i);
    const Floats mean_step = load(mean_step_ + i);
    const Floats run = load(anomalies_ + i);

    const Floats limit =
        where((variance > 0) & ~in_full, kOutlierSigmas * deviation, splat(kInfinity));
    const Floats shift = min(max(x - mean(i), -limit), limit);
    const Floats step = where(count > 0, abs(x - load(last_ + i)));
    const Ints anomalous = (abs(shift) == limit) | (kStepShrinkage * step < mean_step);
    const Floats anomalies = where(step == 0, run, where(anomalous, run + 1));
    const Floats new_count = min(count + 1, splat(kMaxMomentCount));
    const Floats rate = 1 / new_count;

    const Ints begun = (count > 0) | (x != 0);
    const Ints learned = begun & ~is_spike;
    const Ints restart = anomalies >= kRestartAfter;
    const auto set = [&](float* field, Floats restarted, Floats usual) {
      store(field + i, where(learned, where(restart, restarted, usual), load(field + i)));
    };
    set(count_, splat(1), new_count);
    set(mean_, x, mean(i) + rate * shift);
    set(variance_, step * step, (1 - rate) * (variance + rate * (shift * shift)));
    set(last_, x, x);
    set(mean_step_, step, mean_step + rate * (min(step, limit) - mean_step));
    set(anomalies_, Floats{}, anomalies);
    store(anomalies_ + i, load(anomalies_ + i) + ones_where(is_spike));
  }

 private:
  static constexpr float kOutlierSigmas = 8;
  static constexpr float kStepShrinkage = 30;
  static constexpr float kRestartAfter = 32;
  static constexpr float kSpikeAfterRows = 5;
  static constexpr float kSpikeRun = 2;

  float* count_;
  float* mean_;
  float* variance_;
  float* last_;
  float* mean_step_;
  float* anomalies_;
};

}  // namespace jbels
