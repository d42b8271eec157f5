"""Telling an honest pass of the tests from one that got round them."""
