"""Running an agent's commands in isolation."""
