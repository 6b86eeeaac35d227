// Target statistics, for columns with too many categories to one-hot encode.
#pragma once

#include "../draws.h"
#include "../elementary.h"
#include "ring.h"

namespace jbels {

class Statistics {
 public:
  Statistics(State& state, Index n_columns)
      : n_columns_(n_columns),
        n_entries_(state.next_length("the categories' table", 0)),
        by_category_(state.array("the categories' table", {n_entries_, 2})),
        overall_(state.array("the categories' sums", {2})),
        n_categories_(state.array("the counts of categories", {n_columns})) {
    require(n_columns == 0 || n_entries_ > 0, "the categories' table", "is empty");
  }

  [[nodiscard]] float encode(Index column, float hash) const {
    if (!(n_categories_[column] >= kMinCategories)) return 0;
    const float* sums = entry(column, hash);
    return (sums[1] - divide(overall_[1], overall_[0]) * sums[0]) / (sums[0] + kSmoothingRows);
  }

  // `hashes` is (period, columns).
  void learn(const float* hashes, const float* label, const float* weight) {
    // A category is new if its entry was empty before the period, whatever other columns put there.
    for (Index column = 0; column < n_columns_; ++column) {
      std::array<const float*, kPeriod> entries{};
      for (Index i = 0; i < kPeriod; ++i) {
        entries[i] = entry(column, hashes[i * n_columns_ + column]);
        const bool is_new =
            entries[i][0] == 0 && std::count(entries.begin(), entries.begin() + i, entries[i]) == 0;
        n_categories_[column] += is_new && weight[i] > 0 ? 1 : 0;
      }
    }
    std::array<float, 2> added{};
    for (Index i = 0; i < kPeriod; ++i) {
      for (Index column = 0; column < n_columns_; ++column) {
        float* sums = entry(column, hashes[i * n_columns_ + column]);
        sums[0] += weight[i];
        sums[1] += weight[i] * label[i];
      }
      added[0] += weight[i];
      added[1] += weight[i] * label[i];
    }
    overall_[0] += added[0];
    overall_[1] += added[1];
  }

  void halve() {
    for (Index i = 0; i < 2 * n_entries_; ++i) by_category_[i] /= 2;
    overall_[0] /= 2;
    overall_[1] /= 2;
  }

 private:
  static constexpr float kSmoothingRows = 20;
  static constexpr float kMinCategories = 50;

  [[nodiscard]] float* entry(Index column, float hash) const {
    // XLA's conversion saturates.
    const auto whole = static_cast<std::int64_t>(clip(hash, -0x1p31F, 0x1p31F));
    const auto bits = static_cast<std::uint32_t>(std::min<std::int64_t>(whole, INT32_MAX));
    return by_category_ + 2 * (draws::hashed(bits, column) % n_entries_);
  }

  Index n_columns_;
  Index n_entries_;
  float* by_category_;
  float* overall_;
  float* n_categories_;
};

}  // namespace jbels
