#pragma once

#include <nanobind/nanobind.h>

namespace jbels {

// Adds the classes `KeyHistory` and `WordModel`.
void bind_features(nanobind::module_& module);

}  // namespace jbels
