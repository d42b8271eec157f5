"""Turning events into state. `run.apply` is the entry."""
