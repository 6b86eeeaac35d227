"""What holds states and runs a plan: the native kernel, or a compiled JAX program."""
