// From the predictions of all heads to one: votes, stackers and a final vote.
//
// Base predictions are held by output and then by predictor: the heads, the votes, the stackers.
#pragma once

#include <vector>

#include "filters.h"
#include "tasks.h"
#include "votes.h"

namespace jbels {

class Combiner {
 public:
  // `memories` has that of each head, or 0 if the output's `memory` does not follow it.
  Combiner(State& state, const Shape& shape, float vote_rate, const std::vector<float>& memories)
      : shape_(shape),
        vote_rate_(vote_rate),
        n_heads_(std::ssize(memories)),
        votes_(state.tuple("the votes", 1, [&] { return Vote::read(state); })),
        n_votes_(std::ssize(votes_)),
        n_inputs_(n_heads_ + n_votes_) {
    const auto priors = state.tuple("the stackers", 1, [&] {
      const float variance = state.number("a stacker's prior", 0, 1e30);
      const float memory = state.number("a stacker's memory", 1e-10, 1e30);
      reads_logs_.push_back(state.flag("a stacker's kind") && !shape.regression);
      from_last_vote_.push_back(state.flag("a stacker's offset") && !shape.regression);
      return even_prior(state, memory, variance, n_inputs_);
    });
    final_vote_ = Vote::read(state);
    watched_ = (state.count("the watched vote", -n_votes_, n_votes_ - 1) + n_votes_) % n_votes_;
    n_final_votes_ = state.count("the number of final votes", 0, n_votes_);
    n_finalists_ = n_final_votes_ + std::ssize(priors);

    losses_ = state.copy("the votes' losses", {n_votes_, n_heads_ + 1});
    stackers_ = read_filters(state, priors, 1, n_inputs_);
    final_losses_ = state.copy("the final vote's losses", {1, n_finalists_ + 1}).data;

    const auto ones = [&](Index first, Index end) {
      float* flags = state.zeros(n_base());
      std::fill(flags + first, flags + end, 1.F);
      return flags;
    };
    is_head_ = ones(0, n_heads_);
    is_vote_ = ones(n_heads_, n_inputs_);
    is_input_ = ones(0, n_inputs_);
    is_finalist_ = ones(0, n_finalists_);
    has_memory_ = state.zeros(n_heads_);
    log_memories_ = state.zeros(n_heads_);
    for (Index i = 0; i < n_heads_; ++i) {
      has_memory_[i] = memories[i] > 0 ? 1 : 0;
      log_memories_[i] = memories[i] > 0 ? std::log(memories[i]) : 0;
    }
    shares_ = state.zeros(n_votes_ + 1, n_heads_);
    final_shares_ = state.zeros(n_finalists_);
    for (Matrix& inputs : inputs_) inputs = state.zeros(shape.n_outputs, n_inputs_);
    sums_ = state.zeros(std::ssize(stackers_), shape.n_outputs);
    offset_ = state.zeros(shape.n_outputs);
    unit_ = state.zeros(shape.n_outputs);
    error_ = state.zeros(shape.n_outputs);
    direction_ = state.zeros(shape.n_outputs);
    targets_ = state.zeros(shape.n_outputs);
    coefficients_ = state.zeros(n_inputs_);
    row_losses_ = state.zeros(n_base());
    weigh_votes();
  }

  [[nodiscard]] Index n_base() const { return n_inputs_ + std::ssize(stackers_); }
  [[nodiscard]] Index place_of_last_vote() const { return n_inputs_ - 1; }
  [[nodiscard]] const Vote& last_vote() const { return votes_.back(); }
  [[nodiscard]] float log_memory() const { return log_memory_; }
  // In regression, the expected size of the error of the last prediction.
  [[nodiscard]] const float* expected_error() const { return error_; }
  [[nodiscard]] bool has_errors() const { return losses_[watched_][n_heads_] > 0; }
  // Each base prediction's loss on the row that was learned last.
  [[nodiscard]] const float* row_losses() const { return row_losses_; }

  [[nodiscard]] float mean_of_heads(const float* base) const {
    return dot(is_head_, base, n_heads_) / static_cast<float>(n_heads_);
  }

  // Adds the votes and the stackers to the heads in `base`, and writes the final prediction.
  void predict(const Task& task, Matrix base, float* prediction) {
    const bool is_cold = !shape_.regression && !task.eligible.any_seen;
    for (Index i = 0; i < shape_.n_outputs; ++i) {
      std::fill(base[i] + n_heads_, base[i] + n_base(), 0.F);
      for (Index vote = 0; vote < n_votes_; ++vote) {
        coefficients_[vote] =
            is_cold ? 1 / task.eligible.count : dot(shares_[vote], base[i], n_heads_);
      }
      std::copy_n(coefficients_, n_votes_, base[i] + n_heads_);
    }
    stack(task, base);
    std::copy_n(unit_, shape_.n_outputs, error_);
    float total = 0;
    for (Index i = 0; i < shape_.n_outputs; ++i) {
      for (Index j = 0; j < std::ssize(stackers_); ++j) {
        base[i][n_inputs_ + j] = shape_.regression ? sums_[j][i] * unit_[i] : sums_[j][i];
      }
      const float* finalists = base[i] + n_base() - n_finalists_;
      prediction[i] = 0;
      for (Index j = 0; j < n_finalists_; ++j) prediction[i] += final_shares_[j] * finalists[j];
      total += prediction[i];
    }
    if (n_final_votes_ > 0 && !shape_.regression) {
      for (Index i = 0; i < shape_.n_outputs; ++i) prediction[i] /= total;
    }
  }

  // Learns the row that was predicted last. Unless it is `late`, `issued` is what that gave.
  void learn(const Task& task, Matrix issued, bool late) {
    for (Index i = 0; i < shape_.n_outputs; ++i) targets_[i] = task.standardise(i, task.targets[i]);
    if (shape_.regression || issued[task.label][n_inputs_ - 1] > 0) {
      if (late) stack(task, issued);
      for (Index j = 0; j < std::ssize(stackers_); ++j) learn_stacker(j, task.weight);
    }
    for (Index j = 0; j < n_base(); j += kLanes) {
      Floats losses{};
      for (Index i = 0; i < shape_.n_outputs; ++i) {
        const Floats error = load(issued[i] + j) - targets_[i];
        losses = fma(error, error, losses);
      }
      store(row_losses_ + j, min(losses, splat(kMaxLoss)));
    }
    for (Index vote = 0; vote < n_votes_; ++vote) {
      votes_[vote].add_losses(losses_[vote], row_losses_, n_heads_, task.weight);
    }
    const float* of_finalists = row_losses_ + n_base() - n_finalists_;
    final_vote_.add_losses(final_losses_, of_finalists, n_finalists_, task.weight);
    weigh_votes();
  }

  void write_back() {
    for (Filter& stacker : stackers_) stacker.write_back();
  }

 private:
  static constexpr float kMaxLoss = 1e6F;
  static constexpr float kNewtonDamping = 0.25F;

  // Works out all that follows from the losses alone, which only a label changes.
  void weigh_votes() {
    float* by_memory = shares_[n_votes_];
    for (Index vote = 0; vote < n_votes_; ++vote) {
      votes_[vote].set_logits(losses_[vote], n_heads_, vote_rate_, shape_.regression,
                              shares_[vote]);
      if (vote == watched_) std::copy_n(shares_[vote], n_heads_, by_memory);
      softmax(shares_[vote], is_head_, n_heads_);
    }
    softmax(by_memory, has_memory_, n_heads_);
    log_memory_ = dot(by_memory, log_memories_, n_heads_);
    final_vote_.set_logits(final_losses_, n_finalists_, vote_rate_, shape_.regression,
                           final_shares_);
    softmax(final_shares_, is_finalist_, n_finalists_);
  }

  // Sets the stackers' inputs, and their probabilities or their sums in `unit_`.
  void stack(const Task& task, Matrix base) {
    if (shape_.regression) {
      set_inputs_for_quantities(base);
    } else {
      set_inputs_for_classes(base);
    }
    for (Index j = 0; j < std::ssize(stackers_); ++j) {
      // An offset that is the mean of the votes' inputs joins their weights.
      const bool joins = !shape_.regression && !from_last_vote_[j];
      const float of_vote = joins ? 1 / static_cast<float>(n_votes_) : 0;
      for (Index k = 0; k < n_inputs_; k += kLanes) {
        store(coefficients_ + k, load(stackers_[j].weights(0) + k) + of_vote * load(is_vote_ + k));
      }
      for (Index i = 0; i < shape_.n_outputs; ++i) {
        const float offset = from_last_vote_[j] ? inputs_[1][i][n_inputs_ - 1] : offset_[i];
        sums_[j][i] = offset + dot(coefficients_, inputs_of(j)[i], n_inputs_);
      }
      if (!shape_.regression) softmax(sums_[j], task.eligible.flags, shape_.n_outputs);
    }
  }

  void set_inputs_for_classes(Matrix base) {
    for (Index i = 0; i < shape_.n_outputs; ++i) {
      const float mean = dot(is_input_, base[i], n_inputs_) / static_cast<float>(n_inputs_);
      const float least = 0.01F * std::abs(mean) + 1e-4F;
      for (Index k = 0; k < n_inputs_; k += kLanes) {
        const Ints is_input = load(is_input_ + k) > 0;
        const Floats p = load(base[i] + k);
        store(inputs_[0][i] + k, where(is_input, 6 * sqrt(p + 0.02F)));
        store(inputs_[1][i] + k, where(is_input, log(max(p, Floats{}) + least)));
      }
    }
  }

  void set_inputs_for_quantities(Matrix base) {
    const float* watched = losses_[watched_];
    const float least = divide(*std::min_element(watched, watched + n_heads_), watched[n_heads_]);
    const float recent = has_errors() ? least / static_cast<float>(shape_.n_outputs) : 1;
    for (Index i = 0; i < shape_.n_outputs; ++i) {
      const float consensus = dot(is_vote_, base[i], n_inputs_) / static_cast<float>(n_votes_);
      Floats squares{};
      for (Index k = 0; k < n_heads_; k += kLanes) {
        const Floats apart = (load(base[i] + k) - consensus) * load(is_head_ + k);
        squares = fma(apart, apart, squares);
      }
      unit_[i] = std::sqrt(recent + sum(squares) / static_cast<float>(n_heads_) + 1e-12F);
      offset_[i] = consensus / unit_[i];
      for (Index k = 0; k < n_inputs_; k += kLanes) {
        store(inputs_[0][i] + k, (load(base[i] + k) - consensus) * load(is_input_ + k) / unit_[i]);
      }
    }
  }

  [[nodiscard]] Matrix inputs_of(Index stacker) const {
    return inputs_[reads_logs_[stacker] ? 1 : 0];
  }

  void learn_stacker(Index j, float weight) {
    float squares = 1e-12F;
    for (Index i = 0; i < shape_.n_outputs; ++i) {
      const float target = shape_.regression ? divide(targets_[i], unit_[i]) : targets_[i];
      direction_[i] = target - sums_[j][i];
      squares += direction_[i] * direction_[i];
    }
    const float length = shape_.regression ? std::sqrt(squares) : 1;
    const Matrix inputs = inputs_of(j);
    for (Index k = 0; k < n_inputs_; k += kLanes) {
      Floats a{};
      for (Index i = 0; i < shape_.n_outputs; ++i) {
        a = fma(splat(direction_[i]), load(inputs[i] + k), a);
      }
      store(coefficients_ + k, a / length);
    }
    const float variance = weight * std::abs(stackers_[j].variance(coefficients_));
    const float damping = shape_.regression ? 1 : kNewtonDamping + 1 / squares;
    direction_[0] = weight * std::min(length, 3.F) / (1 + damping * variance);
    stackers_[j].update(direction_, weight / (1 + variance));
  }

  Shape shape_;
  float vote_rate_;
  Index n_heads_;
  std::vector<Vote> votes_;
  Index n_votes_;
  Index n_inputs_;
  std::vector<bool> reads_logs_;
  std::vector<bool> from_last_vote_;
  Vote final_vote_{};
  Index watched_ = 0;
  Index n_final_votes_ = 0;
  Index n_finalists_ = 0;
  // What is learned:
  Matrix losses_;
  std::vector<Filter> stackers_;
  float* final_losses_ = nullptr;
  // Flags of 0 or 1, by base prediction:
  float* is_head_ = nullptr;
  float* is_vote_ = nullptr;
  float* is_input_ = nullptr;
  float* is_finalist_ = nullptr;
  float* has_memory_ = nullptr;
  float* log_memories_ = nullptr;
  // From `weigh_votes`. The last row of `shares_` is among the heads that have a memory.
  Matrix shares_;
  float* final_shares_ = nullptr;
  float log_memory_ = 0;
  // For the row at hand:
  std::array<Matrix, 2> inputs_;  // The usual ones, and logarithms.
  Matrix sums_;
  float* offset_ = nullptr;
  float* unit_ = nullptr;
  float* error_ = nullptr;
  float* direction_ = nullptr;
  float* targets_ = nullptr;
  float* coefficients_ = nullptr;
  float* row_losses_ = nullptr;
};

}  // namespace jbels
