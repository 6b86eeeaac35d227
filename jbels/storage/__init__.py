"""Checkpoints. `docs/checkpoints.md` describes their format."""
