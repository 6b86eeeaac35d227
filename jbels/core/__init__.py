"""Types and small JAX helpers that every other folder builds on."""
