"""AOS-ELM: the `learner`, its `hidden` layer and `gram` matrix, `concepts` and drift `detector`."""
