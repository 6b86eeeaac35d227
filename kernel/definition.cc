// Joins the scaler, the heads and the combiner. Rows go through each part in turn, in blocks.

#include <chrono>
#include <numeric>

#include "advantage.h"
#include "combiner.h"
#include "drift.h"
#include "fourier.h"
#include "heads/boosted.h"
#include "heads/broad.h"
#include "heads/logistic.h"
#include "heads/neighbours.h"
#include "intervals.h"
#include "kernel.h"
#include "monitors.h"
#include "screening.h"
#include "skew.h"

namespace jbels {
namespace {

constexpr float kScoreWeight = 0.55F;

// The kinds of family after the trees, as `kalman/kernel.py` numbers them.
enum Kind : std::uint8_t { kBroad, kLogistic, kNeighbours, kKinds };

// The buffers of one call, checked.
struct Call {
  Call(const Shape& shape, Index n_issued, const Rows& rows, const Outputs& outputs) {
    require(rows.x.shape.size() == 2, "x", "has the wrong shape");
    const Index n = n_rows = rows.x.shape[0];
    const Index n_outputs = shape.n_outputs;
    x = checked<float>(rows.x, "x", {n, shape.n_features});
    y = checked<float>(rows.y, "y", {n, shape.regression ? n_outputs : 1});
    weight = checked<float>(rows.weight, "weight", {n});
    if (!rows.issued.shape.empty()) {
      given_issued = checked<float>(rows.issued, "issued", {n, n_issued, n_outputs});
    }
    if (!outputs.issued.shape.empty()) {
      issued = checked<float>(outputs.issued, "issued", {n, n_issued, n_outputs});
    }
    if (!rows.issued_at.shape.empty()) {
      require(issued != nullptr, "issued_at", "needs the output issued");
      issued_at = checked<std::int32_t>(rows.issued_at, "issued_at", {n});
    }
    if (shape.regression) {
      prediction = checked<float>(outputs.prediction, "prediction", {n, n_outputs});
      deviation = checked<float>(outputs.deviation, "deviation", {n, n_outputs});
      margins = checked<float>(outputs.margins, "margins", {n, Intervals::kLevels, n_outputs});
    } else {
      best_class = checked<std::int32_t>(outputs.prediction, "prediction", {n});
      prediction = checked<float>(outputs.proba, "proba", {n, n_outputs});
    }
    memory = checked<float>(outputs.memory, "memory", {n});
    drift = checked<std::uint8_t>(outputs.drift, "drift", {n});
  }

  Index n_rows = 0;
  const float* x = nullptr;
  const float* y = nullptr;
  const float* weight = nullptr;
  const float* given_issued = nullptr;
  const std::int32_t* issued_at = nullptr;
  float* prediction = nullptr;  // Probabilities, or quantities.
  std::int32_t* best_class = nullptr;
  float* deviation = nullptr;
  float* margins = nullptr;
  float* memory = nullptr;
  std::uint8_t* drift = nullptr;
  float* issued = nullptr;
};

// Adds the time since its last lap to a part's total.
class Stopwatch {
 public:
  void start() { last_ = std::chrono::steady_clock::now(); }

  void lap(const char* part) {
    const auto before = last_;
    start();
    auto found = std::ranges::find(totals_, part, &Total::first);
    if (found == totals_.end()) found = totals_.emplace(found, part, 0);
    found->second += std::chrono::duration<double>(last_ - before).count();
  }

  [[nodiscard]] std::vector<std::pair<std::string, double>> totals() const {
    return {totals_.begin(), totals_.end()};
  }

 private:
  using Total = std::pair<const char*, double>;
  std::chrono::steady_clock::time_point last_;
  std::vector<Total> totals_;
};

// The members are declared, and so read, in the order of the state's leaves.
class KalmanBELS final : public Kernel {
 public:
  KalmanBELS(std::span<const double> settings, std::span<const Buffer> leaves, Index max_rows)
      : state_(settings, leaves),
        shape_(read_shape(state_)),
        max_rows_(std::clamp<Index>(max_rows, 1, kBlockRows)),
        hash_columns_(state_.tuple(
            "the hashed columns", 0,
            [&] { return state_.count("a hashed column", 0, shape_.n_features - 1); })),
        has_trees_(state_.flag("the trees")),
        n_scores_(has_trees_ && shape_.regression ? shape_.n_outputs : 0),
        sizes_{.n_standardised = n_scores_ + shape_.n_features,
               .n_projected = std::min(n_scores_ + shape_.n_features, shape_.max_linear)},
        config_(state_),
        scaler_(state_, shape_.n_features),
        log_moments_(state_, shape_.n_features),
        fourier_(state_, shape_, sizes_.n_standardised, config_.feature_scale),
        trees_(has_trees_ ? std::make_unique<TreeHeads>(state_, shape_, hash_columns_, max_rows_)
                          : nullptr),
        families_(state_.tuple("the families", 1, [&] { return read_family(); })),
        memories_(memories_of_heads()),
        combiner_(state_, shape_, config_.vote_rate, memories_),
        labels_(state_, shape_),
        monitor_(state_),
        drift_tests_(state_, shape_.regression ? 0 : shape_.n_outputs),
        intervals_(state_, shape_.n_features, n_targets()),
        was_negative_(state_.array<std::uint8_t>("the targets' signs", {n_targets()})),
        advantage_(state_, compared_heads(), n_forests()),
        n_issued_(combiner_.n_base() + (shape_.regression ? 3 : 0)),
        is_number_(state_.zeros(shape_.n_features)),
        weighted_(state_.zeros(max_rows_, sizes_.n_standardised)),
        projected_(state_.zeros(max_rows_, sizes_.n_projected)),
        nodes_(state_.zeros(max_rows_, shape_.n_enhancement)),
        prediction_(state_.zeros(shape_.n_outputs)),
        mean_of_heads_(state_.zeros(shape_.n_outputs)),
        late_(state_.zeros(shape_.n_outputs, combiner_.n_base())),
        late_in_units_(state_.zeros(n_issued_ * shape_.n_outputs)) {
    state_.check_all_read();

    std::fill_n(is_number_, shape_.n_features, 1.F);
    for (const Index column : hash_columns_) is_number_[column] = 0;
    for (Index i = 0; i < max_rows_; ++i) {
      block_.push_back({.task = Task(state_, shape_),
                        .raw = state_.zeros(shape_.n_features),
                        .z_scores = state_.zeros(shape_.n_features),
                        .standardised = state_.zeros(sizes_.n_standardised),
                        .projected = projected_[i],
                        .fourier = nodes_[i],
                        .predictions = state_.zeros(shape_.n_outputs, combiner_.n_base()),
                        .novelty = 0});
    }
  }

  void step_rows(const Rows& rows, const Outputs& outputs) override {
    [[maybe_unused]] const FlushSubnormals flushing;
    const Call call(shape_, n_issued_, rows, outputs);
    stopwatch_.start();
    for (Index first = 0; first < call.n_rows;) first += step_block(call, first);
  }

  void write_back() override {
    if (!has_learned_) return;
    [[maybe_unused]] const FlushSubnormals flushing;
    for (const auto& family : families_) family->write_back();
    combiner_.write_back();
    state_.write_back();
  }

  [[nodiscard]] std::vector<std::pair<std::string, double>> seconds_by_part() const override {
    return stopwatch_.totals();
  }

 private:
  static Shape read_shape(State& state) {
    return {.n_features = state.count("the number of features", 1),
            .n_outputs = state.count("the number of outputs", 1),
            .regression = state.flag("the task"),
            .n_enhancement = state.count("n_enhancement"),
            .max_linear = state.count("max_linear", 1),
            .window = state.count("window", 1)};
  }

  std::unique_ptr<HeadFamily> read_family() {
    switch (state_.count("a family's kind", 0, kKinds - 1)) {
      case kBroad:
        return std::make_unique<BroadHeads>(state_, shape_, config_, sizes_, max_rows_);
      case kLogistic:
        return std::make_unique<LogisticHeads>(state_, shape_, config_, sizes_);
      default:
        return std::make_unique<NeighbourHeads>(state_, shape_, sizes_);
    }
  }

  [[nodiscard]] Index n_targets() const { return shape_.regression ? shape_.n_outputs : 0; }
  [[nodiscard]] Index n_forests() const { return has_trees_ ? trees_->n_heads() : 0; }

  // All but the broad heads, which alone declare memories.
  [[nodiscard]] std::vector<Index> compared_heads() const {
    std::vector<Index> compared(n_forests());
    std::iota(compared.begin(), compared.end(), 0);
    Index head = n_forests();
    for (const auto& family : families_) {
      const bool is_compared = family->memories().empty();
      for (const Index end = head + family->n_heads(); head < end; ++head) {
        if (is_compared) compared.push_back(head);
      }
    }
    return compared;
  }

  // 0 for the heads that declare none.
  [[nodiscard]] std::vector<float> memories_of_heads() const {
    std::vector<float> memories(n_forests());
    for (const auto& family : families_) {
      std::vector<float> declared = family->memories();
      declared.resize(family->n_heads());
      memories.insert(memories.end(), declared.begin(), declared.end());
    }
    return memories;
  }

  // Takes the rows from `first` on, up to the end of a block or of the trees' period. Returns how
  // many those were.
  Index step_block(const Call& call, Index first) {
    Index n_rows = 0;
    Index n_labels = 0;
    Index left_in_period = has_trees_ ? trees_->rows_left_in_period() : 1;
    while (n_rows < std::min(max_rows_, call.n_rows - first) && n_labels < kBlockLabels &&
           left_in_period > 0) {
      Row& row = block_[n_rows];
      read_row(call, first + n_rows++, row);
      n_labels += row.task.labelled() ? 1 : 0;
      left_in_period -= has_trees_ && trees_->stores(row.task) ? 1 : 0;
    }
    const std::span<Row> rows(block_.data(), n_rows);
    stopwatch_.lap("scaler");

    if (has_trees_) {
      trees_->predict_and_store(rows);
      stopwatch_.lap("trees predict");
    }
    set_inputs(rows);
    stopwatch_.lap("Fourier features");
    Index first_head = n_forests();
    for (const auto& family : families_) {
      family->learn(rows, first_head);
      first_head += family->n_heads();
      stopwatch_.lap(family->name());
    }
    float advantage = 0;
    for (Index i = 0; i < n_rows; ++i) {
      if (left_in_period == 0 && i == n_rows - 1) advantage = advantage_.ratio();
      combine(call, first + i, rows[i]);
    }
    stopwatch_.lap("combiner");
    if (left_in_period == 0) {
      trees_->end_period(rows.back().task);
      trees_->set_advantage(advantage);
      stopwatch_.lap("trees grow");
    }
    return n_rows;
  }

  // Screens a row and standardises it, and lets the scalers learn it.
  void read_row(const Call& call, Index index, Row& row) {
    const float* y = call.y + index * (shape_.regression ? shape_.n_outputs : 1);
    const auto [weight, label_weight] =
        screen(shape_, call.x + index * shape_.n_features, y, call.weight[index], row.raw);
    row.novelty = 0;
    has_learned_ = has_learned_ || weight > 0;
    Floats n_varied{};
    for (Index i = 0; i < shape_.n_features; i += kLanes) {
      const Ints missing = is_missing(load(row.raw + i));
      const Floats x = where(~missing & (load(is_number_ + i) > 0), load(row.raw + i));
      const Floats deviation = scaler_.deviation(i);
      const Ints is_spike = scaler_.spikes(i, x);
      const Floats z = where(~is_spike, standardise(x, scaler_.mean(i), deviation));
      store(row.z_scores + i, where(~missing, log_moments_.blend(i, x, deviation, z)));
      n_varied += ones_where(deviation > 0);
      if (weight > 0) {
        scaler_.learn(i, x, deviation, is_spike);
        log_moments_.learn(i, x);
      }
    }
    labels_.observe(y, label_weight, row.z_scores, row.task);
    const float factor = 1 / std::sqrt(std::max(sum(n_varied), 1.F));
    for (Index i = 0; i < shape_.n_features; ++i) {
      row.standardised[n_scores_ + i] = factor * row.z_scores[i];
    }
  }

  // Completes the forms of the rows that follow from the trees.
  void set_inputs(std::span<const Row> rows) {
    for (Index index = 0; index < std::ssize(rows); ++index) {
      const Row& row = rows[index];
      for (Index i = 0; i < n_scores_; ++i) {
        const float score = row.task.standardise(i, finite_or_zero(row.predictions[i][0]));
        row.standardised[i] = kScoreWeight * score;
      }
      std::copy_n(row.standardised, sizes_.n_standardised, weighted_[index]);
      if (!has_trees_) continue;
      const float* excess = trees_->excess_relevance();
      float* columns = weighted_[index] + n_scores_;
      for (Index i = 0; i < shape_.n_features; ++i) columns[i] *= 1 + excess[i];
    }
    fourier_.project(weighted_, std::ssize(rows), projected_);
    fourier_.features(projected_, std::ssize(rows), nodes_);
  }

  // Writes a row's outputs, and lets all that comes after the heads learn its label.
  void combine(const Call& call, Index index, const Row& row) {
    const Task& task = row.task;
    const Index n_outputs = shape_.n_outputs;
    const Matrix base = row.predictions;
    for (Index i = 0; i < n_outputs; ++i) {
      for (Index j = 0; j < std::ssize(memories_); j += kLanes) {
        Floats values = where(abs(load(base[i] + j)) < kInfinity, load(base[i] + j));
        if (shape_.regression) {
          values = clip(divide(values, splat(task.deviation[i])), -2 * kTargetClipSigmas,
                        2 * kTargetClipSigmas);
        }
        store(base[i] + j, values);
      }
    }
    combiner_.predict(task, base, prediction_);
    const float log_memory = combiner_.log_memory();
    call.memory[index] = std::exp(log_memory);
    const bool late = task.labelled() && recall(call, index, task);
    float* issued = call.issued != nullptr ? call.issued + index * n_issued_ * n_outputs : nullptr;
    for (Index j = 0; issued != nullptr && j < combiner_.n_base(); ++j) {
      for (Index i = 0; i < n_outputs; ++i)
        issued[j * n_outputs + i] = task.to_output(i, base[i][j]);
    }

    bool alarm = false;
    if (shape_.regression) {
      intervals_.set_row(row.z_scores);
      for (Index i = 0; i < n_outputs; ++i) finish_quantity(call, index, row, i, late, issued);
      alarm = task.labelled() && monitor_.learn(log_memory);
    } else {
      std::copy_n(prediction_, n_outputs, call.prediction + index * n_outputs);
      const Index best = std::max_element(prediction_, prediction_ + n_outputs) - prediction_;
      call.best_class[index] = static_cast<std::int32_t>(best);
      alarm = task.labelled() && test_for_drift(task, base);
    }
    call.drift[index] = alarm ? 1 : 0;
    if (!task.labelled() || (shape_.regression && heads_agreed(task, base, late))) return;
    combiner_.learn(task, late ? late_ : base, late);
    advantage_.learn(combiner_.last_vote(), combiner_.row_losses(), task.weight);
  }

  bool test_for_drift(const Task& task, Matrix base) {
    for (Index i = 0; i < shape_.n_outputs; ++i) {
      mean_of_heads_[i] = combiner_.mean_of_heads(base[i]);
    }
    const float voted = base[task.label][combiner_.place_of_last_vote()];
    return drift_tests_.learn(task, prediction_, voted, mean_of_heads_);
  }

  // Tells whether all heads issued the same quantities, as they do until the targets have varied.
  [[nodiscard]] bool heads_agreed(const Task& task, Matrix base, bool late) const {
    for (Index i = 0; i < shape_.n_outputs; ++i) {
      const auto issued = [&](Index head) {
        return late ? late_in_units_[head * shape_.n_outputs + i]
                    : task.to_output(i, base[i][head]);
      };
      for (Index head = 1; head < std::ssize(memories_); ++head) {
        if (issued(head) != issued(0)) return false;
      }
    }
    return true;
  }

  // If the row was predicted earlier, sets `late_` and `late_in_units_` to what was issued then.
  bool recall(const Call& call, Index index, const Task& task) {
    const Index size = n_issued_ * shape_.n_outputs;
    const Index earlier = call.issued_at != nullptr ? call.issued_at[index] : -1;
    const bool in_this_call = earlier >= 0 && earlier < index;
    if (!in_this_call && call.given_issued == nullptr) return false;
    const float* issued =
        in_this_call ? call.issued + earlier * size : call.given_issued + index * size;
    constexpr float kLargest = std::numeric_limits<float>::max();
    std::copy_n(issued, size, late_in_units_);
    for (Index i = 0; i < size; i += kLanes) {
      const Floats values = load(late_in_units_ + i);
      store(late_in_units_ + i, where(abs(values) <= kInfinity, clip(values, -kLargest, kLargest)));
    }
    for (Index i = 0; i < shape_.n_outputs; ++i) {
      for (Index j = 0; j < combiner_.n_base(); ++j) {
        late_[i][j] = task.from_output(i, late_in_units_[j * shape_.n_outputs + i]);
      }
    }
    return true;
  }

  // Writes one target's prediction and intervals, and lets the intervals learn.
  void finish_quantity(const Call& call, Index index, const Row& row, Index target, bool late,
                       float* issued) {
    const Task& task = row.task;
    const Index n_targets = shape_.n_outputs;
    const float floor = was_negative_[target] != 0 ? -kInfinity : 0;
    const float y = call.y[index * n_targets + target];
    if (task.has_label && y < 0) was_negative_[target] = 1;
    const float unit = task.deviation[target];
    const float prediction = std::max(task.to_output(target, prediction_[target]), floor);
    const float deviation = (unit > 0 ? unit * combiner_.expected_error()[target] : 1) *
                            std::sqrt(1 + finite_or_zero(row.novelty));
    // After the base predictions come the prediction, and its deviation before and after the row's
    // factor.
    const auto entry = [&](Index i) { return (combiner_.n_base() + i) * n_targets + target; };
    const auto as_issued = [&](Index i, float now) {
      return late ? late_in_units_[entry(i)] : now;
    };
    const float z_score =
        clip(divide(as_issued(0, prediction) - task.mean[target], unit), -kClipSigmas, kClipSigmas);
    const float total = intervals_.sum_of_weights(target, z_score);
    const float for_row = deviation * Intervals::factor(total);
    float* margins = call.margins + index * Intervals::kLevels * n_targets;
    call.prediction[index * n_targets + target] = prediction;
    call.deviation[index * n_targets + target] = intervals_.set_margins(target, for_row, margins);
    const float informed = combiner_.has_errors() ? deviation : 0;
    if (issued != nullptr) {
      issued[entry(0)] = prediction;
      issued[entry(1)] = informed;
      issued[entry(2)] = for_row;
    }
    if (!task.labelled() || !Intervals::is_telling(as_issued(1, informed), deviation)) return;
    const float error = y - as_issued(0, prediction);
    intervals_.learn_row_factor(target, z_score, total, error, as_issued(1, deviation));
    if (Intervals::is_telling(as_issued(2, for_row), for_row)) {
      intervals_.track_levels(target, error, as_issued(2, for_row));
    }
  }

  State state_;
  Shape shape_;
  Index max_rows_;
  std::vector<Index> hash_columns_;
  bool has_trees_;
  Index n_scores_;
  InputSizes sizes_;
  Config config_;
  Scaler scaler_;
  LogMoments log_moments_;
  FourierLayer fourier_;
  std::unique_ptr<TreeHeads> trees_;
  std::vector<std::unique_ptr<HeadFamily>> families_;
  std::vector<float> memories_;
  Combiner combiner_;
  Labels labels_;
  MemoryMonitor monitor_;
  DriftTests drift_tests_;
  Intervals intervals_;
  std::uint8_t* was_negative_;
  Advantage advantage_;

  bool has_learned_ = false;
  Index n_issued_;
  float* is_number_;  // 0 for the columns that hold hashes.
  std::vector<Row> block_;
  Matrix weighted_;
  Matrix projected_;
  Matrix nodes_;
  // For the row at hand:
  float* prediction_;
  float* mean_of_heads_;
  Matrix late_;
  float* late_in_units_;
  Stopwatch stopwatch_;
};

}  // namespace

std::unique_ptr<Kernel> Kernel::open(std::span<const double> settings,
                                     std::span<const Buffer> leaves, std::ptrdiff_t max_rows) {
  [[maybe_unused]] const FlushSubnormals flushing;
  return std::make_unique<KalmanBELS>(settings, leaves, max_rows);
}

}  // namespace jbels
