// The losses that the trees lower: softmax cross-entropy, and the squared error.
#pragma once

#include <cmath>
#include <vector>

#include "../draws.h"
#include "../tasks.h"
#include "ring.h"

namespace jbels {

constexpr Index kProjections = 3;

// The loss at the end of a period. Classes that have not been seen have no gradient, so all work
// is on `outputs`: the seen classes, or all targets.
struct Loss {
  Loss(const Task& task, Index n_outputs) : regression(task.regression), unit(task.deviation) {
    for (Index i = 0; i < n_outputs; ++i) {
      if (regression || task.including.flags[i] > 0) outputs.push_back(i);
    }
  }

  [[nodiscard]] Index size() const { return std::ssize(outputs); }

  [[nodiscard]] Floats newton_step(Floats gradient, Floats hessian, float l2) const {
    const Floats step = gradient / (hessian + l2);
    return regression ? step : (1 - 1 / static_cast<float>(size())) * clip(step, -4, 4);
  }

  // The factor that puts the gradients of several targets on one scale.
  [[nodiscard]] float per_unit(Index k) const { return regression ? divide(1, unit[k]) : 1; }

  [[nodiscard]] Index n_projections() const {
    if (regression) return std::min(size(), kProjections);
    return size() <= 2 ? 1 : kProjections;
  }

  [[nodiscard]] float projection(std::uint32_t seed, Index which, Index k) const {
    if (size() <= (regression ? kProjections : 2)) return which == k ? per_unit(k) : 0;
    const std::uint32_t bits = draws::hashed(draws::hashed(seed, which), outputs[k]);
    return bits % 2 == 0 ? per_unit(k) : -per_unit(k);
  }

  // Turns a vector of slots' scores into probabilities, or leaves quantities as they are. The
  // scores of output `k` are at `values + k * stride`.
  void to_predictions(float* values, Index stride) const {
    if (regression) return;
    const Index end = size() * stride;
    Floats top = load(values);
    for (Index i = stride; i < end; i += stride) top = max(top, load(values + i));
    Floats total{};
    for (Index i = 0; i < end; i += stride) {
      const Floats odds = exp(load(values + i) - top);
      store(values + i, odds);
      total += odds;
    }
    const Floats share = 1 / total;
    for (Index i = 0; i < end; i += stride) store(values + i, share * load(values + i));
  }

  // The one-hot class, or the quantity, of a vector of slots.
  [[nodiscard]] Floats target(const Ring& ring, Index k, Index slot) const {
    if (regression) return load(ring.label(k) + slot);
    return ones_where(load(ring.y + slot) == static_cast<float>(outputs[k]));
  }

  // The weighted gradients of the last period's rows, as (outputs, period). `scores` are by output
  // and slot, and are added to `bias` unless they are null.
  [[nodiscard]] std::vector<float> gradients_of_period(const Ring& ring, const float* bias,
                                                       const float* scores) const {
    std::vector<float> gradients(size() * kPeriod);
    for (Index i = 0, slot = ring.start_of_latest(kPeriod); i < kPeriod; i += kLanes) {
      for (Index k = 0; k < size(); ++k) {
        const Index at = outputs[k] * ring.capacity + slot + i;
        const Floats added = scores != nullptr ? load(scores + at) : Floats{};
        store(&gradients[k * kPeriod + i], bias[outputs[k]] + added);
      }
      to_predictions(&gradients[i], kPeriod);
      for (Index k = 0; k < size(); ++k) {
        float* out = &gradients[k * kPeriod + i];
        store(out, load(ring.weight + slot + i) * (target(ring, k, slot + i) - load(out)));
      }
    }
    return gradients;
  }

  bool regression;
  const float* unit;
  std::vector<Index> outputs;
};

}  // namespace jbels
