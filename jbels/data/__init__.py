"""Streams on the host: arrays, files and generators."""
