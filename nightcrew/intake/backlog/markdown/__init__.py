"""Reading tasks from Markdown."""
