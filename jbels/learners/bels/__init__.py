"""BELS: its `learner`, the `heads` in their `slots`, and its `features`, `vote` and `pruning`."""
