"""The human gate: requests, and the commands that answer or interrupt."""
