"""Detecting a change that passes the tests by weakening or avoiding them."""
