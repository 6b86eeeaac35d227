// Random Fourier features, and the projection that bounds their cost. The twin of
// layers/fourier.py.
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

  // Both take `n_rows` rows.
  void project(Matrix z, Index n_rows, Matrix linear) const {
    for (Index row = 0; row < n_rows; ++row) std::copy_n(z[row], n_linear_, linear[row]);
    const Matrix others{.data = z.data + n_linear_, .stride = z.stride};
    if (n_others_ > 0) add_product(others, n_rows, n_others_, projection_, linear);
  }

  // The padding of `nodes` is left with other numbers than zeros.
  void features(Matrix linear, Index n_rows, Matrix nodes) const {
    std::fill_n(nodes.data, n_rows * nodes.stride, 0.F);
    add_product(linear, n_rows, n_linear_, weights_, nodes);
    const float size = std::sqrt(2 / static_cast<float>(std::max<Index>(n_nodes_, 1)));
    for (Index row = 0; row < n_rows; ++row) {
      for (Index i = 0; i < n_nodes_; i += kLanes) {
        const Floats angle = fma(splat(scale_), load(nodes[row] + i), load(phase_ + i));
        store(nodes[row] + i, size * cos(angle));
      }
    }
  }

 private:
  // Adds `x @ matrix` to `out`. Three rows share each read of the matrix, which may be large.
  static void add_product(Matrix x, Index n_rows, Index count, Matrix matrix, Matrix out) {
    Index row = 0;
    for (; row + 3 <= n_rows; row += 3) add_rows<3, 4>(x.from(row), count, matrix, out.from(row));
    for (; row < n_rows; ++row) add_rows<1, 8>(x.from(row), count, matrix, out.from(row));
  }

  template <Index Rows, Index Vectors>
  static void add_rows(Matrix x, Index count, Matrix matrix, Matrix out, Index first = 0) {
    for (; first + Vectors * kLanes <= matrix.stride; first += Vectors * kLanes) {
      std::array<Floats, Rows * Vectors> sums{};
      for (Index i = 0; i < count; ++i) {
#pragma GCC unroll 12
        for (Index k = 0; k < Rows * Vectors; ++k) {
          const Floats weights = load(matrix[i] + first + k / Rows * kLanes);
          sums[k] = fma(splat(x[k % Rows][i]), weights, sums[k]);
        }
      }
#pragma GCC unroll 12
      for (Index k = 0; k < Rows * Vectors; ++k) {
        float* to = out[k % Rows] + first + k / Rows * kLanes;
        store(to, load(to) + sums[k]);
      }
    }
    if constexpr (Vectors > 1) add_rows<Rows, Vectors / 2>(x, count, matrix, out, first);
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
