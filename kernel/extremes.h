// Tells the true extremes of regression targets from glitches.
#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "elementary.h"
#include "scaler.h"

namespace jbels {

constexpr float kTargetClipSigmas = 30;

class Extremes {
 public:
  Extremes(State& state, Index n_columns, Index n_targets)
      : n_columns_(n_columns),
        n_targets_(n_targets),
        n_suspects_(n_targets > 0 ? kSuspects : 0),
        largest_(state.copy("the largest target", {n_targets}).data),
        distances_(state.copy("the suspects' distances", {n_suspects_, n_targets})),
        z_scores_(state.copy("the suspects' columns", {n_suspects_, n_columns})),
        n_matches_(state.copy("the suspects' matches", {n_suspects_, n_columns})),
        age_(state.copy("the suspects' ages", {n_suspects_}).data),
        tail_(state.copy("the targets' tails", {n_targets, kTail})),
        n_leading_(state.copy("the targets' leading rows", {n_targets}).data) {}

  // `i` is the first target of the vector.
  [[nodiscard]] Floats unit(Index i, Floats deviation) const {
    return max(deviation, load(largest_ + i) / kTargetClipSigmas);
  }

  void count_row(const float* z_scores) {
    for (Index suspect = 0; suspect < n_suspects_ && age_[suspect] > 0; ++suspect) {
      age_[suspect] += 1;
      for (Index i = 0; i < n_columns_; i += kLanes) {
        const Ints match = matches(load(z_scores_[suspect] + i), load(z_scores + i));
        store(n_matches_[suspect] + i, load(n_matches_[suspect] + i) + ones_where(match));
      }
    }
  }

  [[nodiscard]] bool is_credible(Index target, float distance, float deviation,
                                 const float* z_scores) const {
    const float size = std::abs(distance);
    if (size <= std::max(kSpikeSigmas * deviation, kSimilar * largest_[target])) return true;
    if (size <= reach_of_tail(target)) return true;
    std::vector<Index> similar;
    for (Index suspect = 0; suspect < n_suspects_; ++suspect) {
      const float ratio = distances_[suspect][target] / distance;
      if (ratio > 1 / kSimilar && ratio < kSimilar) similar.push_back(suspect);
    }
    const auto n_similar = static_cast<float>(similar.size());
    return size <= kSpikeSigmas * deviation * (n_similar - 1) || is_explained(similar, z_scores);
  }

  // `size` is 0 for a value that is not credible.
  void learn_size(Index target, float size, float in_tail, bool restarted) {
    largest_[target] = restarted ? 0 : std::max(kFading * largest_[target], size);
    float carried = in_tail;
    for (float& kept : std::span(tail_[target], kTail)) {
      const float faded = kFading * kept;
      kept = restarted ? 0 : std::max(faded, carried);
      carried = std::min(faded, carried);
    }
  }

  // Counts a row of a target that has yet to begin, or else forgets. Returns the count before,
  // or 1 if there is none.
  float count_leading_row(Index target, bool is_leading) {
    const float before = n_leading_[target];
    n_leading_[target] = is_leading ? std::min(before + 1, kMaxMomentCount) : 0;
    return std::max(before, 1.F);
  }

  void add_suspect(const float* distances, const float* z_scores) {
    for (Index suspect = n_suspects_ - 1; suspect > 0; --suspect) {
      std::copy_n(distances_[suspect - 1], n_targets_, distances_[suspect]);
      std::copy_n(z_scores_[suspect - 1], n_columns_, z_scores_[suspect]);
      std::copy_n(n_matches_[suspect - 1], n_columns_, n_matches_[suspect]);
      age_[suspect] = age_[suspect - 1];
    }
    std::copy_n(distances, n_targets_, distances_[0]);
    std::copy_n(z_scores, n_columns_, z_scores_[0]);
    std::fill_n(n_matches_[0], n_columns_, 0.F);
    age_[0] = 1;
  }

 private:
  static constexpr Index kSuspects = 32;
  static constexpr Index kTail = 16;
  static constexpr Index kTailRank = 2;
  static constexpr float kMaxLeap = 20;
  static constexpr float kSimilar = 2;
  static constexpr float kMatchSigmas = 0.5F;
  static constexpr float kEvidence = 7;
  static constexpr float kEvidencePerSuspect = 0.25F;
  static constexpr float kFading = 1 - 1 / kMaxMomentCount;

  static Ints matches(Floats a, Floats b) {
    return (a != 0) & (b != 0) & (abs(a - b) < kMatchSigmas);
  }

  [[nodiscard]] float reach_of_tail(Index target) const {
    const float* tail = tail_[target];
    if (tail[kTail - 1] == 0) return kMaxLeap * tail[0];
    const float spread = tail[kTailRank] / tail[kTail - 1];
    return std::min(spread * spread, kMaxLeap) * tail[0];
  }

  [[nodiscard]] bool is_explained(const std::vector<Index>& similar, const float* z_scores) const {
    const auto n = static_cast<float>(similar.size());
    const auto n_used =
        std::count_if(z_scores, z_scores + n_columns_, [](float z) { return z != 0; });
    const float needed =
        kEvidence + kEvidencePerSuspect * n + std::log(std::max(static_cast<float>(n_used), 1.F));
    const auto term = [](Floats a, Floats b) {
      return a * (log(max(a, splat(1e-30F))) - log(max(b, splat(1e-30F))));
    };
    for (Index i = 0; i < n_columns_; i += kLanes) {
      Floats hits{};
      Floats n_matches{};
      Floats age{};
      for (const Index suspect : similar) {
        const Ints match = matches(load(z_scores_[suspect] + i), load(z_scores + i));
        hits += ones_where(match);
        n_matches = max(n_matches, where(match, load(n_matches_[suspect] + i)));
        age = max(age, where(match, splat(age_[suspect])));
      }
      const Floats expected = n * divide(n_matches, age);
      const Floats evidence = term(hits, expected) + term(n - hits, n - expected);
      if (any((hits > expected) & (evidence > needed))) return true;
    }
    return false;
  }

  Index n_columns_;
  Index n_targets_;
  Index n_suspects_;
  float* largest_;
  Matrix distances_;
  Matrix z_scores_;
  Matrix n_matches_;
  float* age_;
  Matrix tail_;
  float* n_leading_;
};

}  // namespace jbels
