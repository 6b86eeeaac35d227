// The interface of a family of heads. The twin of heads/__init__.py.
#pragma once

#include <span>
#include <vector>

#include "../state.h"
#include "../tasks.h"

namespace jbels {

// A block has at most so many labelled rows, and so many rows in all.
constexpr Index kBlockLabels = 32;
constexpr Index kBlockRows = 64;

// A row in each form that a head may read, and what the heads predict for it. All are padded.
struct Row {
  Task task;
  float* raw;       // NaN where missing.
  float* z_scores;  // 0 where missing.
  float*
      standardised;  // The trees' scores in regression, then the z-scores with a norm of about 1.
  float* projected;
  float* fourier;
  Matrix predictions;  // By output, then by head.
  float novelty;
};

// The sizes of the forms of a `Row`.
struct InputSizes {
  Index n_standardised;
  Index n_projected;
};

class HeadFamily {
 public:
  HeadFamily() = default;
  HeadFamily(const HeadFamily&) = delete;
  HeadFamily& operator=(const HeadFamily&) = delete;
  virtual ~HeadFamily() = default;

  [[nodiscard]] virtual const char* name() const = 0;
  [[nodiscard]] virtual Index n_heads() const = 0;

  // Each head's memory in rows, if the output's `memory` is to follow this family.
  [[nodiscard]] virtual std::vector<float> memories() const { return {}; }

  // Predicts each row from those before it, as the heads from `first_head` on, and learns those
  // that have a label. A row's arithmetic must not depend on the others in its block.
  virtual void learn(std::span<Row> rows, Index first_head) = 0;

  virtual void write_back() {}
};

}  // namespace jbels
