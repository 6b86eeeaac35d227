// Working memory that is all freed at once.
//
// Inside a user's `lax.scan` the kernel is opened for every row, with about 150 arrays. So arrays
// are cut from large blocks, and a thread keeps one block for its next arena.
#pragma once

#include <memory>
#include <vector>

#include "simd.h"

namespace jbels {

class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  ~Arena() {
    if (!blocks_.empty()) spare_block() = std::move(blocks_.front());
  }

  // Returns whole vectors, at least one, whose values are not set.
  float* allocate(Index n_floats) {
    const Index count = std::max<Index>(round_up(n_floats) / kLanes, 1);
    if (count > kMaxShared) return start_of(large_.emplace_back(new_block(count)));
    if (blocks_.empty() || used_ + count > kBlockVectors) {
      blocks_.push_back(spare_block() ? std::move(spare_block()) : new_block(kBlockVectors));
      used_ = 0;
    }
    used_ += count;
    return start_of(blocks_.back()) + (used_ - count) * kLanes;
  }

 private:
  struct alignas(Floats) Aligned {
    std::array<float, kLanes> lanes;
  };
  using Block = std::unique_ptr<Aligned[]>;  // NOLINT(modernize-avoid-c-arrays)

  static constexpr Index kBlockVectors = (Index{1} << 18) / kLanes;
#ifdef __SANITIZE_ADDRESS__
  // The sanitizer sees an access past an array only if the array has an allocation of its own.
  static constexpr Index kMaxShared = 0;
#else
  static constexpr Index kMaxShared = kBlockVectors / 4;
#endif

  static Block new_block(Index count) { return Block(new Aligned[count]); }  // NOLINT
  static float* start_of(const Block& block) { return reinterpret_cast<float*>(block.get()); }

  static Block& spare_block() {
    thread_local Block block;
    return block;
  }

  std::vector<Block> blocks_;
  std::vector<Block> large_;
  Index used_ = 0;
};

}  // namespace jbels
