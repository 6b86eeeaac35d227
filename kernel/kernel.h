// The kernel's interface: KalmanBELS's step on a CPU, in float32.
//
// jbels/learners/kalman defines the learner, and each header here is the twin of the module of the
// same name there. The reasons for the arithmetic are given there, and only those for speed here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace jbels {

enum class Type : std::uint8_t { kFloat32, kInt32, kUint32, kUint8, kBool, kOther };

// A contiguous array in C order, which the caller owns. An absent one has no shape and no data.
struct Buffer {
  void* data = nullptr;
  Type type = Type::kOther;
  std::span<const std::int64_t> shape;
};

// Rows that are each predicted from those before them, and then learned.
struct Rows {
  Buffer x;       // (rows, features)
  Buffer y;       // (rows, 1) class indices, or (rows, targets)
  Buffer weight;  // (rows). It is 0 for a row that is only predicted.
  // For late labels, what was issued for each row: (rows, issued, outputs). If the row was
  // predicted earlier in this call, `issued_at` has that index instead, and else -1.
  Buffer issued;
  Buffer issued_at;
};

// The fields of `jbels.Output`. Those of the other task are absent, and `issued` may be. It may
// also be the same memory as `Rows::issued`.
struct Outputs {
  Buffer prediction;
  Buffer proba;
  Buffer deviation;
  Buffer margins;
  Buffer memory;
  Buffer drift;
  Buffer issued;
};

class Kernel {
 public:
  // `settings` are the numbers of the state's shape, config and spec, and `leaves` its arrays, both
  // in the order of `kalman/kernel.py`. Throws `std::invalid_argument` unless they fit each other
  // and every stored index is in range. At most `max_rows` rows will be given at a time.
  static std::unique_ptr<Kernel> open(std::span<const double> settings,
                                      std::span<const Buffer> leaves, std::ptrdiff_t max_rows);

  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  // Neither method writes to the leaves until a row has had weight.
  virtual void step_rows(const Rows& rows, const Outputs& outputs) = 0;

  // Brings the leaves up to date. Until then, the small ones lag behind the kernel's own copies.
  virtual void write_back() = 0;

  [[nodiscard]] virtual std::vector<std::pair<std::string, double>> seconds_by_part() const = 0;
};

}  // namespace jbels
