"""The stateful side of a learner: one `Runner`, which every entry point uses."""
