"""The machinery of the tree heads: a `ring` of rows, the `nodes` of trees, and their `splits`."""
