"""The journal's events, and the state of a run that they add up to."""
