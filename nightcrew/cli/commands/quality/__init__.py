"""Commands that evaluate models and prompts."""
