// Votes, which weigh predictors by their faded losses. Part of the twin of combiner.py.
#pragma once

#include <cmath>

#include "elementary.h"
#include "state.h"

namespace jbels {

struct Vote {
  static Vote read(State& state) {
    const float rate = state.number("a vote's rate", 0, 1e30);
    const float fading = std::exp(-1 / state.number("a vote's memory", 1e-10, 1e30));
    return {.rate = rate, .fading = fading, .relative = state.flag("a vote's kind")};
  }

  // `sums` has the faded losses of `count` predictors, and then the faded weight of the rows.
  void add_losses(float* sums, const float* losses, Index count, float weight) const {
    for (Index i = 0; i < count; ++i) sums[i] = fading * sums[i] + weight * losses[i];
    sums[count] = fading * sums[count] + weight;
  }

  void set_logits(const float* sums, Index count, float vote_rate, bool regression,
                  float* logits) const {
    constexpr float kTypicalLoss = 0.3F;
    for (Index i = 0; i < count; i += kLanes) {
      Floats losses = load(sums + i);
      if (relative || regression) losses = kTypicalLoss * sums[count] * log(losses + 1e-20F);
      store(logits + i, -vote_rate * rate * losses);
    }
  }

  float rate;
  float fading;
  bool relative;
};

}  // namespace jbels
