// The features from earlier rows, which work in place on a `KeyTable`'s arrays.

#include "features.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include "../features/key_history.h"
#include "../features/sparse_model.h"

namespace nb = nanobind;

namespace jbels {
namespace {

using features::Key;

template <typename T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
template <typename T>
using Matrix = nb::ndarray<T, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

template <typename T>
std::span<T> all_of(const Array<T>& array) {
  return {array.data(), array.size()};
}

template <typename T>
std::span<T> row_of(const Matrix<T>& matrix, std::int64_t row) {
  if (row >= static_cast<std::int64_t>(matrix.shape(0))) throw std::out_of_range("no such row");
  return {matrix.data() + row * matrix.shape(1), matrix.shape(1)};
}

// Keeps the arrays alive. Its calls hold the interpreter's lock, so they never overlap.
template <typename Model>
class Bound {
 public:
  template <typename... Settings>
  Bound(Array<Key> keys, Array<double> stamps, Array<float> values, Array<double> totals,
        Settings... settings)
      : keys_(std::move(keys)),
        stamps_(std::move(stamps)),
        values_(std::move(values)),
        totals_(std::move(totals)),
        model_({all_of(keys_), all_of(stamps_), all_of(values_), all_of(totals_)}, settings...) {}

  // Returns nothing if the table needs more room first.
  std::vector<float> event(const std::vector<Key>& keys, const std::vector<double>& inputs,
                           bool counted) {
    if (inputs.size() != model_.n_inputs()) throw std::invalid_argument("the inputs do not fit");
    if (counted && !model_.takes_event()) return {};
    std::vector<float> out(model_.n_features());
    model_.event(keys, inputs, counted, out.data());
    return out;
  }

  bool label(const std::vector<Key>& keys, const std::vector<double>& y) {
    if (!model_.takes_label(y)) return false;
    model_.label(keys, y);
    return true;
  }

  std::size_t run(const Array<const std::int64_t>& order, const Matrix<const Key>& keys,
                  const Matrix<const double>& inputs, const Matrix<const Key>& label_keys,
                  const Matrix<const double>& y, const Matrix<float>& out, bool counted) {
    if (inputs.shape(1) != model_.n_inputs() || out.shape(1) < model_.n_features()) {
      throw std::invalid_argument("the rows do not fit");
    }
    std::size_t n_done = 0;
    for (const std::int64_t i : all_of(order)) {
      if (i < 0) {
        if (!model_.takes_label(row_of(y, -(i + 1)))) break;
        model_.label(row_of(label_keys, -(i + 1)), row_of(y, -(i + 1)));
      } else {
        if (counted && !model_.takes_event()) break;
        model_.event(row_of(keys, i), row_of(inputs, i), counted, row_of(out, i).data());
      }
      ++n_done;
    }
    return n_done;
  }

 private:
  Array<Key> keys_;
  Array<double> stamps_;
  Array<float> values_;
  Array<double> totals_;
  Model model_;
};

template <typename Model, typename... Settings>
void bind(nb::module_& module, const char* name) {
  // Converting an array would copy it, and the model would then write to the copy.
  const auto array = nb::arg().noconvert();
  nb::class_<Bound<Model>>(module, name)
      .def(nb::init<Array<Key>, Array<double>, Array<float>, Array<double>, Settings...>(), array,
           array, array, array, (static_cast<void>(sizeof(Settings)), nb::arg())...)
      .def("event", &Bound<Model>::event)
      .def("label", &Bound<Model>::label)
      .def("run", &Bound<Model>::run, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), array,
           nb::arg());
}

}  // namespace

void bind_features(nb::module_& module) {
  bind<features::KeyHistory, std::size_t>(module, "KeyHistory");
  bind<features::SparseModel, bool, double, double, double>(module, "SparseModel");
}

}  // namespace jbels
