// Counts, recency, label means and usual amounts for each key of one column.
// `jbels/features/key_history.py` defines them, and names the parts of an entry.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "table.h"

namespace jbels::features {

class KeyHistory {
 public:
  KeyHistory(Table table, std::size_t n_amounts) : table_(std::move(table)), n_amounts_(n_amounts) {
    if (table_.width() != kAmounts + 2 * n_amounts || table_.totals().size() != kTotals) {
      throw std::invalid_argument("a history is damaged");
    }
  }

  [[nodiscard]] std::size_t n_inputs() const { return 1 + n_amounts_; }
  [[nodiscard]] std::size_t n_features() const { return 2 * kSpans + 5 + 2 * n_amounts_; }
  [[nodiscard]] bool takes_event() const { return table_.room() > 0; }
  [[nodiscard]] static bool takes_label(std::span<const double> /*y*/) { return true; }

  // `inputs` are the event's time and its amounts.
  void event(std::span<const Key> keys, std::span<const double> inputs, bool counted, float* out) {
    std::fill_n(out, n_features(), 0.F);
    if (keys.empty() || keys[0] == 0) return;
    const std::int32_t entry = table_.find(keys[0]);
    if (entry >= 0) describe(entry, inputs, out);
    if (!counted) return;
    total(kReturns) += entry >= 0 ? 1 : 0;
    count(entry >= 0 ? entry : table_.add(keys[0]), inputs);
    total(kEvents) += 1;
  }

  void label(std::span<const Key> keys, std::span<const double> y) {
    if (keys.empty() || keys[0] == 0 || y.empty()) return;
    const std::int32_t entry = table_.find(keys[0]);
    if (entry < 0) return;
    float* values = table_.values(entry);
    double* stamps = table_.stamps(entry);
    const double own = values[kLabelled] > 0 ? std::abs(values[kLatest] - total(kMean)) : 0;
    const double reach = std::max({kReach * total(kSpread), kOwnReach * own, 1.0});
    const double label = total(kLabels) < kFirstLabels || total(kSpread) == 0
                             ? y[0]
                             : std::clamp(y[0], total(kMean) - reach, total(kMean) + reach);
    total(kLabels) += 1;
    const double rate = 1 / std::min(total(kLabels), kMeanMemory);
    total(kMean) += rate * (label - total(kMean));
    total(kSpread) += rate * (std::abs(label - total(kMean)) - total(kSpread));
    const auto fading = faded(total(kEvents) - stamps[kLabelRow]);
    for (std::size_t i = 0; i < kSpans; ++i) {
      values[kWeights + i] = static_cast<float>(fading.at(i) * values[kWeights + i] + 1);
      values[kSums + i] = static_cast<float>(fading.at(i) * values[kSums + i] + label);
    }
    values[kLabelled] += 1;
    follow(values[kLatest], label, values[kLabelled], kLatestMemory);
    follow(values[kRecent], label, values[kLabelled], kRecentMemory);
    values[kUnlabelled] = 0;
    stamps[kLabelRow] = total(kEvents);
  }

 private:
  static constexpr std::size_t kSpans = 5;
  static constexpr std::array<double, kSpans> kHalfLives{32, 320, 3200, 32000, 320000};
  static constexpr double kLatestMemory = 1.5;
  static constexpr double kRecentMemory = 8;
  static constexpr double kUsualMemory = 200;
  static constexpr double kMeanMemory = 100000;
  static constexpr double kFirstLabels = 8;
  static constexpr double kReach = 50;
  static constexpr double kOwnReach = 4;
  static constexpr double kLargest = 1e15;

  enum Total : std::uint8_t { kEvents = 1, kReturns, kLabels, kMean, kSpread, kTotals };
  enum Stamp : std::uint8_t { kEventRow, kLabelRow, kEventTime };
  static constexpr std::size_t kCounts = 0;
  static constexpr std::size_t kWeights = kSpans;
  static constexpr std::size_t kSums = 2 * kSpans;
  static constexpr std::size_t kSeen = 3 * kSpans;
  static constexpr std::size_t kLabelled = kSeen + 1;
  static constexpr std::size_t kUnlabelled = kSeen + 2;
  static constexpr std::size_t kLatest = kSeen + 3;
  static constexpr std::size_t kRecent = kSeen + 4;
  static constexpr std::size_t kAmounts = kSeen + 5;

  [[nodiscard]] double& total(Total which) const { return table_.totals()[which]; }

  static std::array<double, kSpans> faded(double rows) {
    std::array<double, kSpans> factors{};
    for (std::size_t i = 0; i < kSpans; ++i) {
      factors.at(i) = std::exp2(-std::min(rows / kHalfLives.at(i), 64.0));
    }
    return factors;
  }

  static void follow(float& mean, double value, double count, double memory) {
    mean = static_cast<float>(mean + (value - mean) / std::min(count, memory));
  }

  static double amount_of(double input) {
    return static_cast<float>(std::clamp(input, -kLargest, kLargest));
  }

  static double contrast(double value, double usual) {
    const double size = std::abs(value) + std::abs(usual);
    return size > 0 ? (value - usual) / size : 0;
  }

  void describe(std::int32_t entry, std::span<const double> inputs, float* out) const {
    const float* values = table_.values(entry);
    const double* stamps = table_.stamps(entry);
    const auto put = [&](double value) { *out++ = static_cast<float>(value); };
    const double rows = total(kEvents) - stamps[kEventRow];
    const double time = inputs[0] - stamps[kEventTime];
    const auto since_event = faded(rows);
    const auto since_label = faded(total(kEvents) - stamps[kLabelRow]);
    for (std::size_t i = 0; i < kSpans; ++i)
      put(std::log1p(since_event.at(i) * values[kCounts + i]));
    put(1 / (1 + std::log1p(rows) / 8));
    put(std::isfinite(time) ? 1 / (1 + std::log1p(std::abs(time)) / 8) : 0);
    put(std::log1p(static_cast<double>(values[kUnlabelled])));
    for (std::size_t i = 0; i < kSpans; ++i) {
      const double weight = since_label.at(i) * values[kWeights + i];
      put((since_label.at(i) * values[kSums + i] - total(kMean) * weight) / (weight + 1));
    }
    put(values[kLabelled] > 0 ? values[kLatest] - total(kMean) : 0);
    put(values[kLabelled] > 0 ? values[kRecent] - total(kMean) : 0);
    for (std::size_t i = 0; i < n_amounts_; ++i) {
      put(contrast(amount_of(inputs[1 + i]), values[kAmounts + 2 * i]));
      put(contrast(values[kAmounts + 2 * i + 1], values[kAmounts + 2 * i]));
    }
  }

  void count(std::int32_t entry, std::span<const double> inputs) const {
    float* values = table_.values(entry);
    double* stamps = table_.stamps(entry);
    const auto fading = faded(total(kEvents) - stamps[kEventRow]);
    for (std::size_t i = 0; i < kSpans; ++i) {
      values[kCounts + i] = static_cast<float>(fading.at(i) * values[kCounts + i] + 1);
    }
    values[kSeen] += 1;
    values[kUnlabelled] += 1;
    for (std::size_t i = 0; i < n_amounts_; ++i) {
      float& usual = values[kAmounts + 2 * i];
      const double reach = usual == 0 ? kLargest : kReach * std::abs(usual);
      const double amount = std::clamp(amount_of(inputs[1 + i]), -reach, reach);
      follow(usual, amount, values[kSeen], kUsualMemory);
      follow(values[kAmounts + 2 * i + 1], amount, values[kSeen], kRecentMemory);
    }
    stamps[kEventRow] = total(kEvents);
    stamps[kEventTime] = inputs[0];
  }

  Table table_;
  std::size_t n_amounts_;
};

}  // namespace jbels::features
