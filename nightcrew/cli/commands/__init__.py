"""The commands, grouped as `nightcrew --help` lists them."""
