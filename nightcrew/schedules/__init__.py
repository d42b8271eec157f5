"""Creating schedules, reading their inputs, and showing their status."""
