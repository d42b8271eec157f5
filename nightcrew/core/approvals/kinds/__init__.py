"""The kinds of request: what each one offers, and what each answer to it does."""
