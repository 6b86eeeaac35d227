"""What is made of a learner's output: decisions, bounds and warnings."""
