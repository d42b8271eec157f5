"""What workflows do to the world. Each is thin: `nightcrew.core` makes the decisions."""
