"""Creating schedules, reading their inputs, and showing where they stand."""
