// The drift signal for quantities: a fall in the effective memory, that of the leading heads.
#pragma once

#include <cmath>

#include "state.h"

namespace jbels {

class MemoryMonitor {
 public:
  explicit MemoryMonitor(State& state) : level_(state.array("the memory's level")) {}

  // Takes the log memory at a labelled row. True is an alarm.
  bool learn(float log_memory) {
    const bool fell = log_memory < *level_ + std::log(kDriftRatio);
    *level_ = fell ? 0 : *level_ + (log_memory - *level_) / kLevelRows;
    return fell;
  }

 private:
  static constexpr float kDriftRatio = 1.F / 3;
  static constexpr float kLevelRows = 500;

  float* level_;
};

}  // namespace jbels
