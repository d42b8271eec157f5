"""`nightcrew replay`: running today's code against a recording, with no I/O."""
