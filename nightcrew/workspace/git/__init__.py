"""The user's repository, nightcrew's mirror of it, and commits."""
