"""Judging the `check` commands and the `commit-msg` hook by what they read and print."""
