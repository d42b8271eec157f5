"""What every step of a task has in common: its attempt, its context and its host."""
