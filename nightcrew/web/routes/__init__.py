"""The web page's routes."""
