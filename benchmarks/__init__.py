"""nightcrew beside other durable agent loops. docs/reference/performance.md has the method."""
