// Numbers for each key, in arrays that Python owns. The twin of `jbels/features/key_table.py`.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <vector>

namespace jbels::features {

using Key = std::int64_t;

// Entries lie in the order of their arrival. The index over them is built here, and never stored.
class Table {
 public:
  static constexpr std::size_t kStamps = 3;

  // The first of `totals` counts the entries in use.
  Table(std::span<Key> keys, std::span<double> stamps, std::span<float> values,
        std::span<double> totals)
      : keys_(keys),
        stamps_(stamps),
        values_(values),
        totals_(totals),
        index_(std::bit_ceil(2 * keys.size() + 1), kEmpty) {
    if (keys.empty() || keys.size() > INT32_MAX || stamps.size() != kStamps * keys.size() ||
        values.size() % keys.size() != 0 || totals.empty() || std::isnan(totals[0]) ||
        totals[0] < 0 || totals[0] > static_cast<double>(keys.size())) {
      throw std::invalid_argument("a table of keys is damaged");
    }
    for (; size_ < static_cast<std::size_t>(totals[0]); ++size_) {
      index_[slot_of(keys[size_])] = static_cast<std::int32_t>(size_);
    }
  }

  [[nodiscard]] std::size_t width() const { return values_.size() / keys_.size(); }
  [[nodiscard]] std::size_t room() const { return keys_.size() - size_; }
  [[nodiscard]] std::span<double> totals() const { return totals_; }
  [[nodiscard]] double* stamps(std::int32_t entry) const { return &stamps_[entry * kStamps]; }
  [[nodiscard]] float* values(std::int32_t entry) const { return values_.data() + entry * width(); }

  // Returns a negative number for a key without an entry.
  [[nodiscard]] std::int32_t find(Key key) const { return index_[slot_of(key)]; }

  // Returns the entry of a new key. Python has left its numbers at 0.
  std::int32_t add(Key key) {
    if (room() == 0) throw std::invalid_argument("a table of keys is full");
    const auto entry = static_cast<std::int32_t>(size_);
    index_[slot_of(key)] = entry;
    keys_[size_] = key;
    totals_[0] = static_cast<double>(++size_);
    return entry;
  }

 private:
  static constexpr std::int32_t kEmpty = -1;
  static constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

  [[nodiscard]] std::size_t slot_of(Key key) const {
    const std::size_t mask = index_.size() - 1;
    std::size_t slot = (static_cast<std::uint64_t>(key) * kGoldenRatio >> 32U) & mask;
    while (index_[slot] != kEmpty && keys_[index_[slot]] != key) slot = (slot + 1) & mask;
    return slot;
  }

  std::span<Key> keys_;
  std::span<double> stamps_;
  std::span<float> values_;
  std::span<double> totals_;
  std::vector<std::int32_t> index_;
  std::size_t size_ = 0;
};

}  // namespace jbels::features
