"""nightcrew beside other agent loops. docs/reference/performance.md has the method."""
