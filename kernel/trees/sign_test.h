// A sign test of each column against the label, over pairs of recent rows.
#pragma once

#include <vector>

#include "../simd.h"
#include "ring.h"

namespace jbels::sign_test {

constexpr Index kScreenedRows = 1024;
constexpr Index kPairDistance = kPeriod / 2;
constexpr float kByChance = 20;

inline Floats rises(const float* first) {
  const Floats before = load(first);
  const Floats after = load(first + kPairDistance);
  return ones_where(after > before) - ones_where(after < before);
}

inline std::vector<float> evidence(const Ring& ring) {
  const Index n_rows = std::min<Index>(*ring.filled, kScreenedRows) / kPeriod * kPeriod;
  std::vector<Index> slots;
  std::vector<Floats> labels;
  for (Index row = 0; row < n_rows; row += kPeriod) {
    const Index start = (ring.start_of_latest(n_rows) + row) % ring.capacity;
    for (Index i = 0; i < kPairDistance; i += kLanes) {
      slots.push_back(start + i);
      labels.push_back(rises(ring.y + start + i));
    }
  }
  std::vector<float> found(ring.n_columns);
  for (Index column = 0; column < ring.n_columns; ++column) {
    Floats agreements{};
    Floats counts{};
    for (Index i = 0; i < std::ssize(slots); ++i) {
      const Floats agreement = rises(ring.column(column) + slots[i]) * labels[i];
      agreements += agreement;
      counts += abs(agreement);
    }
    const float total = sum(agreements);
    found[column] = std::max(divide(total * total, sum(counts)) - kByChance, 0.F);
  }
  return found;
}

}  // namespace jbels::sign_test
