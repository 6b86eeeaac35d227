"""Test-then-train evaluation, its metrics and its report."""
