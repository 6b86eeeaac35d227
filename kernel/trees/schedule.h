// When a forest grows trees, on which rows, and with what L2 penalty on the leaves.
#pragma once

#include <cmath>
#include <numeric>
#include <vector>

#include "boosting.h"

namespace jbels {

// A forest's settings.
struct TreeHead {
  static TreeHead read(State& state) {
    return {.n_trees = state.count("a forest's trees", 1, 2047),
            .depth = state.count("a forest's depth", 1, kMaxDepth),
            .budget = state.number("a forest's budget", 0, 1e4),
            .rate = state.number("a forest's rate", 0, 1e30),
            .l2 = state.number("a forest's ridge", 0, 1e30),
            .forgets = state.flag("a forest's kind"),
            .rate_decay = state.number("a forest's decay of rate", 0, 10)};
  }

  Index n_trees;
  Index depth;
  float budget;
  float rate;
  float l2;
  bool forgets;
  float rate_decay;
};

class Schedule {
 public:
  Schedule(State& state, TreeHead head)
      : head_(head),
        credit_(state.array("a forest's credit")),
        n_rows_(state.index("a forest's count of rows", 0, State::kMaxCount)),
        log_l2_(state.array("a forest's ridge")),
        mean_square_(state.array("a forest's agreement")),
        error_(state.array("a forest's errors", {3})),
        cusum_(state.array("a forest's drift test", {2})) {
    require(*credit_ >= 0 && *credit_ <= kMaxCredit, "a forest's credit", "is out of range");
  }

  // Returns the period's squared error.
  float review(const Forest& forest, const Ring& ring, const Loss& loss, float effort) {
    const std::vector<float> gradients = loss.gradients_of_period(ring, forest.bias, forest.scores);
    const Index start = ring.start_of_latest(kPeriod);
    Floats agreements{};
    Floats sizes{};
    Floats squares{};
    for (Index k = 0; k < loss.size(); ++k) {
      const float* scores = forest.scores + loss.outputs[k] * ring.capacity + start;
      for (Index i = 0; i < kPeriod; i += kLanes) {
        const Floats gradient = load(&gradients[k * kPeriod + i]);
        agreements = fma(gradient, load(scores + i), agreements);
        const Floats size = loss.per_unit(k) * abs(gradient);
        sizes += size;
        squares += size * size;
      }
    }
    const float agreement = sum(agreements);
    *mean_square_ += (agreement * agreement - *mean_square_) / kMemory;
    const float pace = static_cast<float>(kRecentRows) /
                       static_cast<float>(std::max<Index>(*n_rows_, kRecentRows));
    const float step = kLogL2Step * pace * std::sqrt(pace);
    *log_l2_ = clip(*log_l2_ - step * divide(agreement, std::sqrt(*mean_square_)), -2, 4);
    *credit_ += effort * kPeriod * head_.budget;
    const Index most = head_.forgets ? std::min(ring.capacity, kRecentRows) : ring.capacity;
    *n_rows_ = static_cast<std::int32_t>(std::min(*n_rows_ + kPeriod, most));
    if (head_.forgets) {
      const float weight = std::accumulate(ring.weight + start, ring.weight + start + kPeriod, 0.F);
      test_for_drift(divide(sum(sizes), weight));
    }
    return sum(squares);
  }

  void compare(float excess) {
    if (head_.forgets || *n_rows_ <= kRecentRows) return;
    float& count = error_[0];
    float& mean_square = error_[2];
    float& cusum = cusum_[0];
    count = std::min(count + 1, kExcessMemory);
    mean_square += (excess * excess - mean_square) / count;
    cusum =
        std::max(cusum + clip(divide(excess, std::sqrt(mean_square)), -4, 4) - kStaleSlack, 0.F);
    if (cusum > kStaleAlarm) {
      *n_rows_ =
          static_cast<std::int32_t>(std::max(*n_rows_ / (2 * kPeriod) * kPeriod, kRecentRows));
      cusum = kStaleAlarm / 2;
    }
  }

  void spend(const Forest& forest, const Ring& ring, const Loss& loss, const float* favour,
             std::uint32_t seed) {
    // Only a damaged state has a count that this changes.
    const Index n_rows = std::max(*n_rows_ / kPeriod * kPeriod, kPeriod);
    const auto cost = static_cast<float>(std::max(n_rows, kMinCost));
    while (*credit_ >= cost) {
      *credit_ -= cost;
      const std::uint32_t tree_seed = draws::hashed(seed, *forest.n_grown);
      const std::vector<Index> columns =
          draw_columns(forest.gain, favour, ring.n_columns, draws::hashed(tree_seed, 0));
      const Growth growth{.n_rows = n_rows,
                          .columns = columns,
                          .rate = head_.rate * std::exp(-head_.rate_decay * (*log_l2_ + 2)),
                          .l2 = head_.l2 * std::exp(*log_l2_),
                          .seed = tree_seed};
      Booster::of_this_thread().replace_oldest(forest, ring, loss, growth);
    }
  }

 private:
  static constexpr float kMemory = 32;
  static constexpr float kLogL2Step = 0.05F;
  static constexpr Index kMinCost = 256;
  static constexpr float kCusumSlack = 0.7F;
  static constexpr float kCusumAlarm = 6;
  static constexpr Index kRecentRows = 16384;
  static constexpr float kExcessMemory = 1024;
  static constexpr float kStaleSlack = 0.25F;
  static constexpr float kStaleAlarm = 300;
  // What is left of the credit is always less than a ring's rows.
  static constexpr float kMaxCredit = 0x1p24F;

  static std::vector<Index> draw_columns(const float* gain, const float* favour, Index n_columns,
                                         std::uint32_t seed) {
    float all_paid = 0;
    for (Index i = 0; i < n_columns; ++i) all_paid += std::sqrt(gain[i]);
    std::vector<float> priority(n_columns);
    for (Index i = 0; i < n_columns; ++i) {
      const float chance = divide(std::sqrt(gain[i]), all_paid) + favour[i];
      // A NaN would break the order that sorting relies on.
      priority[i] = chance > 0 ? chance / -std::log(draws::uniform(seed, i)) : 0;
    }
    std::vector<Index> columns(n_columns);
    std::iota(columns.begin(), columns.end(), 0);
    const auto end = columns.begin() + std::min(kDrawnColumns, n_columns);
    std::ranges::partial_sort(columns, end, [&](Index a, Index b) {
      return priority[a] != priority[b] ? priority[a] > priority[b] : a < b;
    });
    columns.erase(end, columns.end());
    return columns;
  }

  void test_for_drift(float error) {
    float& count = error_[0];
    float& mean = error_[1];
    float& variance = error_[2];
    float& cusum = cusum_[0];
    float& run = cusum_[1];
    const float shift = error - mean;
    const float excess = count >= 4 ? clip(divide(shift, std::sqrt(variance)), -4, 4) : 0;
    cusum = std::max(cusum + excess - kCusumSlack, 0.F);
    run = cusum > 0 ? run + kPeriod : 0;
    const float rate = 1 / std::min(count + 1, kMemory);
    count += 1;
    mean += rate * shift;
    variance = (1 - rate) * (variance + rate * (shift * shift));
    if (cusum > kCusumAlarm) {
      *n_rows_ = static_cast<std::int32_t>(clip(run, 0, static_cast<float>(*n_rows_)));
      count = mean = variance = cusum = run = 0;
    }
  }

  TreeHead head_;
  float* credit_;
  std::int32_t* n_rows_;
  float* log_l2_;
  float* mean_square_;
  float* error_;
  float* cusum_;
};

}  // namespace jbels
