// The trees' advantage: the lowest recent loss of the other heads, over that of the best forest.
#pragma once

#include <vector>

#include "votes.h"

namespace jbels {

class Advantage {
 public:
  // `compared` are the heads but the broad ones, of which the first `n_forests` are the forests.
  Advantage(State& state, std::vector<Index> compared, Index n_forests)
      : compared_(std::move(compared)),
        n_forests_(n_forests),
        count_(std::ssize(compared_)),
        sums_(state.array("the trees' losses", {n_forests > 0 ? count_ + 1 : 0})),
        losses_(state.zeros(count_)) {
    require(n_forests == 0 || n_forests < count_, "the spec", "has no head to compare trees with");
  }

  [[nodiscard]] float ratio() const {
    const float best_forest = *std::min_element(sums_, sums_ + n_forests_);
    return (*std::min_element(sums_ + n_forests_, sums_ + count_) + 1) / (best_forest + 1);
  }

  void learn(const Vote& vote, const float* head_losses, float weight) {
    if (n_forests_ == 0) return;
    for (Index i = 0; i < count_; ++i) losses_[i] = head_losses[compared_[i]];
    vote.add_losses(sums_, losses_, count_, weight);
  }

 private:
  std::vector<Index> compared_;
  Index n_forests_;
  Index count_;
  float* sums_;
  float* losses_;
};

}  // namespace jbels
