"""Reading tasks from files and from issues."""
