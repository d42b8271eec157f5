"""Deciding from a run's state what happens next."""
