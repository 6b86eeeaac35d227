// The kernel as a custom call of XLA, for `jax.ffi`.
#pragma once

namespace jbels {

// Returns the handler, as the pointer that `jax.ffi.register_ffi_target` wants in a capsule.
void* xla_handler();

}  // namespace jbels
