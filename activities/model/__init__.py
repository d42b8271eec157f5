"""Calling a model: turns, summaries, and the prompts that go into them."""
