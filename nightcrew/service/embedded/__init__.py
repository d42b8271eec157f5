"""The Temporal server and the worker that nightcrew runs for one home."""
