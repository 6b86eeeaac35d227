"""Pure building blocks that the learners share."""
