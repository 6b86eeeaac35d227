// Random Fourier features, and the projection that bounds their cost. The twin of layers/fourier.py.
#pragma once

#include <cmath>

#include "elementary.h"
#include "state.h"

namespace jbels {

class FourierLayer {
 public:
  static constexpr float kConstant = 0.5F;

  static float frequency(Index node) {
    constexpr std::array kFrequencies{0.5F, 1.F, 2.F, 3.F, 4.F, 6.F};
    return kFrequencies[node % kFrequencies.size()];
  }

  FourierLayer(State& state, const Shape& shape, Index n_inputs, float scale)
      : n_linear_(std::min(n_inputs, shape.max_linear)),
        n_others_(n_inputs - n_linear_),
        n_nodes_(shape.n_enhancement),
        scale_(scale) {
    state.array<std::uint32_t>("the features' seed", {2});
    projection_ = state.copy("the projection", {n_others_, shape.max_linear});
    weights_ = state.copy("the features' weights", {n_linear_, n_nodes_});
    phase_ = state.copy("the features' phase", {n_nodes_}).data;
  }

  void project(const float* z, float* linear) const {
    std::copy_n(z, n_linear_, linear);
    if (n_others_ > 0) add_product(z + n_linear_, n_others_, projection_, linear);
  }

  // The padding of `nodes` is left with other numbers than zeros.
  void features(const float* linear, float* nodes) const {
    std::fill_n(nodes, weights_.stride, 0.F);
    add_product(linear, n_linear_, weights_, nodes);
    const float size = std::sqrt(2 / static_cast<float>(std::max<Index>(n_nodes_, 1)));
    for (Index i = 0; i < n_nodes_; i += kLanes) {
      store(nodes + i, size * cos(fma(splat(scale_), load(nodes + i), load(phase_ + i))));
    }
  }

 private:
  // Adds `x @ matrix` to `out`, with as many independent sums at once as there are to hide the
  // latency of an addition.
  template <Index Vectors = 8>
  static void add_product(const float* x, Index count, Matrix matrix, float* out, Index first = 0) {
    for (; first + Vectors * kLanes <= matrix.stride; first += Vectors * kLanes) {
      std::array<Floats, Vectors> sums{};
      for (Index i = 0; i < count; ++i) {
        for (Index j = 0; j < Vectors; ++j) {
          sums[j] = fma(splat(x[i]), load(matrix[i] + first + j * kLanes), sums[j]);
        }
      }
      for (Index j = 0; j < Vectors; ++j) {
        store(out + first + j * kLanes, load(out + first + j * kLanes) + sums[j]);
      }
    }
    if constexpr (Vectors > 1) add_product<Vectors / 2>(x, count, matrix, out, first);
  }

  Index n_linear_;
  Index n_others_;
  Index n_nodes_;
  float scale_;
  Matrix projection_;
  Matrix weights_;
  float* phase_ = nullptr;
};

}  // namespace jbels
