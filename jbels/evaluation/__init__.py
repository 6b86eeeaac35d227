"""Test-then-train evaluation, its metrics and the warm-up search."""
