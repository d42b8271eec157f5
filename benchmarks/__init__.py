"""nightcrew beside other durable agent loops. docs/performance.md has the method."""
