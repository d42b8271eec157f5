"""What the model saw in each call."""
