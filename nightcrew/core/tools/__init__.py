"""The model's tools, as far as they can be decided without I/O."""
