"""Running the model's tool calls."""
