"""Holding a command to `sandbox.memory`, `sandbox.processes` and `sandbox.disk`."""
