"""The `jbels` command."""
