// Turns a given row into one that is safe to learn from. The twin of core/screening.py.
#pragma once

#include <cmath>

#include "state.h"

namespace jbels {

constexpr float kMaxMagnitude = 1e15F;

// The weights with which the scaler, and the rest of the learner, take a row.
struct Screened {
  float weight;
  float label_weight;
};

// Writes the features to `usable`, with NaN for those that are not.
inline Screened screen(const Shape& shape, const float* x, const float* y, float weight,
                       float* usable) {
  std::copy_n(x, shape.n_features, usable);
  Ints missing{};
  for (Index i = 0; i < shape.n_features; i += kLanes) {
    const Ints fine = abs(load(usable + i)) <= kMaxMagnitude;
    store(usable + i, where(fine, load(usable + i), splat(NAN)));
    missing |= ~fine;
  }
  bool labelled = true;
  bool unlabelled = false;
  if (shape.regression) {
    for (Index i = 0; i < shape.n_outputs; ++i) {
      labelled = labelled && std::abs(y[i]) <= kMaxMagnitude;
      unlabelled = unlabelled || std::isnan(y[i]);
    }
  } else {
    labelled = *y >= 0 && *y < static_cast<float>(shape.n_outputs) && *y == std::floor(*y);
    unlabelled = *y == -1 || std::isnan(*y);
  }
  const bool sound =
      !any(missing) && (labelled || unlabelled) && weight >= 0 && weight <= kMaxMagnitude;
  return {.weight = sound ? weight : 0, .label_weight = sound && labelled ? weight : 0};
}

inline Ints is_missing(Floats x) { return ~(abs(x) <= kMaxMagnitude); }

}  // namespace jbels
