"""Budgets, rate limits, the circuit breaker, and what an operator allows."""
