// Checked access to a state's arrays and settings. A checkpoint is outside input, so nothing of
// either is trusted.
#pragma once

#include <cmath>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <vector>

#include "arena.h"
#include "kernel.h"
#include "simd.h"

namespace jbels {

inline void require(bool condition, const char* subject, const char* fault) {
  if (!condition) throw std::invalid_argument(std::string(subject) + " " + fault);
}

constexpr Type type_of(const float* /*unused*/) { return Type::kFloat32; }
constexpr Type type_of(const std::int32_t* /*unused*/) { return Type::kInt32; }
constexpr Type type_of(const std::uint32_t* /*unused*/) { return Type::kUint32; }
constexpr Type type_of(const std::uint8_t* /*unused*/) { return Type::kUint8; }

// Booleans are read as bytes, since a damaged one may be neither 0 nor 1.
template <typename T>
T* checked(const Buffer& buffer, const char* name, std::initializer_list<Index> shape) {
  const Type type = buffer.type == Type::kBool ? Type::kUint8 : buffer.type;
  auto* data = static_cast<T*>(buffer.data);
  require(type == type_of(data), name, "has the wrong type");
  require(std::ranges::equal(shape, buffer.shape), name, "has the wrong shape");
  return data;
}

// A view of rows that are aligned, and padded with zeros to whole vectors.
struct Matrix {
  float* data = nullptr;
  Index stride = 0;

  float* operator[](Index row) const { return data + row * stride; }
  [[nodiscard]] Matrix from(Index row) const { return {.data = (*this)[row], .stride = stride}; }
};

// The data that a state is made for, and the static fields of its config.
struct Shape {
  Index n_features;
  Index n_outputs;
  bool regression;
  Index n_enhancement;
  Index max_linear;
  Index window;
};

// The parts of the learner take their settings and their arrays from this, each in turn. It owns
// their working memory.
class State {
 public:
  static constexpr Index kMaxCount = Index{1} << 30;

  State(std::span<const double> settings, std::span<const Buffer> leaves)
      : settings_(settings), leaves_(leaves) {
    copies_.reserve(leaves.size());
  }

  float number(const char* name, double least, double most) {
    return static_cast<float>(next_setting(name, least, most));
  }

  Index count(const char* name, Index least = 0, Index most = kMaxCount) {
    return static_cast<Index>(
        next_setting(name, static_cast<double>(least), static_cast<double>(most)));
  }

  bool flag(const char* name) { return count(name, 0, 1) == 1; }

  // Reads the length of a tuple, and then each item by `read`.
  template <typename Read>
  auto tuple(const char* name, Index least, Read read) {
    std::vector<decltype(read())> items;
    for (Index left = count(name, least); left > 0; --left) items.push_back(read());
    return items;
  }

  // The length of an axis of the next array.
  [[nodiscard]] Index next_length(const char* name, std::size_t axis) const {
    require(!leaves_.empty() && axis < leaves_[0].shape.size(), name, "has the wrong shape");
    return leaves_[0].shape[axis];
  }

  // The next array, to be used in place.
  template <typename T = float>
  T* array(const char* name, std::initializer_list<Index> shape = {}) {
    require(!leaves_.empty(), name, "is missing");
    T* data = checked<T>(leaves_[0], name, shape);
    leaves_ = leaves_.subspan(1);
    return data;
  }

  // The next array, which must be one whole number within bounds.
  std::int32_t* index(const char* name, Index least, Index most) {
    auto* value = array<std::int32_t>(name);
    require(least <= *value && *value <= most, name, "is out of range");
    return value;
  }

  // A padded copy of the next array, whose rows are its last axis. `write_back` stores it.
  Matrix copy(const char* name, std::initializer_list<Index> shape) {
    float* source = array(name, shape);
    Index n_rows = 1;
    for (const Index* axis = shape.begin(); axis + 1 < shape.end(); ++axis) n_rows *= *axis;
    const Index length = *(shape.end() - 1);
    const Matrix padded = zeros(n_rows, length);
    for (Index i = 0; i < n_rows; ++i) std::copy_n(source + i * length, length, padded[i]);
    copies_.push_back({.source = source, .padded = padded, .n_rows = n_rows, .length = length});
    return padded;
  }

  // Its values are not set.
  Matrix scratch(Index n_rows, Index length) {
    return {.data = arena_.allocate(n_rows * round_up(length)), .stride = round_up(length)};
  }

  Matrix zeros(Index n_rows, Index length) {
    const Matrix matrix = scratch(n_rows, length);
    std::fill_n(matrix.data, std::max(n_rows * matrix.stride, kLanes), 0.F);
    return matrix;
  }

  float* zeros(Index length) { return zeros(1, length).data; }

  void check_all_read() const {
    require(settings_.empty() && leaves_.empty(), "the state", "has more than its spec calls for");
  }

  void write_back() const {
    for (const auto& [source, padded, n_rows, length] : copies_) {
      for (Index i = 0; i < n_rows; ++i) std::copy_n(padded[i], length, source + i * length);
    }
  }

 private:
  struct Copy {
    float* source;
    Matrix padded;
    Index n_rows;
    Index length;
  };

  double next_setting(const char* name, double least, double most) {
    require(!settings_.empty(), name, "is missing");
    const double value = settings_[0];
    require(least <= value && value <= most, name, "is out of range");
    settings_ = settings_.subspan(1);
    return value;
  }

  std::span<const double> settings_;
  std::span<const Buffer> leaves_;
  Arena arena_;
  std::vector<Copy> copies_;
};

// The numbers of `KalmanBELS`, which are leaves of the state.
struct Config {
  explicit Config(State& state)
      : memory_scale(*state.array("memory_scale")),
        ridge(*state.array("ridge")),
        linear_memory_scale(*state.array("linear_memory_scale")),
        linear_ridge(*state.array("linear_ridge")),
        feature_scale(*state.array("feature_scale")),
        vote_rate(*state.array("vote_rate")) {}

  float memory_scale;
  float ridge;
  float linear_memory_scale;
  float linear_ridge;
  float feature_scale;
  float vote_rate;
};

}  // namespace jbels
