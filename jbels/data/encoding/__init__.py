"""From the columns of a `Table` to the numbers that a learner takes."""
