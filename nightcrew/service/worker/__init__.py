"""A worker's options, log, health checks and telemetry."""
