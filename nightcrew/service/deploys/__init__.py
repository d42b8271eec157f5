"""Builds of nightcrew, and moving work from one to the next."""
