"""Reaching Temporal, running the embedded server and its worker, and deploying new builds."""
