// A linear model over hashed words or ids. `jbels/features/sparse_model.py` defines it.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "table.h"

namespace jbels::features {

class SparseModel {
 public:
  static constexpr std::size_t kMaxWords = 256;

  SparseModel(Table table, bool regression, double prior, double id_weight, double drift)
      : table_(std::move(table)),
        regression_(regression),
        n_outputs_(table_.width() / 2),
        prior_(prior),
        id_weight_(id_weight),
        drift_(drift) {
    if (n_outputs_ == 0 || table_.totals().size() != kSpreads + n_outputs_) {
      throw std::invalid_argument("a sparse model is damaged");
    }
  }

  [[nodiscard]] static std::size_t n_inputs() { return 0; }
  [[nodiscard]] std::size_t n_features() const { return n_outputs_; }
  [[nodiscard]] static bool takes_event() { return true; }
  [[nodiscard]] bool takes_label(std::span<const double> y) const {
    if (table_.room() <= kMaxWords) return false;
    return regression_ ? y.size() == n_outputs_
                       : y.size() == 1 && y[0] < static_cast<double>(n_outputs_);
  }

  void event(std::span<const Key> words, std::span<const double> /*inputs*/, bool /*counted*/,
             float* out) {
    score(words);
    for (std::size_t k = 0; k < n_outputs_; ++k) {
      out[k] = static_cast<float>(regression_ ? scores_[k] : std::sqrt(scores_[k]));
    }
  }

  void label(std::span<const Key> words, std::span<const double> y) {
    score(words);
    const double n_labels = table_.totals()[kLabels] += 1;
    for (Term& term : terms_) {
      if (term.entry < 0) term.entry = table_.add(term.word);
      table_.stamps(term.entry)[kLabelRow] = n_labels;
      table_.stamps(term.entry)[kRows] += 1;
    }
    for (std::size_t k = 0; k < n_outputs_; ++k) {
      const double p = scores_[k];
      const double error = regression_ ? bounded(k, y[k] - p, n_labels)
                                       : (y[0] == static_cast<double>(k) ? 1 : 0) - p;
      const double curvature = regression_ ? 1 : p * (1 - p);
      double variance = 0;
      for (const Term& term : terms_) variance += term.weight * term.weight * variance_of(term, k);
      const double damping = 1 / (1 + curvature * variance);
      for (const Term& term : terms_) {
        float* values = table_.values(term.entry) + 2 * k;
        const double gain = variance_of(term, k) * term.weight;
        values[0] = static_cast<float>(values[0] + gain * damping * error);
        values[1] = static_cast<float>((1 - drift_ * curvature) *
                                       (values[1] + gain * gain * damping * curvature));
      }
    }
  }

 private:
  static constexpr Key kConstant = INT64_MIN;
  static constexpr double kReach = 50;
  static constexpr double kSpreadMemory = 1000;
  static constexpr double kFirstLabels = 8;
  enum Total : std::uint8_t { kLabels = 1, kSpreads };
  enum Stamp : std::uint8_t { kLabelRow, kRows };

  struct Term {
    Key word;
    std::int32_t entry;
    double weight;
  };

  [[nodiscard]] double variance_of(const Term& term, std::size_t k) const {
    return std::max(prior_ - table_.values(term.entry)[2 * k + 1], 0.0);
  }

  [[nodiscard]] double bounded(std::size_t k, double error, double n_labels) const {
    double& spread = table_.totals()[kSpreads + k];
    if (n_labels > kFirstLabels && spread > 0) {
      error = std::clamp(error, -kReach * spread, kReach * spread);
    }
    spread += (std::abs(error) - spread) / std::min(n_labels, kSpreadMemory);
    return error;
  }

  // Leaves the row's terms in `terms_`, and its quantities or probabilities in `scores_`.
  void score(std::span<const Key> words) {
    terms_.assign(1, {.word = kConstant, .entry = table_.find(kConstant), .weight = 1});
    double length = 0;
    for (const Key word : words.first(std::min(words.size(), kMaxWords))) {
      if (word == 0) continue;
      const std::int32_t entry = table_.find(word);
      const double n_rows = entry < 0 ? 0 : table_.stamps(entry)[kRows];
      const double rarity = 1 + std::log((1 + table_.totals()[kLabels]) / (1 + n_rows));
      terms_.push_back({.word = word, .entry = entry, .weight = word < 0 ? id_weight_ : rarity});
      length += word < 0 ? 0 : rarity * rarity;
    }
    scores_.assign(n_outputs_, 0);
    for (Term& term : terms_) {
      if (term.word > 0) term.weight /= std::sqrt(length);
      if (term.entry < 0) continue;
      const float* values = table_.values(term.entry);
      for (std::size_t k = 0; k < n_outputs_; ++k) scores_[k] += term.weight * values[2 * k];
    }
    if (regression_) return;
    const double largest = *std::ranges::max_element(scores_);
    double total = 0;
    for (double& value : scores_) total += value = std::exp(value - largest);
    for (double& value : scores_) value /= total;
  }

  Table table_;
  bool regression_;
  std::size_t n_outputs_;
  double prior_;
  double id_weight_;
  double drift_;
  std::vector<Term> terms_;
  std::vector<double> scores_;
};

}  // namespace jbels::features
