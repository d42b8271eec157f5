"""Deterministic code only. It branches on the pictures that activities return."""
