"""The tools that nightcrew gives its agents, one to a file. `tools.registry` lists them."""
