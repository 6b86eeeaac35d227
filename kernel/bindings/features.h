#pragma once

#include <nanobind/nanobind.h>

namespace jbels {

// Adds the classes `KeyHistory` and `SparseModel`.
void bind_features(nanobind::module_& module);

}  // namespace jbels
