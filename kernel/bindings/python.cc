// The kernel for the runner: it works in place on NumPy's arrays, and without the interpreter's
// lock.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <mutex>
#include <stdexcept>

#include "../kernel.h"
#include "features.h"
#include "xla.h"

namespace nb = nanobind;

namespace jbels {
namespace {

using Array = nb::ndarray<nb::c_contig, nb::device::cpu>;
using ReadOnlyArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

Type type_of(nb::dlpack::dtype dtype) {
  if (dtype == nb::dtype<float>()) return Type::kFloat32;
  if (dtype == nb::dtype<std::int32_t>()) return Type::kInt32;
  if (dtype == nb::dtype<std::uint32_t>()) return Type::kUint32;
  if (dtype == nb::dtype<std::uint8_t>()) return Type::kUint8;
  return dtype == nb::dtype<bool>() ? Type::kBool : Type::kOther;
}

template <typename AnyArray>
Buffer buffer_of(const AnyArray& array) {
  if (!array.is_valid()) return {};
  // The kernel writes to none of the rows.
  void* data = const_cast<void*>(static_cast<const void*>(array.data()));  // NOLINT
  return {.data = data, .type = type_of(array.dtype()), .shape = {array.shape_ptr(), array.ndim()}};
}

// Keeps the arrays of many rows and their outputs, so that a call for a few converts none of them.
class BoundRows {
 public:
  BoundRows(Array x, Array y, Array weight, Array issued_at, Array issued, Array prediction,
            Array proba, Array deviation, Array margins, Array memory, Array drift)
      : arrays_{std::move(x),       std::move(y),          std::move(weight), std::move(issued_at),
                std::move(issued),  std::move(prediction), std::move(proba),  std::move(deviation),
                std::move(margins), std::move(memory),     std::move(drift)} {}

  // The result is valid until the next call.
  std::pair<Rows, Outputs> range(std::int64_t start, std::int64_t stop) {
    std::array<Buffer, kArrays> parts;
    for (std::size_t i = 0; i < kArrays; ++i) {
      Buffer& part = parts.at(i) = buffer_of(arrays_.at(i));
      if (part.data == nullptr) continue;
      if (part.shape.empty() || start < 0 || stop <= start || stop > part.shape[0]) {
        throw std::invalid_argument("the range is not one of the rows");
      }
      const auto row_bytes = static_cast<std::int64_t>(arrays_.at(i).nbytes()) / part.shape[0];
      part.data = static_cast<char*>(part.data) + start * row_bytes;
      shapes_.at(i).assign(part.shape.begin(), part.shape.end());
      shapes_.at(i)[0] = stop - start;
      part.shape = shapes_.at(i);
    }
    const auto& [x, y, weight, issued_at, issued, best, proba, deviation, margins, memory, drift] =
        parts;
    return {{.x = x, .y = y, .weight = weight, .issued = issued, .issued_at = issued_at},
            {.prediction = best,
             .proba = proba,
             .deviation = deviation,
             .margins = margins,
             .memory = memory,
             .drift = drift,
             .issued = issued}};
  }

 private:
  static constexpr std::size_t kArrays = 11;
  std::array<Array, kArrays> arrays_;
  std::array<std::vector<std::int64_t>, kArrays> shapes_;
};

// Keeps a state's arrays alive for the kernel, whose working memory it holds only while open.
class BoundState {
 public:
  BoundState(std::vector<double> settings, std::vector<Array> leaves)
      : settings_(std::move(settings)), leaves_(std::move(leaves)) {}

  void step_rows(const ReadOnlyArray& x, const ReadOnlyArray& y, const ReadOnlyArray& weight,
                 const ReadOnlyArray& issued_at, const Array& issued, const Array& prediction,
                 const Array& proba, const Array& deviation, const Array& margins,
                 const Array& memory, const Array& drift) {
    const nb::gil_scoped_release released;
    const std::scoped_lock lock(in_use_);
    opened().step_rows({.x = buffer_of(x),
                        .y = buffer_of(y),
                        .weight = buffer_of(weight),
                        .issued = issued_at.is_valid() ? buffer_of(issued) : Buffer{},
                        .issued_at = buffer_of(issued_at)},
                       {.prediction = buffer_of(prediction),
                        .proba = buffer_of(proba),
                        .deviation = buffer_of(deviation),
                        .margins = buffer_of(margins),
                        .memory = buffer_of(memory),
                        .drift = buffer_of(drift),
                        .issued = buffer_of(issued)});
  }

  // It keeps the interpreter's lock, since taking that back can cost more than a few rows do.
  void step_range(BoundRows& bound, std::int64_t start, std::int64_t stop) {
    const std::scoped_lock lock(in_use_);
    const auto [rows, outputs] = bound.range(start, stop);
    opened().step_rows(rows, outputs);
  }

  void check() {
    const std::scoped_lock lock(in_use_);
    opened();
  }

  void close() {
    const nb::gil_scoped_release released;
    const std::scoped_lock lock(in_use_);
    if (kernel_) kernel_->write_back();
    kernel_.reset();
  }

  std::vector<std::pair<std::string, double>> seconds_by_part() {
    const std::scoped_lock lock(in_use_);
    return opened().seconds_by_part();
  }

 private:
  Kernel& opened() {
    if (!kernel_) {
      std::vector<Buffer> buffers;
      buffers.reserve(leaves_.size());
      for (const Array& leaf : leaves_) buffers.push_back(buffer_of(leaf));
      kernel_ = Kernel::open(settings_, buffers, PTRDIFF_MAX);
    }
    return *kernel_;
  }

  std::vector<double> settings_;
  std::vector<Array> leaves_;
  std::unique_ptr<Kernel> kernel_;
  std::mutex in_use_;
};

bool has_avx2() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

}  // namespace
}  // namespace jbels

// The build names the module after its instruction set. This extra level expands that name.
#define JBELS_DEFINE_MODULE(name, variable) NB_MODULE(name, variable)

JBELS_DEFINE_MODULE(JBELS_MODULE, module) {  // NOLINT
  using jbels::Array;
  using jbels::BoundRows;
  using jbels::BoundState;
  // A daemon thread may still hold a state when the interpreter exits.
  nb::set_leak_warnings(false);
  // Converting an array would copy it, and the kernel would then write to the copy.
  const auto array = [](const char* name) { return nb::arg(name).noconvert(); };
  const auto optional = [&](const char* name) { return array(name).none() = nb::none(); };
  nb::class_<BoundRows>(module, "BoundRows")
      .def(nb::init<Array, Array, Array, Array, Array, Array, Array, Array, Array, Array, Array>(),
           array("x"), array("y"), array("weight"), array("issued_at"), array("issued"),
           array("prediction"), optional("proba"), optional("deviation"), optional("margins"),
           optional("memory"), optional("drift"));
  nb::class_<BoundState>(module, "BoundState")
      .def(nb::init<std::vector<double>, std::vector<Array>>(), nb::arg("settings"),
           array("leaves"))
      .def("step_rows", &BoundState::step_rows, array("x"), array("y"), array("weight"),
           optional("issued_at"), optional("issued"), optional("prediction"), optional("proba"),
           optional("deviation"), optional("margins"), optional("memory"), optional("drift"),
           "Predict each row and learn it, into the given outputs. With `issued_at`, labels are "
           "late, and `issued` also brings what was issued before this call.")
      .def("step_range", &BoundState::step_range, "Do the same for a range of `BoundRows`.")
      .def("check", &BoundState::check, "Raise `ValueError` unless the state is safe to run.")
      .def("close", &BoundState::close, "Bring the leaves up to date, and free the working memory.")
      .def("seconds_by_part", &BoundState::seconds_by_part, "The time taken since it was closed.");
  jbels::bind_features(module);
  module.def("has_avx2", &jbels::has_avx2);
  module.def("xla_handler", [] { return nb::capsule(jbels::xla_handler()); });
}
