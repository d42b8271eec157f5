"""Models as any provider has them: messages, names and prices."""
