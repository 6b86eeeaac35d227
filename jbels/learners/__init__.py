"""The learners, and the functions that serve them all."""
