"""The one way from rows and labels to a learner, and back to answers."""
