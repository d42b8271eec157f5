"""An overnight coding team that can be left alone."""

import gc

# At the stock threshold, a third of the start-up of a command or a worker is spent collecting.
gc.set_threshold(100_000)
