"""BELS: the ensemble in `learner`, its output layers in `heads`, their `slots` and their `vote`."""
