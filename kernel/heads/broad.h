// Broad heads: Kalman filters with a squared loss, on the Fourier features and the columns.
#pragma once

#include "../filters.h"
#include "../fourier.h"
#include "family.h"

namespace jbels {

class BroadHeads final : public HeadFamily {
 public:
  BroadHeads(State& state, const Shape& shape, const Config& config, InputSizes sizes,
             Index max_rows)
      : shape_(shape), n_projected_(sizes.n_projected) {
    const Index n_inputs = 1 + shape.n_enhancement + n_projected_;
    // Checked before the priors are given so much memory.
    require(state.next_length("a filter's weights", 2) == n_inputs, "a filter's weights",
            "has the wrong shape");
    const auto priors = state.tuple("the broad heads", 1, [&] {
      const float memory = state.number("a head's memory", 1e-10, 1e30);
      memories_.push_back(config.memory_scale * std::min(memory, kMaxReportedMemory));
      const float linear = state.number("a head's prior", 0, 1e30);
      const float low = state.number("a head's prior", 0, 1e30);
      const float high = state.number("a head's prior", 0, 1e30);
      float* variance = state.zeros(n_inputs);
      std::fill_n(variance, n_inputs, linear / config.ridge);
      for (Index i = 0; i < shape.n_enhancement; ++i) {
        variance[1 + i] = (FourierLayer::frequency(i) > 1 ? high : low) / config.ridge;
      }
      return Prior{.memory = config.memory_scale * memory, .variance = variance};
    });
    filters_ = read_filters(state, priors, shape.n_outputs, n_inputs);
    inputs_ = state.zeros(max_rows, n_inputs);
    squares_ = state.zeros(max_rows, n_inputs);
    scores_ = state.zeros(shape.n_outputs);
    errors_ = state.zeros(shape.n_outputs);
  }

  [[nodiscard]] const char* name() const override { return "broad heads"; }
  [[nodiscard]] Index n_heads() const override { return std::ssize(filters_); }
  [[nodiscard]] std::vector<float> memories() const override { return memories_; }

  void learn(std::span<Row> rows, Index first_head) override {
    for (Index i = 0; i < std::ssize(rows); ++i) {
      inputs_[i][0] = FourierLayer::kConstant;
      std::copy_n(rows[i].fourier, shape_.n_enhancement, inputs_[i] + 1);
      std::copy_n(rows[i].projected, n_projected_, inputs_[i] + 1 + shape_.n_enhancement);
      set_squares(inputs_[i], inputs_.stride, squares_[i]);
    }
    // One head takes all rows before the next, so that its covariance stays in the nearest cache.
    const Index n_novel = std::min<Index>(n_heads(), 2);
    for (Index head = 0; head < n_heads(); ++head) {
      const bool tells_novelty = shape_.regression && head >= n_heads() - n_novel;
      Filter& filter = filters_[head];
      for (Index i = 0; i < std::ssize(rows); ++i) {
        Row& row = rows[i];
        filter.score(inputs_[i], scores_);
        predict(row, first_head + head);
        if (!row.task.labelled() && !tells_novelty) continue;
        const float variance = std::max(filter.variance(inputs_[i]), 0.F);
        if (tells_novelty) row.novelty += variance / static_cast<float>(n_novel);
        if (!row.task.labelled()) continue;
        const float precision = filter.noise_precision(squares_[i], row.task.weight);
        const float k = precision / (1 + precision * variance);
        set_errors(row.task, k);
        filter.update(errors_, k);
      }
    }
  }

  void write_back() override {
    for (Filter& filter : filters_) filter.write_back();
  }

 private:
  static constexpr float kMaxReportedMemory = 1e5F;

  void predict(const Row& row, Index head) const {
    const Eligible eligible = row.task.eligible;
    const float uniform = shape_.regression ? 0 : 1 / eligible.count;
    for (Index i = 0; i < shape_.n_outputs; ++i) {
      const float seen = eligible.any_seen ? eligible.flags[i] : 0;
      row.predictions[i][head] =
          shape_.regression ? scores_[i] : seen * clip(scores_[i] + uniform, 0, 1);
    }
  }

  void set_errors(const Task& task, float k) {
    for (Index i = 0; i < shape_.n_outputs; i += kLanes) {
      const Floats target = load(task.targets + i);
      Floats error = target - load(scores_ + i);
      if (!shape_.regression) {
        error -= 1 / task.including.count;
        error = where(target > 0, max(error, Floats{}), min(error, Floats{}));
        error = where(load(task.including.flags + i) > 0, error);
      }
      store(errors_ + i, k * error);
    }
  }

  Shape shape_;
  Index n_projected_;
  std::vector<float> memories_;
  std::vector<Filter> filters_;
  Matrix inputs_;
  Matrix squares_;
  float* scores_ = nullptr;
  float* errors_ = nullptr;
};

}  // namespace jbels
