"""This machine: the home folder, locks, programs and time."""
