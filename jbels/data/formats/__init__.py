"""Readers, which turn a file, a pipe or a data frame into a `Table`."""
