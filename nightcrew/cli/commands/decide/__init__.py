"""Commands that list and answer requests."""
