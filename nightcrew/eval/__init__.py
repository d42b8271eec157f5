"""`nightcrew eval`: tasks with known fixes, run in a scratch home and judged by hidden tests."""
