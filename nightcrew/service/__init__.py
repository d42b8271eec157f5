"""The embedded Temporal server, its supervisor, and the way to speak to a run."""
