// The state of the tree heads, and all that changes in it at the end of a period.
#pragma once

#include <numeric>
#include <vector>

#include "categories.h"
#include "relevance.h"
#include "schedule.h"
#include "sign_test.h"

namespace jbels {

// The members are declared, and so read, in the order of the state's leaves.
struct Forests {
  Forests(State& state, const Shape& shape, const std::vector<TreeHead>& heads,
          Index hashed_columns)
      : n_hashes(hashed_columns),
        ring(state, shape.n_features, shape.regression ? shape.n_outputs : 1),
        forests(for_each<Forest>(heads,
                                 [&](TreeHead head) {
                                   return Forest(state, head.n_trees, head.depth, shape.n_outputs,
                                                 ring);
                                 })),
        schedules(for_each<Schedule>(heads, [&](TreeHead head) { return Schedule(state, head); })),
        statistics(state, n_hashes),
        hashes(state.array("the period's categories", {kPeriod, n_hashes})),
        relevance(state, shape.n_features),
        activity(state.array("the columns' activity", {shape.n_features})),
        advantage(state.array("the trees' advantage")),
        n_periods(state.index("the count of periods", 0, INT32_MAX)),
        seed(*state.array<std::uint32_t>("the trees' seed")) {}

  void end_period(const Loss& loss) {
    *n_periods += *n_periods < INT32_MAX ? 1 : 0;
    const float n_active = learn_activity();
    const float trust = clip((*advantage - kNoTrust) / (kFullTrust - kNoTrust), 0, 1);
    relevance.learn(forests[0], ring, loss, activity, *n_periods, trust);

    float effort = std::min(1.F, kMaxOutputs / static_cast<float>(loss.size()));
    effort *= std::min(1.F, kMaxColumns / (n_active + 1));
    for (const float behind : kBehind) effort *= *advantage < behind ? 0.25F : 1;
    std::vector<float> errors(forests.size());
    for (Index i = 0; i < std::ssize(forests); ++i) {
      errors[i] = schedules[i].review(forests[i], ring, loss, effort);
    }
    schedules[0].compare(errors.front() - errors.back());
    const std::vector<float> favour = favour_of_columns(n_active);
    for (Index i = 0; i < std::ssize(forests); ++i) {
      schedules[i].spend(forests[i], ring, loss, favour.data(), draws::hashed(seed, i));
    }
    if (n_hashes == 0) return;
    const Index start = ring.start_of_latest(kPeriod);
    statistics.learn(hashes, ring.y + start, ring.weight + start);
    if (*n_periods % kHalfLife == 0) statistics.halve();
  }

  Index n_hashes;
  Ring ring;
  std::vector<Forest> forests;
  std::vector<Schedule> schedules;
  Statistics statistics;
  float* hashes;
  Relevance relevance;
  float* activity;
  float* advantage;
  std::int32_t* n_periods;
  std::uint32_t seed;

 private:
  static constexpr Index kHalfLife = 2048;
  static constexpr std::int32_t kActivityMemory = 512;
  static constexpr float kNoTrust = 0.8F;
  static constexpr float kFullTrust = 0.95F;
  static constexpr std::array kBehind{0.75F, 0.55F};
  static constexpr float kMaxOutputs = 32;
  static constexpr float kMaxColumns = 256;

  template <typename Part, typename Read>
  static std::vector<Part> for_each(const std::vector<TreeHead>& heads, Read read) {
    std::vector<Part> parts;
    parts.reserve(heads.size());
    for (const TreeHead head : heads) parts.push_back(read(head));
    return parts;
  }

  [[nodiscard]] std::vector<float> favour_of_columns(float n_active) const {
    std::vector<float> favour(ring.n_columns);
    const auto add_shares = [&](const std::vector<float>& parts) {
      const float total = std::accumulate(parts.begin(), parts.end(), 0.F);
      for (Index i = 0; i < ring.n_columns; ++i) favour[i] += 0.5F * divide(parts[i], total);
    };
    std::vector<float> changing(ring.n_columns);
    for (Index i = 0; i < ring.n_columns; ++i) changing[i] = std::sqrt(activity[i]);
    add_shares(changing);
    if (n_active > kMaxColumns) add_shares(sign_test::evidence(ring));
    return favour;
  }

  // Returns the number of columns that have ever changed.
  [[nodiscard]] float learn_activity() const {
    const auto memory = static_cast<float>(std::min(*n_periods, kActivityMemory));
    const Index start = ring.start_of_latest(kPeriod);
    float n_active = 0;
    for (Index column = 0; column < ring.n_columns; ++column) {
      const float* x = ring.column(column) + start;
      int n_changes = 0;
      for (Index i = 1; i < kPeriod; ++i) n_changes += x[i] != x[i - 1] ? 1 : 0;
      const float changes = static_cast<float>(n_changes) / (kPeriod - 1);
      activity[column] += (changes - activity[column]) / memory;
      n_active += activity[column] > 0 ? 1 : 0;
    }
    return n_active;
  }
};

}  // namespace jbels
