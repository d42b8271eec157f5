"""A run as a tree of tasks, turns and steps, and its export to OpenTelemetry."""
