"""Running `setup`, and keeping what it made up to date."""
