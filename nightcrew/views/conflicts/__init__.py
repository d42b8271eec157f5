"""Which changes of a run conflict with each other, and in which order to take them."""
