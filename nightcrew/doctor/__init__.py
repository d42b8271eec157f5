"""`nightcrew doctor`, and the quick checks that come before every run."""
