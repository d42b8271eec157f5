"""GitHub: issues in, pull requests out, and their reviews back in."""
