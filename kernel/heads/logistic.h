// Linear heads: extended Kalman filters for logistic regression, which allow for wrong labels.
//
// The heads of a row lie side by side in the lanes of a vector, since there are seldom enough
// classes to fill one.
#pragma once

#include <numbers>

#include "../filters.h"
#include "../fourier.h"
#include "family.h"

namespace jbels {

class LogisticHeads final : public HeadFamily {
 public:
  LogisticHeads(State& state, const Shape& shape, const Config& config, InputSizes sizes)
      : shape_(shape), sizes_(sizes) {
    std::vector<float> label_noise;
    const auto read_group = [&](Index n_inputs, bool diagonal) {
      const auto priors = state.tuple("the linear heads", 1, [&] {
        const float memory = state.number("a head's memory", 1e-10, 1e30);
        const float for_classes = state.number("a head's prior", 0, 1e30);
        const float for_quantities = state.number("a head's prior", 0, 1e30);
        label_noise.push_back(state.number("a head's label noise", 0, 1));
        calibrated_.push_back(memory >= kCalibratedMemory && label_noise.back() == 0);
        const float variance = shape.regression ? for_quantities : for_classes;
        return even_prior(state, config.linear_memory_scale * memory,
                          variance / config.linear_ridge, n_inputs);
      });
      for (const Filter& filter :
           read_filters(state, priors, shape.n_outputs, n_inputs, diagonal)) {
        filters_.push_back(filter);
      }
      return state.zeros(n_inputs);
    };
    projected_ = read_group(1 + sizes.n_projected, false);
    n_full_ = n_heads();
    standardised_ = read_group(1 + sizes.n_standardised, true);
    squares_ = state.zeros(1 + sizes.n_standardised);
    label_noise_ = state.zeros(n_heads());
    std::ranges::copy(label_noise, label_noise_);
    variance_ = state.zeros(n_heads());
    weight_ = state.zeros(n_heads());
    gain_ = state.zeros(n_heads());
    scores_ = state.zeros(shape.n_outputs, n_heads());
    values_ = state.zeros(shape.n_outputs, n_heads());
    of_head_ = state.zeros(shape.n_outputs);
  }

  [[nodiscard]] const char* name() const override { return "linear heads"; }
  [[nodiscard]] Index n_heads() const override { return std::ssize(filters_); }

  void learn(std::span<Row> rows, Index first_head) override {
    for (const Row& row : rows) {
      projected_[0] = standardised_[0] = FourierLayer::kConstant;
      std::copy_n(row.projected, sizes_.n_projected, projected_ + 1);
      std::copy_n(row.standardised, sizes_.n_standardised, standardised_ + 1);
      predict(row, first_head);
      if (row.task.labelled()) update(row.task);
    }
  }

  void write_back() override {
    for (Filter& filter : filters_) filter.write_back();
  }

 private:
  static constexpr float kCalibratedMemory = 1e4F;

  [[nodiscard]] const float* inputs_of(Index head) const {
    return head < n_full_ ? projected_ : standardised_;
  }

  void predict(const Row& row, Index first_head) {
    const bool needs_variance = !shape_.regression || row.task.labelled();
    for (Index head = 0; head < n_heads(); ++head) {
      filters_[head].score(inputs_of(head), of_head_);
      for (Index i = 0; i < shape_.n_outputs; ++i) scores_[i][head] = of_head_[i];
      if (needs_variance) variance_[head] = std::max(filters_[head].variance(inputs_of(head)), 0.F);
    }
    if (!shape_.regression) set_probabilities(row.task.eligible);
    const Eligible eligible = row.task.eligible;
    for (Index i = 0; i < shape_.n_outputs; ++i) {
      float* out = row.predictions[i] + first_head;
      if (shape_.regression) {
        std::copy_n(scores_[i], n_heads(), out);
        continue;
      }
      const float chance = eligible.flags[i] / eligible.count;
      for (Index head = 0, end = n_heads(); head < end; ++head) {
        out[head] = values_[i][head] + label_noise_[head] * (chance - values_[i][head]);
      }
      for (Index head = 0; !eligible.any_seen && head < n_heads(); ++head) {
        if (!calibrated_[head]) out[head] = 0;
      }
    }
  }

  [[nodiscard]] Floats moderation(Index head) const {
    return 1 / sqrt(1 + std::numbers::pi_v<float> / 4 * load(variance_ + head));
  }

  // Sets `values_` to the softmax of the moderated scores.
  void set_probabilities(Eligible eligible) {
    for (Index head = 0; head < n_heads(); head += kLanes) {
      const Floats factor = moderation(head);
      Floats top = splat(-kInfinity);
      for (Index i = 0; i < shape_.n_outputs; ++i) {
        if (eligible.flags[i] > 0) top = max(top, load(scores_[i] + head));
      }
      Floats total{};
      for (Index i = 0; i < shape_.n_outputs; ++i) {
        const Floats odds =
            eligible.flags[i] > 0 ? exp(factor * (load(scores_[i] + head) - top)) : Floats{};
        store(values_[i] + head, odds);
        total += odds;
      }
      const Floats share = 1 / total;
      for (Index i = 0; i < shape_.n_outputs; ++i) {
        store(values_[i] + head, share * load(values_[i] + head));
      }
    }
  }

  void update(const Task& task) {
    const bool is_new_class = !shape_.regression && (task.including.count != task.eligible.count ||
                                                     task.eligible.flags[task.label] == 0);
    if (is_new_class) set_probabilities(task.including);
    std::fill_n(weight_, n_heads(), task.weight);
    for (Index head = 0; shape_.regression && head < n_heads(); ++head) {
      if (head == 0) set_squares(projected_, 1 + sizes_.n_projected, squares_);
      if (head == n_full_) set_squares(standardised_, 1 + sizes_.n_standardised, squares_);
      weight_[head] = filters_[head].noise_precision(squares_, task.weight);
    }
    for (Index head = 0; head < n_heads(); head += kLanes) set_corrections(task, head);
    for (Index head = 0; head < n_heads(); ++head) {
      for (Index i = 0; i < shape_.n_outputs; ++i) of_head_[i] = values_[i][head];
      filters_[head].update(of_head_, gain_[head]);
    }
  }

  // For a vector of heads, sets `values_` to the `e` of the filters, and `gain_` to their `k`.
  void set_corrections(const Task& task, Index head) {
    const Floats variance = load(variance_ + head);
    Floats k = 1 / (1 + variance);
    Floats step = k;
    if (!shape_.regression) {
      const Floats noise = load(label_noise_ + head);
      const Floats likelihood = (1 - noise) * load(values_[task.label] + head) + 1e-12F;
      const Floats label_is_true = likelihood / (likelihood + noise / task.including.count);
      Floats squares{};
      for (Index i = 0; i < shape_.n_outputs; ++i) {
        squares = fma(load(values_[i] + head), load(values_[i] + head), squares);
      }
      const Floats curvature = max(1 - squares, Floats{}) / std::max(task.including.count - 1, 1.F);
      step = label_is_true * moderation(head);
      k = step * moderation(head) * curvature;
    }
    const Floats weight = load(weight_ + head);
    const Floats repeats = weight / max(1 + (weight - 1) * k * variance, splat(1e-6F));
    store(gain_ + head, repeats * k);
    const Matrix predicted = shape_.regression ? scores_ : values_;
    for (Index i = 0; i < shape_.n_outputs; ++i) {
      store(values_[i] + head, repeats * step * (task.targets[i] - load(predicted[i] + head)));
    }
  }

  Shape shape_;
  InputSizes sizes_;
  std::vector<Filter> filters_;  // Those with a full covariance come first.
  Index n_full_ = 0;
  float* projected_ = nullptr;
  float* standardised_ = nullptr;
  float* squares_ = nullptr;
  // By head:
  std::vector<bool> calibrated_;
  float* label_noise_ = nullptr;
  float* variance_ = nullptr;
  float* weight_ = nullptr;
  float* gain_ = nullptr;
  // By output, then by head:
  Matrix scores_;
  Matrix values_;
  // By output:
  float* of_head_ = nullptr;
};

}  // namespace jbels
