// Reads a skewed positive column by its logarithm, a vector of columns at a time.
#pragma once

#include "elementary.h"
#include "scaler.h"

namespace jbels {

class LogMoments {
 public:
  LogMoments(State& state, Index n_columns)
      : count_(state.copy("the logarithms' count", {n_columns}).data),
        mean_(state.copy("the logarithms' mean", {n_columns}).data),
        variance_(state.copy("the logarithms' variance", {n_columns}).data),
        others_(state.copy("the count of values without a logarithm", {n_columns}).data) {}

  // `scale` is the deviation of the values themselves.
  [[nodiscard]] Floats blend(Index i, Floats x, Floats scale, Floats z_scores) const {
    const Floats count = load(count_ + i);
    const Ints usable = (count >= kMinRows) & (load(variance_ + i) > 0) & (scale > 0) &
                        (load(others_ + i) <= kMaxNotPositive * count);
    // Flags, which most wide rows are made of, end here.
    if (!any(usable)) return z_scores;
    const Floats deviation = sqrt(load(variance_ + i));
    const Floats gain = safe_log(scale) - safe_log(deviation) - load(mean_ + i);
    const Floats share = clip((gain - kLeastGain) / (kFullGain - kLeastGain), 0, 1);
    const Floats of_logs = standardise(safe_log(x), load(mean_ + i), deviation);
    return where(usable, z_scores + share * (of_logs - z_scores), z_scores);
  }

  void learn(Index i, Floats x) {
    const Ints positive = x > 0;
    const Floats count = load(count_ + i) + ones_where(positive);
    const Floats others = load(others_ + i) + ones_where(~positive & ((count > 0) | (x < 0)));
    const Floats fading = min(kMaxMomentCount / max(count + others, splat(1)), splat(1));
    store(count_ + i, fading * count);
    store(others_ + i, fading * others);
    if (!any(positive)) return;
    const Floats rate = divide(ones_where(positive), count);
    const Floats shift = safe_log(x) - load(mean_ + i);
    store(mean_ + i, load(mean_ + i) + rate * shift);
    store(variance_ + i, (1 - rate) * (load(variance_ + i) + rate * (shift * shift)));
  }

 private:
  static constexpr float kLeastGain = 0.1F;
  static constexpr float kFullGain = 0.3F;
  static constexpr float kMinRows = 10;
  static constexpr float kMaxNotPositive = 0.01F;

  static Floats safe_log(Floats x) { return log(max(x, splat(1e-30F))); }

  float* count_;
  float* mean_;
  float* variance_;
  float* others_;
};

}  // namespace jbels
